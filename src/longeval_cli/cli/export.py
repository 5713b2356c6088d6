"""The export commands."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import (
    FILE,
    FILTER,
    NEW_FILE,
    NEW_FOLDER,
    POSITIVE,
    Command,
    filter_argument,
    judgments_option,
    with_database,
)
from longeval_cli.cli.output import json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.labels.discretizers import DISCRETIZERS, ROUNDINGS
from longeval_cli.labels.qrels import MIN_CLICKS, LabelCounts, LabelSettings
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.support.columns import ROWS_AT_ONCE
from longeval_cli.support.errors import InputError


@click.command()
@filter_argument
@click.option("--output", required=True, type=NEW_FILE, help="The sheet: .tsv, .csv or .xlsx.")
@click.option("--verdicts", is_flag=True, help="Add a column for each query classifier.")
@json_option
@with_database
def queries(
    db: "library.Database", snapshot_filter: Filter, output: Path, verdicts: bool, as_json: bool
) -> None:
    """Write the selected queries as a sheet for review.

    Add a column manual_label, and give the sheet to `classify --classifier`.
    """
    result = library.export_queries(db, snapshot_filter, output, verdicts=verdicts)
    done = f"\nWrote {result.queries:,} queries to {output}."
    show(result, as_json, funnel_table(result.funnel), done)


@click.command()
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@click.option("--filter", "snapshot_filter", required=True, type=FILTER, help="The filter file.")
@click.option("--shard-size", type=POSITIVE, default=100_000, help="Searches per file.")
@click.option("--batch-size", type=POSITIVE, default=ROWS_AT_ONCE, help="Searches at a time.")
@json_option
@with_database
def clicks(
    db: "library.Database", output: Path, snapshot_filter: Filter, as_json: bool, **sizes: int
) -> None:
    """Write the selected rankings with their clicks, to train on elsewhere.

    The export holds no user ids, but it is not for publication.
    """
    result = library.export_clicks(db, snapshot_filter, output, **sizes)
    counts = result.counts
    empty, unmatched = sum(counts["skipped"].values()), counts["unmatched_interactions"]
    show(
        result,
        as_json,
        funnel_table(result.funnel),
        f"\nWrote {counts['query_sessions']:,} query sessions with {counts['items']:,} items "
        f"and {counts['clicks']:,} clicks to {output}.",
        f"Left out {empty:,} searches without results." if empty else "",
        f"Left out {unmatched:,} clicks on documents that were not shown." if unmatched else "",
    )


def _numbers(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0.1,0.9.") from None


def label_options(required: bool) -> Callable[[Command], Command]:
    """Add --discretizer and its options, and pass them on as `settings`."""
    kinds = " ".join(f"{n}: {(k.__doc__ or n).splitlines()[0]}" for n, k in DISCRETIZERS.items())

    def decorate(command: Command) -> Command:
        @click.option(
            "--discretizer", type=click.Choice(DISCRETIZERS), required=required, help=kinds
        )
        @click.option(
            "--thresholds",
            metavar="A,B,...",
            callback=_numbers,
            help="For threshold: the score at which each grade starts.  [default: 0.1,0.9]",
        )
        @click.option(
            "--gmax", type=int, help="For chapelle and posterior: the top grade.  [default: 2]"
        )
        @click.option(
            "--rounding", type=click.Choice(ROUNDINGS), help="For chapelle.  [default: nearest]"
        )
        @click.option(
            "--score-column",
            metavar="NAME",
            help="The column to read.  [default: score; for any-click, clicks if the file has it]",
        )
        @click.option(
            "--min-clicks",
            type=int,
            help="The evidence floor: a query with fewer clicks gets no labels. "
            f"Not for any-click.  [default: {MIN_CLICKS}]",
        )
        @click.option(
            "--keep-all-queries", is_flag=True, help="Keep queries that have no label above 0."
        )
        @wraps(command)
        def run(**named: Any) -> Any:
            given = {name: named.pop(name) for name in LabelSettings.__struct_fields__}
            try:
                settings = LabelSettings(**given)
            except InputError as error:
                raise click.UsageError(f"{error}.") from error
            return command(settings=settings, **named)

        return run

    return decorate


def describe_labels(counts: LabelCounts) -> str:
    """What was labelled, and what was left out."""
    lines = [
        f"Labelled {counts.qrels_pairs:,} of {counts.scored_pairs:,} scored pairs, "
        f"for {counts.queries:,} queries."
    ]
    if counts.grades:
        grades = ", ".join(
            f"{n:,} of grade {label} ({n / counts.qrels_pairs:.0%})"
            for label, n in counts.grades.items()
        )
        lines.append(f"Labels: {grades}.")
    left_out = {
        "queries below the evidence floor (--min-clicks)": counts.queries_below_floor,
        "queries on which fewer than min_users users clicked": counts.queries_with_few_clickers,
        "pairs that fewer than min_users users were shown": counts.pairs_shown_to_few,
        "pairs that the clicks leave unjudged": counts.unjudged_pairs,
        "pairs whose document is missing": counts.qrels_pairs_without_document,
        "queries with no label above 0": counts.queries_without_positive_label,
    }
    lines += [f"Left out {n:,} {what}." for what, n in left_out.items() if n]
    lines += [
        f"With --min-clicks {floor}, {n:,} queries would reach the floor, on less evidence."
        for floor, n in counts.queries_at_lower_floor.items()
    ]
    return "\n".join(lines)


@click.command()
@click.argument("scores", type=FILE)
@click.option("--output", required=True, type=NEW_FILE, help="The qrels file, maybe .gz.")
@label_options(required=False)
@json_option
def qrels(scores: Path, output: Path, settings: LabelSettings, as_json: bool) -> None:
    """Turn a scores file into TREC qrels.

    Without --discretizer, the scores themselves are the labels.
    """
    result = library.export_qrels(scores, output, settings)
    show(result.counts, as_json, describe_labels(result.counts), f"Wrote {output}.")


@click.command()
@filter_argument
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@click.option("--shard-size", type=POSITIVE, default=1000, help="Documents per file.")
@json_option
@with_database
def documents(
    db: "library.Database", snapshot_filter: Filter, output: Path, shard_size: int, as_json: bool
) -> None:
    """Write the snapshot's fetched documents that pass the filter."""
    from longeval_cli.snapshot.documents import steps_table  # `export qrels` needs no database

    result = library.export_documents(db, snapshot_filter, output, shard_size=shard_size)
    done = f"\nWrote {result.documents:,} documents to {output}."
    show(result, as_json, steps_table(result.steps), done)


@click.command()
@filter_argument
@click.argument("root", metavar="OUTPUT_ROOT", type=NEW_FOLDER)
@click.option("--scores", required=True, type=FILE, help="The scores file that `train` wrote.")
@label_options(required=True)
@click.option("--documents", is_flag=True, help="Pack the documents too.")
@click.option(
    "--drop-missing-documents",
    is_flag=True,
    help="Leave out the qrels of documents that are not in the collection.",
)
@click.option("--document-shard-size", type=POSITIVE, default=1000, help="Documents per file.")
@click.option(
    "--query-label",
    "query_labels",
    metavar="NAME",
    multiple=True,
    help="Release a query classifier's labels, or with `frequency`, head, torso or tail. "
    "Repeat it for more.",
)
@judgments_option
@click.option(
    "--judgment-scale",
    metavar="MAPPING",
    help="Judgments replace click labels, with these grades. For example, 0=0,1=0,2=1,3=2.",
)
@click.option(
    "--model-grades", type=FILE, help="A model's grades, released in a file of their own."
)
@click.option("--name", help="The collection's name, for the manifest and the data card.")
@click.option(
    "--licence", "--license", help="The licence, such as CC-BY-4.0.  [default: none is stated]"
)
@click.option(
    "--withhold-qrels",
    metavar="DIR",
    type=NEW_FOLDER,
    help="Put the qrels, and all that reveals them, in DIR/<snapshot>, outside the release.",
)
@click.option(
    "--topics",
    is_flag=True,
    help="Add topics.jsonl, by default from extracts of the documents. It reveals the qrels.",
)
@click.option(
    "--topic-generator",
    type=FILE,
    help="Write the topics with a Python file, or with the endpoint that a YAML file names.",
)
@click.option(
    "--topic-cache",
    metavar="DIR",
    type=NEW_FOLDER,
    help="Where that generator's replies are kept.  [default: topic-cache beside --scores]",
)
@json_option
@with_database
def snapshot(
    db: "library.Database",
    snapshot_filter: Filter,
    root: Path,
    scores: Path,
    settings: LabelSettings,
    judgments: tuple[Path, ...],
    model_grades: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Release a snapshot into OUTPUT_ROOT/<snapshot>."""
    from longeval_cli.snapshot.documents import steps_table

    grades: dict[str, Any] = {"judgments": judgments or None, "model_grades": model_grades}
    result = library.export_snapshot(
        db, snapshot_filter, root, scores, settings, library.SnapshotSettings(**options), **grades
    )
    show(
        result,
        as_json,
        f"{funnel_table(result.funnel)}\n",
        f"{steps_table(result.document_steps)}\n" if result.documents else "",
        describe_labels(result.labels),
        f"Judgments in the qrels: {result.judgments:,}." if judgments else "",
        f"Model grades beside them: {result.model_grades:,}." if model_grades else "",
        f"Wrote {result.path}{'' if result.documents else ', without documents'}.",
        f"The qrels are withheld in {result.withheld}." if result.withheld else "",
    )


@click.group(commands=[queries, clicks, qrels, documents, snapshot])
def export() -> None:
    """Write queries, clicks, qrels, documents or a whole snapshot."""

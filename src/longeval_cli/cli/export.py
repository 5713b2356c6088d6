"""The export commands."""

from collections.abc import Iterator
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
    option,
    with_database,
)
from longeval_cli.cli.output import json_option, show
from longeval_cli.labels.discretizers import DISCRETIZERS, ROUNDINGS
from longeval_cli.labels.qrels import MIN_CLICKS, LabelCounts, LabelSettings
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.support.columns import ROWS_AT_ONCE
from longeval_cli.support.errors import InputError

_KINDS = " ".join(f"{n}: {(k.__doc__ or n).splitlines()[0]}" for n, k in DISCRETIZERS.items())


@click.command()
@filter_argument
@option("--output", "The sheet: .tsv, .csv or .xlsx.", NEW_FILE, required=True)
@option("--verdicts", "Add a column for each query classifier.")
@json_option
@with_database
def queries(db: "library.Database", output: Path, as_json: bool, **options: Any) -> None:
    """Write the selected queries as a sheet for review.

    Add a column manual_label, and give the sheet to `classify --classifier`.
    """
    result = library.export_queries(db, output=output, **options)
    done = f"\nWrote {result.queries:,} queries to {output}."
    show(result, as_json, funnel_table(result.funnel), done)


@click.command()
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@option("--filter snapshot_filter", "The filter file.", FILTER, required=True)
@option("--shard-size", "Searches per file.", POSITIVE, default=100_000)
@option("--batch-size", "Searches at a time.", POSITIVE, default=ROWS_AT_ONCE)
@json_option
@with_database
def clicks(db: "library.Database", output: Path, as_json: bool, **options: Any) -> None:
    """Write the selected rankings with their clicks, to train on elsewhere.

    The export holds no user ids, but it is not for publication.
    """
    result = library.export_clicks(db, output=output, **options)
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


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0.1,0.9.") from None


def _label_options(command: Command) -> Command:
    """Add the options that go with --discretizer, and pass them all on as `labels`."""

    @option("--thresholds A,B,...", "Where each grade starts.  [default: 0.1,0.9]", _numbers)
    @option("--gmax", "For chapelle and posterior: the top grade.  [default: 2]", int)
    @option("--rounding", "For chapelle.  [default: nearest]", ROUNDINGS)
    @option("--score-column NAME", "The column to read.  [default: score; for any-click, clicks]")
    @option("--min-clicks", f"The evidence floor of a graded query.  [default: {MIN_CLICKS}]", int)
    @option("--keep-all-queries", "Keep queries that have no label above 0.")
    @wraps(command)
    def run(**named: Any) -> Any:
        given = {name: named.pop(name) for name in LabelSettings.__struct_fields__}
        try:
            labels = LabelSettings(**given)
        except InputError as error:
            raise click.UsageError(f"{error}.") from error
        return command(labels=labels, **named)

    return run


def _labelled(counts: LabelCounts) -> Iterator[str]:
    pairs = f"{counts.qrels_pairs:,} of {counts.scored_pairs:,} scored pairs"
    yield f"Labelled {pairs}, for {counts.queries:,} queries."
    if grades := counts.grades.items():
        shares = (f"{n:,} of grade {label} ({n / counts.qrels_pairs:.0%})" for label, n in grades)
        yield f"Labels: {', '.join(shares)}."
    left_out = {
        "queries below the evidence floor (--min-clicks)": counts.queries_below_floor,
        "queries on which fewer than min_users users clicked": counts.queries_with_few_clickers,
        "pairs that fewer than min_users users were shown": counts.pairs_shown_to_few,
        "pairs that the clicks leave unjudged": counts.unjudged_pairs,
        "pairs whose document is missing": counts.qrels_pairs_without_document,
        "queries with no label above 0": counts.queries_without_positive_label,
    }
    yield from (f"Left out {n:,} {what}." for what, n in left_out.items() if n)
    for floor, n in counts.queries_at_lower_floor.items():
        yield f"With --min-clicks {floor}, {n:,} queries would reach the floor, on less evidence."


@click.command()
@click.argument("scores", type=FILE)
@option("--output", "The qrels file, maybe .gz.", NEW_FILE, required=True)
@option("--discretizer", _KINDS, DISCRETIZERS)
@_label_options
@json_option
def qrels(scores: Path, output: Path, labels: LabelSettings, as_json: bool) -> None:
    """Turn a scores file into TREC qrels.

    Without --discretizer, the scores themselves are the labels.
    """
    result = library.export_qrels(scores, output, labels)
    show(result.counts, as_json, *_labelled(result.counts), f"Wrote {output}.")


@click.command()
@filter_argument
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@option("--shard-size", "The most documents in a file.", POSITIVE, default=1000)
@json_option
@with_database
def documents(db: "library.Database", output: Path, as_json: bool, **options: Any) -> None:
    """Write the snapshot's fetched documents that pass the filter."""
    from longeval_cli.snapshot.shards import steps_table  # `export qrels` needs no database

    result = library.export_documents(db, output=output, **options)
    done = f"\nWrote {result.documents:,} documents to {output}."
    show(result, as_json, steps_table(result.steps), done)


@click.command()
@filter_argument
@click.argument("root", metavar="OUTPUT_ROOT", type=NEW_FOLDER)
@option("--scores", "The scores file that `train` wrote.", FILE, required=True)
@option("--discretizer", _KINDS, DISCRETIZERS, required=True)
@_label_options
@option("--documents", "Pack the documents too.")
@option("--drop-missing-documents", "Leave out the qrels of documents that the collection lacks.")
@option("--document-shard-size", "The most documents in a file.", POSITIVE, default=1000)
@option("--query-label query_labels NAME ...", "Release a query classifier's labels, or frequency.")
@judgments_option
@option("--judgment-scale MAPPING", "Each judgment's grade in the qrels, as in 0=0,1=0,2=1,3=2.")
@option("--model-grades", "A model's grades, released in a file of their own.", FILE)
@option("--name TEXT", "The collection's name, for the manifest and the data card.")
@option("--licence --license TEXT", "The licence, such as CC-BY-4.0.  [default: none is stated]")
@option("--language NAME", "Of the texts, for baselines, topics and estimates.", default="english")
@option("--withhold-qrels DIR", "Put the qrels, and all that reveals them, in DIR.", NEW_FOLDER)
@option(
    "--topics", "Add topics.jsonl, by default of extracts from documents. It reveals the qrels."
)
@option("--topic-generator", "A Python file, or the YAML file of an endpoint, to write them.", FILE)
@option("--topic-cache DIR", "For its replies.  [default: topic-cache beside --scores]", NEW_FOLDER)
@json_option
@with_database
def snapshot(db: "library.Database", as_json: bool, **options: Any) -> None:
    """Release a snapshot into OUTPUT_ROOT/<snapshot>."""
    from longeval_cli.snapshot.shards import steps_table

    judgments, model_grades = options.pop("judgments") or None, options.pop("model_grades")
    inputs = [options.pop(name) for name in ("snapshot_filter", "root", "scores", "labels")]
    inputs.append(library.SnapshotSettings(**options))
    result = library.export_snapshot(db, *inputs, judgments=judgments, model_grades=model_grades)
    show(
        result,
        as_json,
        f"{funnel_table(result.funnel)}\n",
        f"{steps_table(result.document_steps)}\n" if result.documents else "",
        *_labelled(result.labels),
        f"Judgments in the qrels: {result.judgments:,}." if judgments else "",
        f"Model grades beside them: {result.model_grades:,}." if model_grades else "",
        f"Wrote {result.path}{'' if result.documents else ', without documents'}.",
        f"The qrels are withheld in {result.withheld}." if result.withheld else "",
    )


@click.group(commands=[queries, clicks, qrels, documents, snapshot])
def export() -> None:
    """Write queries, clicks, qrels, documents or a whole snapshot."""

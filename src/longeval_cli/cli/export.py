"""The export group, with export documents and export snapshot."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.export_log import clicks, queries
from longeval_cli.cli.export_qrels import describe_labels, label_options, qrels
from longeval_cli.cli.options import FILE, NEW_FOLDER, POSITIVE, filter_argument, with_database
from longeval_cli.cli.output import json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.judging.judgments import read_judgments
from longeval_cli.judging.model_grades import read_model_grades
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.snapshot.documents import export_documents, steps_table
from longeval_cli.snapshot.export import export_snapshot
from longeval_cli.store.database import Database


@click.command()
@filter_argument
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@click.option("--shard-size", type=POSITIVE, default=1000, help="Documents per file.")
@json_option
@with_database
def documents(
    db: Database, snapshot_filter: Filter, output: Path, shard_size: int, as_json: bool
) -> None:
    """Write the snapshot's fetched documents that pass the filter."""
    result = export_documents(db, snapshot_filter, output, shard_size=shard_size)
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
@click.option(
    "--judgments",
    type=FILE,
    multiple=True,
    help="People's grades: a filled sheet, or qrels. They replace click labels. Repeatable.",
)
@click.option(
    "--judgment-scale",
    metavar="MAPPING",
    help="What each of their grades becomes in the qrels, such as 0=0,1=0,2=1,3=2.",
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
    db: Database,
    snapshot_filter: Filter,
    judgments: tuple[Path, ...],
    model_grades: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Release a snapshot into OUTPUT_ROOT/<snapshot>."""
    result = export_snapshot(
        db,
        snapshot_filter,
        judgments=read_judgments(judgments, snapshot_filter.named()).grades if judgments else None,
        model_grades=read_model_grades(model_grades) if model_grades else None,
        **options,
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

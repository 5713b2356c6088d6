"""collect-document-candidates, select-documents and fetch-documents."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import FILE, POSITIVE, filter_argument, with_database
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.documents import fetcher, members, pools
from longeval_cli.store.database import Database
from longeval_cli.support import terminal

_RATIO = click.FloatRange(min=0)
_source_option = click.option(
    "--source",
    required=True,
    type=FILE,
    help="A YAML source file, a file of documents, or a Python file that defines `source`.",
)


@click.command("collect-document-candidates")
@filter_argument
@_source_option
@click.option("--qrels", type=FILE, help="The snapshot's qrels. The negative pool needs them.")
@click.option("--only", type=click.Choice(list(pools.POOLS)), help="Collect one pool, not all.")
@json_option
@with_database
def collect_document_candidates(
    db: Database, snapshot_filter: Filter, source: Path, as_json: bool, **options: Any
) -> None:
    """Store the pools that unjudged documents come from.

    `published` holds what the source lists for the filter's publication dates. `negative` holds
    what the source derives from the qrels, or else the unjudged documents that searches showed.
    `retrieved` holds what the source finds for each query, to the filter's `retrieved_depth`.
    """
    result = pools.collect_document_candidates(db, snapshot_filter, source, **options)
    rows = result.pools | dict.fromkeys(result.skipped, "skipped")
    show(result, as_json, terminal.table(("pool", "candidates"), rows.items()))


@click.command("select-documents")
@filter_argument
@click.option("--qrels", required=True, type=FILE, help="Every document in it is selected.")
@click.option("--extends", metavar="SNAPSHOT", help="Also select this snapshot's documents.")
@click.option("--published-ratio", type=_RATIO, default=0.5, help="Published per judged document.")
@click.option("--negative-ratio", type=_RATIO, default=0.5, help="Negatives per judged document.")
@click.option("--seed", type=int, default=0, help="Seeds the samples.")
@click.option("--all", is_flag=True, help="Select all of --source, not the pools.")
@click.option("--source", type=FILE, help="The local source that --all takes.")
@json_option
@with_database
def select_documents(
    db: Database, snapshot_filter: Filter, source: Path | None, as_json: bool, **options: Any
) -> None:
    """Choose a snapshot's documents, in place of any earlier choice."""
    if options.pop("all") != bool(source):
        raise click.UsageError("--all and --source go together.")
    result = members.select_documents(db, snapshot_filter, whole=source, **options)
    show(
        result,
        as_json,
        terminal.table(("reason", "documents"), result.reasons.items()),
        f"\nSelected {result.documents:,} documents for {result.snapshot}. "
        f"{result.judged_share:.1%} of them are judged.",
    )


@click.command("fetch-documents")
@_source_option
@click.option("--snapshot", metavar="NAME", help="Fetch this snapshot's documents, not all.")
@click.option("--ids", type=FILE, help="Fetch the ids in this file, one a line, instead.")
@click.option("--max-workers", type=POSITIVE, default=1, help="Batches fetched at the same time.")
@click.option(
    "--full-text-max-chars",
    type=click.IntRange(min=0),
    help="Leave out a full text that is longer.",
)
@click.option("--retry-not-found", is_flag=True, help="Ask again for ids that were missing.")
@click.option("--refresh", is_flag=True, help="Give --snapshot the source's current versions.")
@json_option
@with_database
def fetch_documents(db: Database, as_json: bool, **options: Any) -> None:
    """Fetch the selected documents.

    Run it again after an interruption or a failure, and it asks only for the rest.
    """
    result = fetcher.fetch_documents(db, **options)
    skipped = result.skipped
    show(
        result,
        as_json,
        f"Fetched {result.fetched:,} documents.",
        f"{result.changed:,} changed." if options["refresh"] else "",
        f"The source does not have {result.not_found:,}." if result.not_found else "",
        f"Skipped {skipped:,} that were fetched or missing before." if skipped else "",
        f"Left out {counted(result.left_out)}." if result.left_out else "",
    )

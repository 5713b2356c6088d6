"""collect-document-candidates, select-documents and fetch-documents."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import FILE, POSITIVE, filter_argument, option, with_database
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.documents import fetcher, members, pools
from longeval_cli.store.database import Database
from longeval_cli.support import terminal

_RATIO = click.FloatRange(min=0)
_SOURCE = "A YAML source file, a file of documents, or a Python file that defines `source`."


@click.command("collect-document-candidates")
@filter_argument
@option("--source", _SOURCE, FILE, required=True)
@option("--qrels", "The snapshot's qrels. The negative pool needs them.", FILE)
@option("--only", "Collect one pool, not all.", list(pools.POOLS))
@json_option
@with_database
def collect_document_candidates(db: Database, as_json: bool, **options: Any) -> None:
    """Store the pools that unjudged documents come from.

    `published` holds what the source lists for the filter's publication dates. `negative` holds
    what the source derives from the qrels, or else the unjudged documents that searches showed.
    `retrieved` holds what the source finds for each query, to the filter's `retrieved_depth`.
    """
    result = pools.collect_document_candidates(db, **options)
    rows = result.pools | dict.fromkeys(result.skipped, "skipped")
    show(result, as_json, terminal.table(("pool", "candidates"), rows.items()))


@click.command("select-documents")
@filter_argument
@option("--qrels", "Every document in it is selected.", FILE, required=True)
@option("--extends SNAPSHOT", "Also select this snapshot's documents.")
@option("--published-ratio", "Published per judged document.", _RATIO, default=0.5)
@option("--negative-ratio", "Negatives per judged document.", _RATIO, default=0.5)
@option("--seed", "Seeds the samples.", int, default=0)
@option("--all", "Select all of --source, not the pools.")
@option("--source", "The local source that --all takes.", FILE)
@json_option
@with_database
def select_documents(db: Database, source: Path | None, as_json: bool, **options: Any) -> None:
    """Choose a snapshot's documents, in place of any earlier choice."""
    if options.pop("all") != bool(source):
        raise click.UsageError("--all and --source go together.")
    result = members.select_documents(db, whole=source, **options)
    show(
        result,
        as_json,
        terminal.table(("reason", "documents"), result.reasons.items()),
        f"\nSelected {result.documents:,} documents for {result.snapshot}. "
        f"{result.judged_share:.1%} of them are judged.",
    )


@click.command("fetch-documents")
@option("--source", _SOURCE, FILE, required=True)
@option("--snapshot NAME", "Fetch this snapshot's documents, not all.")
@option("--ids", "Fetch the ids in this file, one a line, instead.", FILE)
@option("--max-workers", "Batches fetched at the same time.", POSITIVE, default=1)
@option("--full-text-max-chars", "Leave out a full text that is longer.", click.IntRange(min=0))
@option("--retry-not-found", "Ask again for ids that were missing.")
@option("--refresh", "Give --snapshot the source's current versions.")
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

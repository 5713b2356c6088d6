"""aggregate."""

from typing import Any

import click

from longeval_cli.cli.ingest import parser_option
from longeval_cli.cli.options import FILTER, with_database
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.logs.registry import load_parser
from longeval_cli.selection import aggregation
from longeval_cli.selection.classifiers.registry import load_classifiers
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.store.database import Database


@click.command()
@click.argument("paths", nargs=-1, required=True)
@parser_option
@click.option(
    "--filter",
    "filters",
    type=FILTER,
    required=True,
    multiple=True,
    help="A snapshot's filter. Repeatable: the logs are parsed once.",
)
@click.option(
    "--classifier",
    "names",
    multiple=True,
    help="A Python file with classifiers that the rules name. Repeatable.",
)
@click.option(
    "--master", metavar="URL", help="Spark's master.  [default: spark-submit's, else local[*]]"
)
@click.option("--max-errors", type=click.IntRange(0), help="Store nothing if more records are bad.")
@json_option
@with_database
def aggregate(
    db: Database,
    paths: tuple[str, ...],
    parser: str,
    filters: tuple[Filter, ...],
    names: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Import, classify and filter on Spark, and store only the summary.

    PATHS are files, folders, patterns or URLs that Spark can read. Review, `train`, documents
    and `export snapshot` then go on as after `import` and `classify`.
    """
    classifiers = [classifier for name in names for classifier in load_classifiers(name)]
    result = aggregation.aggregate(
        db, paths, load_parser(parser), filters, classifiers=classifiers, **options
    )
    read = result.read
    lines = [
        f"Read {read.records:,} records.",
        f"searches: {read.searches:,}, of which {result.distinct_searches:,} are kept as distinct",
    ]
    named = (("interactions", read.types), ("skipped", read.skipped), ("rejected", read.rejected))
    lines += (f"{name}: {sum(n.values()):,} ({counted(n)})" for name, n in named if n)
    for each in result.snapshots:
        lines.append(f"\n{each.snapshot}\n{funnel_table(each.funnel)}")
        lines += (f"Still to apply, after `classify`: {rule}" for rule in each.later_rules)
    show(result, as_json, *lines)

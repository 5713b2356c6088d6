"""The import commands, init-db, database-status and forget-user."""

from collections.abc import Sequence
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli import options
from longeval_cli.cli.options import FILE, FOLDER, NEW_FILE, PATH, POSITIVE, database_option, option
from longeval_cli.cli.output import json_option, show, totals
from longeval_cli.logs.importer import ImportSummary, UnreadableFilesError, import_logs
from longeval_cli.logs.records import KINDS, Kind
from longeval_cli.store.database import Database, open_database
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.terminal import printable, table

_MONTHS_SHOWN = 36
_ROWS_SHOWN = 10


def _import_command(name: str, kinds: tuple[Kind, ...], summary: str) -> click.Command:
    @click.command(
        name,
        help=f"{summary}\n\nPATHS are files or folders: plain, .gz, .zst or .tar.gz. "
        "Importing anything again changes nothing.",
    )
    @click.argument("paths", nargs=-1, required=True, type=PATH)
    @options.parser_option
    @option("--encoding TEXT", "Of the files, such as cp1252.  [default: utf-8]")
    @option("--batch-size", "Records per write.", POSITIVE, default=5000)
    @option("--strict", "Import nothing if a record is bad or conflicts.")
    @option("--max-errors", "Import nothing if more are bad.", click.IntRange(0))
    @option("--limit", "Stop after this many accepted records.", POSITIVE)
    @option("--rejects", "Write each bad record's place and reason here.", NEW_FILE)
    @json_option
    @options.with_database
    def command(db: Database, as_json: bool, **settings: Any) -> None:
        try:
            result = import_logs(db, kinds=kinds, **settings)
        except UnreadableFilesError as error:
            _report(error.summary, kinds, as_json)
            raise
        _report(result, kinds, as_json)

    return command


def _report(result: ImportSummary, kinds: tuple[Kind, ...], as_json: bool) -> None:
    files = f"{result.files:,} file{'s' * (result.files != 1)}"
    lines = [f"Read {result.records:,} records from {files}."]
    for kind in kinds:
        merged = getattr(result, kind)
        lines.append(f"{kind}: {merged.new:,} new, {merged.known:,} already known")
        if merged.conflicts:
            lines[-1] += f", {merged.conflicts:,} conflicts (the earliest is kept)"
        if merged.forgotten:
            lines[-1] += f", {merged.forgotten:,} of forgotten users left out"
    show(result, as_json, *lines, *totals(skipped=result.skipped, rejected=result.rejected))


import_both = _import_command("import", KINDS, "Import a log's searches and clicks, in one read.")
import_queries = _import_command("import-queries", ("searches",), "Import a log's searches.")
import_clicks = _import_command(
    "import-clicks", ("interactions",), "Import a log's clicks, before or after their searches."
)


@click.command()
@option("--abandon-unfinished", "Let later stages run, although an import was interrupted.")
@database_option
def init_db(**settings: Any) -> None:
    """Make a database, or upgrade its schema. Every command that writes does so too."""
    click.echo(f"The database {library.init_db(**settings)} is ready.")


@click.command()
@json_option
@database_option
def database_status(database_url: str | None, as_json: bool) -> None:
    """Show what the database holds, and how well its clicks fit its searches.

    Every interaction but an impression counts as a click here.
    """
    with open_database(database_url, create=False) as db:
        found = library.database_status(db)
    rows = [(name.replace("_", " "), count) for name, count in found.counts.items()]
    rows += [(f"verdicts on {level}", count) for level, count in found.verdicts.items() if count]
    months = [(month.month, month.searches, month.clicks) for month in found.months]
    types = [
        (printable(kind) or "(no type)", count) for kind, count in found.interaction_types.items()
    ]
    ranks = [(rank.rank, rank.shown, rank.clicked, f"{rank.rate:.1%}") for rank in found.ranks]
    lost = {
        "on a document that was not shown": found.clicks_not_shown,
        "without a search": found.clicks_without_search,
    }
    fit = "on a shown document" if found.searches_with_ranking else "with a search"
    clicks = {fit: found.clicks - sum(lost.values())} | lost
    misfits = [(name, n, f"{n / found.clicks:.1%}") for name, n in clicks.items() if found.clicks]
    context = [
        (printable(name), each.searches, each.values, _commonest(each.commonest))
        for name, each in found.context.items()
    ]
    unranked = found.counts["searches"] and not found.searches_with_ranking
    first, last = found.first_search, found.last_search
    aggregated = f" It holds aggregates for {some(found.aggregates, _MONTHS_SHOWN)}."
    unstored = "No searches." + aggregated * bool(found.aggregates)
    show(
        found,
        as_json,
        f"Database: {found.database}",
        f"Searches from {first[:10]} to {last[:10]} (UTC)." if first and last else unstored,
        _section(("stored", "count"), rows, len(rows)),
        _section(("month", "searches", "clicks"), months, _MONTHS_SHOWN),
        _section(("interaction type", "count"), types),
        _section(("context", "searches", "values", "commonest"), context),
        _section(("rank", "shown", "clicked", "click rate"), ranks),
        _section(("clicks", "count", "share"), misfits),
        "\nNo search has a ranking, so this log can give only any-click labels."
        if unranked
        else "",
        *(f"\nUnfinished import: {path}" for path in found.unfinished_imports),
    )


def _section(
    header: Sequence[str], rows: Sequence[Sequence[object]], limit: int = _ROWS_SHOWN
) -> str:
    more = f"\n({len(rows) - limit:,} more with --json)" if len(rows) > limit else ""
    return f"\n{table(header, rows[:limit])}{more}" if rows else ""


def _commonest(values: dict[str, int]) -> str:
    return ", ".join(f"{shorten(value)} ({n:,})" for value, n in [*values.items()][:3])


@click.command()
@click.argument("user_id", metavar="ID")
@option("--collection", "Keep them out of every build of this collection.", FILE)
@option("--output", "Its build's folder, whose database is the default.", FOLDER)
@json_option
@database_option
def forget_user(user_id: str, as_json: bool, **where: Any) -> None:
    """Delete a user's searches and clicks, and keep them out of later imports.

    Queries that only they typed go too, and so do stored training runs. This cannot be undone.
    Log files and earlier exports are not changed. Published snapshots that the user is in are
    noted for `revise`, if the database is a build's own or --collection is given.
    """
    from longeval_cli.pipeline import forgotten  # the other commands here need no pipeline

    gone = forgotten.forget_user(user_id, **where)
    deleted = [("stored training runs", gone.training_runs)]
    if isinstance(gone, forgotten.Noted):
        lines = [
            f"Every build of {where['collection']} now leaves this user out. The id was not "
            "checked, and nothing was deleted: for that, add --output with each folder that it is "
            "built in."
        ]
    elif gone.already_forgotten:
        lines = ["This user was forgotten before. There is nothing more to delete."]
    elif gone.aggregates is not None:
        lines = [
            table(("deleted", "count"), [("aggregates", gone.aggregates), *deleted]),
            "\nRun `aggregate` again: it now leaves this user out. This database holds no user "
            "ids, so the id could not be checked. Log files and earlier exports are not changed.",
        ]
    else:
        records = [("searches", gone.searches), ("interactions", gone.interactions)]
        records.append(("queries that only they typed", gone.queries))
        others = (
            f"\nThey acted on searches of other ids, whose remaining searches stay: "
            f"{some(gone.other_ids, _ROWS_SHOWN)}. If one is this person's browser, forget it too."
        )
        lines = [
            table(("deleted", "count"), records + deleted),
            others if gone.other_ids else "",
            "\nLog files and earlier exports still hold this user. For a release without them, "
            "run `build` again, or classify, train and export.",
        ]
    show(gone, as_json, *lines)

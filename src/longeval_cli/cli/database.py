"""init-db, database-status and forget-user."""

from collections.abc import Sequence
from pathlib import Path

import click

from longeval_cli.cli.options import FILE, FOLDER, database_option, with_database
from longeval_cli.cli.output import json_option, show
from longeval_cli.logs import health
from longeval_cli.store import log
from longeval_cli.store.database import Database, open_database
from longeval_cli.support import layout
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.progress import notice

_MONTHS_SHOWN = 36
_ROWS_SHOWN = 10


@click.command()
@click.option(
    "--abandon-unfinished",
    is_flag=True,
    help="Let later stages run although an import was interrupted and not repeated.",
)
@with_database
def init_db(db: Database, abandon_unfinished: bool) -> None:
    """Make a database, or upgrade its schema. Every command that writes does so too."""
    if abandon_unfinished:
        log.mark_finished(db, log.unfinished(db))
    click.echo(f"The database {db.name} is ready.")


@click.command()
@json_option
@database_option
def database_status(database_url: str | None, as_json: bool) -> None:
    """Show what the database holds, and how well its clicks fit its searches.

    Every interaction but an impression counts as a click here.
    """
    with open_database(database_url, create=False) as db:
        found = health.database_status(db)
    rows = [(name.replace("_", " "), count) for name, count in found.counts.items()]
    rows += [(f"verdicts on {level}", count) for level, count in found.verdicts.items() if count]
    months = [(month.month, month.searches, month.clicks) for month in found.months]
    types = [(_type_name(kind), count) for kind, count in found.interaction_types.items()]
    ranks = [(rank.rank, rank.shown, rank.clicked, f"{rank.rate:.1%}") for rank in found.ranks]
    misfits = [
        (name, count, f"{count / found.clicks:.1%}")
        for name, count in (
            (
                "on a shown document" if found.searches_with_ranking else "with a search",
                found.clicks - found.clicks_without_search - found.clicks_not_shown,
            ),
            ("on a document that was not shown", found.clicks_not_shown),
            ("without a search", found.clicks_without_search),
        )
        if found.clicks
    ]
    context = [
        (_type_name(name), each.searches, each.values, _commonest(each.commonest))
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
    return f"\n{layout.table(header, rows[:limit])}{more}" if rows else ""


def _commonest(values: dict[str, int]) -> str:
    return ", ".join(f"{shorten(value)} ({n:,})" for value, n in [*values.items()][:3])


def _type_name(kind: str) -> str:
    return (kind or "(no type)") if kind.isprintable() else shorten(kind)


@click.command()
@click.argument("user_id", metavar="ID")
@click.option("--collection", type=FILE, help="Keep them out of every build of this collection.")
@click.option("--output", type=FOLDER, help="Its build's folder, whose database is the default.")
@json_option
@database_option
def forget_user(
    user_id: str,
    collection: Path | None,
    output: Path | None,
    database_url: str | None,
    as_json: bool,
) -> None:
    """Delete a user's searches and clicks, and keep them out of later imports.

    Queries that only they typed go too, and so do stored training runs. This cannot be undone.
    Log files and earlier exports are not changed. Published snapshots that the user is in are
    noted for `revise`, if the database is a build's own or --collection is given.
    """
    from longeval_cli.logs.forgetting import Forgotten
    from longeval_cli.pipeline import forgotten  # the other commands here need no pipeline

    gone, touched = forgotten.forget(user_id, database_url, collection=collection, output=output)
    if touched:
        notice(
            f"They are or may be in the published {', '.join(touched)}. Every build will say so "
            "until you run `longeval-cli revise`."
        )
    if gone is None:
        noted = (
            f"Every build of {collection} now leaves this user out. The id was not checked, and "
            "nothing was deleted: for that, add --output with each folder that it is built in."
        )
        show(Forgotten(0, 0, 0, 0, []), as_json, noted)
        return
    if gone.already_forgotten:
        show(gone, as_json, "This user was forgotten before. There is nothing more to delete.")
        return
    if gone.aggregates is not None:
        deleted = [("aggregates", gone.aggregates), ("stored training runs", gone.training_runs)]
        advice = (
            "\nRun `aggregate` again: it now leaves this user out. This database holds no user "
            "ids, so the id could not be checked. Log files and earlier exports are not changed."
        )
        show(gone, as_json, layout.table(("deleted", "count"), deleted), advice)
        return
    rows = [
        ("searches", gone.searches),
        ("interactions", gone.interactions),
        ("queries that only they typed", gone.queries),
        ("stored training runs", gone.training_runs),
    ]
    others = (
        f"\nThey acted on searches of other ids, whose remaining searches stay: "
        f"{some(gone.other_ids, _ROWS_SHOWN)}. If one is this person's browser, forget it too."
    )
    show(
        gone,
        as_json,
        layout.table(("deleted", "count"), rows),
        others if gone.other_ids else "",
        "\nLog files and earlier exports still hold this user. For a release without them, "
        "run `build` again, or classify, train and export.",
    )

"""init-db and database-status."""

import click

from longeval_cli import layout
from longeval_cli.cli.options import database_option, with_database
from longeval_cli.cli.output import json_option, show
from longeval_cli.ingest import status
from longeval_cli.store import log
from longeval_cli.store.database import Database, open_database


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
    """Show what the database holds."""
    with open_database(database_url, create=False) as db:
        found = status.database_status(db)
    rows = [(name.replace("_", " "), count) for name, count in found.counts.items()]
    rows += [(f"verdicts on {level}", count) for level, count in found.verdicts.items()]
    show(
        found,
        as_json,
        layout.table((found.database, "rows"), rows),
        *(f"Unfinished import: {path}" for path in found.unfinished_imports),
    )

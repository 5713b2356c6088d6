"""publish and revise."""

from typing import Any

import click

from longeval_cli.cli.options import FILE, FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.pipeline import publishing

_output_option = click.option("--output", required=True, type=FOLDER, help="The build's folder.")
_database_option = click.option(
    "--database-url",
    metavar="URL",
    envvar="LONGEVAL_DATABASE_URL",
    help="The build's database, to look for forgotten users in.  "
    "[default: $LONGEVAL_DATABASE_URL, else the one in OUTPUT/private]",
)


@click.command()
@click.argument("collection", type=FILE)
@click.argument("snapshots", metavar="[SNAPSHOT]...", nargs=-1)
@_output_option
@_database_option
@json_option
def publish(as_json: bool, **options: Any) -> None:
    """Verify and seal drafts, so that no build changes them, and write the archives to upload.

    Without SNAPSHOT, all drafts are sealed. Nothing is sent anywhere.
    """
    done = publishing.publish(**options)
    show(
        done,
        as_json,
        f"Published {', '.join(done.sealed)}." if done.sealed else "There was no draft to publish.",
        f"Keep {done.record} with the collection file. It says what is published.",
        "\nUpload:",
        *(f"  {path}" for path in done.upload),
    )


@click.command()
@click.argument("collection", type=FILE)
@click.argument("snapshot")
@_output_option
@click.option("--reason", required=True, help="Why. It is published in the manifest and the card.")
@click.option(
    "--remove-query",
    "remove_queries",
    metavar="QUERY",
    multiple=True,
    help="An id or a text. Can be repeated.",
)
@click.option(
    "--remove-document", "remove_documents", metavar="ID", multiple=True, help="Can be repeated."
)
@click.option(
    "--unchanged",
    is_flag=True,
    help="Write no version. Record that this one stands, despite reviews and forgotten users.",
)
@_database_option
@json_option
def revise(as_json: bool, **options: Any) -> None:
    """Open the next version of a published snapshot as a draft. The old one stays.

    It makes the corrections that `build` reports. For a forgotten user it makes the labels
    again from the log. All else needs no log.
    """
    done = publishing.revise(**options)
    if not done.draft:
        remaining = (f"Still to revise: {each}." for each in done.corrections)
        show(done, as_json, f"{done.snapshot} stands as it is published.", *remaining)
        return
    show(
        done,
        as_json,
        f"Wrote the draft {done.draft} ({done.changes}).",
        *(f"  As {each}." for each in done.corrections),
        "Look it over, then run `longeval-cli publish`.",
    )

"""init."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import NEW_FOLDER, PATH
from longeval_cli.cli.output import json_option, show
from longeval_cli.pipeline import setup
from longeval_cli.pipeline.survey import ANY_CLICK, FLOORS
from longeval_cli.support import layout
from longeval_cli.support.errors import InputError, shorten, some


@click.command()
@click.argument("logs", nargs=-1, required=True, type=PATH)
@click.option("--documents", required=True, type=PATH, help="The documents, or a source file.")
@click.option("--output", required=True, type=NEW_FOLDER, help="The folder to write to.")
@click.option("--parser", metavar="NAME|FILE", help="A parser to use, in place of a proposed one.")
@click.option("--encoding", default="utf-8", help="Of the logs, such as cp1252 or utf-16.")
@click.option("--documents-encoding", default="utf-8", help="Of the documents.")
@json_option
def init(
    logs: tuple[Path, ...], documents: Path, output: Path, as_json: bool, **options: Any
) -> None:
    """Look at a log and its documents, and write the files that `build` runs.

    It replaces no file. If it asks something, answer in the file that it names, and run it again.
    """
    found = setup.init(logs, documents, output, **options)
    show(found, as_json, *_read(found), *_counted(found), *_files(found))
    if found.questions:
        raise InputError("\n".join(found.questions) + "\nThen run this command again.")


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{shorten(name)} {count:,}" for name, count in [*counts.items()][:12])


def _read(found: setup.Initialized) -> Iterator[str]:
    if not (status := found.status):
        return
    yield f"Read with {found.parser}: {found.lines:,} lines, {found.rejected:,} rejected."
    for each in found.examples:
        user = shorten(each["user"]) if each["user"] else "unknown"
        yield f"  {each['time']}  user {user} searched {shorten(each['query'])}"
        shown, clicked = (some(each[key], 5) or "none" for key in ("ranking", "clicked"))
        yield f"    shown {shown}; clicked {clicked}"
    if status.first_search and status.last_search:
        yield (
            f"\n{status.counts['searches']:,} searches for {status.counts['queries']:,} queries, "
            f"from {status.first_search[:10]} to {status.last_search[:10]} (UTC)."
        )
    yield f"Interactions: {_tally(status.interaction_types) or 'none'}."
    if lost := status.clicks_without_search + status.clicks_not_shown:
        yield f"{lost:,} of them fit no search, or no result that it showed."
    if found.click_types:
        yield f"Counted as clicks: {some(found.click_types, 12)}."
    for name, context in status.context.items():
        yield f"Context {shorten(name)}: {_tally(context.commonest)}."
    if status.context:
        yield "A query is one query across these values, unless the filter's `context` selects."
    merges = ", ".join(f"{count:,} by {way}" for way, count in found.merges.items())
    yield f"Queries that `merge_queries` would merge into others: {merges}."
    if found.missing_documents:
        yield f"{found.missing_documents:,} documents that the log shows are not in the source."


def _counted(found: setup.Initialized) -> Iterator[str]:
    if found.periods:
        yield "\nQueries that pass the rules and the privacy gate, in the quietest snapshot:"
        header = ("every", "from", "snapshots", "any click", *(f"{n}+ clicks" for n in FLOORS[1:]))
        rows = [(p.every, p.start, p.snapshots, *p.queries.values()) for p in found.periods]
        yield layout.table(header, rows, left=2)
    if found.chosen and found.collection in found.written:
        graded = f"grades for the queries with {found.floor} clicks or more"
        labels = (
            "`any-click` labels, as it cannot give grades" if found.floor == ANY_CLICK else graded
        )
        yield f"The log fills {found.chosen.every}, with {labels}."


def _files(found: setup.Initialized) -> Iterator[str]:
    if found.written:
        yield f"\nWrote {', '.join(map(str, found.written))}."
    if found.kept:
        yield f"Left as they were: {', '.join(map(str, found.kept))}."
    if not found.questions:
        where = (str(found.collection), "--output", str(found.collection.parent / "build"))
        yield f"If the searches above look right, run:\n  longeval-cli build {shlex.join(where)}"

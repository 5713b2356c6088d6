"""init, build, publish and revise."""

import shlex
from collections.abc import Iterator
from typing import Any

import click

from longeval_cli.analysis.report.release import ESTIMATE
from longeval_cli.cli.options import FILE, FOLDER, NEW_FOLDER, PATH, option
from longeval_cli.cli.output import json_option, show
from longeval_cli.pipeline import builder, publications, setup
from longeval_cli.pipeline.assessment import MEASURES, BuiltSnapshot
from longeval_cli.pipeline.setup import ANY_CLICK, FLOORS
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.terminal import table

_output_option = option("--output", "The build's folder.", FOLDER, required=True)
_database_option = option(
    "--database-url URL",
    "The build's database.  [default: $LONGEVAL_DATABASE_URL, else one in OUTPUT/private]",
    envvar="LONGEVAL_DATABASE_URL",
)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=PATH)
@option("--documents", "The documents, or a source file.", PATH, required=True)
@option("--output", "The folder to write to.", NEW_FOLDER, required=True)
@option("--parser NAME|FILE", "A parser to use, in place of a proposed one.")
@option("--encoding", "Of the logs, such as cp1252 or utf-16.", default="utf-8")
@option("--documents-encoding", "Of the documents.", default="utf-8")
@json_option
def init(as_json: bool, **options: Any) -> None:
    """Look at a log and its documents, and write the files that `build` runs.

    It replaces no file. If it asks something, answer in the file that it names, and run it again.
    """
    found = setup.init(**options)
    show(found, as_json, *_read(found), *_proposed(found))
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
        sizes = "{searches:,} searches for {queries:,} queries".format(**status.counts)
        yield f"\n{sizes}, from {status.first_search[:10]} to {status.last_search[:10]} (UTC)."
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


def _proposed(found: setup.Initialized) -> Iterator[str]:
    if found.periods:
        yield "\nQueries that pass the rules and the privacy gate, in the quietest snapshot:"
        header = ("every", "from", "snapshots", "any click", *(f"{n}+ clicks" for n in FLOORS[1:]))
        rows = [(p.every, p.start, p.snapshots, *p.queries.values()) for p in found.periods]
        yield table(header, rows, left=2)
    if found.chosen and found.collection in found.written:
        graded = f"grades for the queries with {found.floor} clicks or more"
        plain = "`any-click` labels, as it cannot give grades"
        labels = plain if found.floor == ANY_CLICK else graded
        yield f"The log fills {found.chosen.every}, with {labels}."
    if found.written:
        yield f"\nWrote {', '.join(map(str, found.written))}."
    if found.kept:
        yield f"Left as they were: {', '.join(map(str, found.kept))}."
    if not found.questions:
        where = (str(found.collection), "--output", str(found.collection.parent / "build"))
        yield f"If the searches above look right, run:\n  longeval-cli build {shlex.join(where)}"


@click.command()
@click.argument("collection", type=FILE)
@option("--output", "The folder to build in.", NEW_FOLDER, required=True)
@_database_option
@option("--spark-master URL", "Aggregate the logs on this Spark master.")
@option("--refresh NAME ...", "Give this draft the source's documents as they are now.")
@json_option
def build(as_json: bool, **options: Any) -> None:
    """Run every stage for every snapshot of a collection file, score the baselines, and report.

    Run again, it redoes only what changed, and never a published snapshot. A query
    without results scores 0.
    """
    built = builder.build(**options)
    rows = [(s.snapshot, _state(s), s.queries, s.qrels_pairs, s.documents) for s in built.snapshots]
    scores = [[*row.values()] for row in built.to_table().to_pylist()]
    ranked = table(("snapshot", "baseline", ESTIMATE, *MEASURES), scores, left=2)
    order = "Ordered by the estimate, which is provisional without judgments."
    show(
        built,
        as_json,
        "" if built.redone else "Nothing has changed.",
        "\n" + table(("snapshot", "state", "queries", "labels", "documents"), rows, left=2),
        f"\n{ranked}\n{order}" if scores else "",
        *(_verdict(snapshot) for snapshot in built.snapshots if len(snapshot.scores) > 1),
        f"\nThe release is in {built.release}, and a page about it in {built.report}.",
        f"Do not publish {options['output'] / 'private'}.",
    )


def _state(built: BuiltSnapshot) -> str:
    state = "published" if built.published else "draft"
    state += f" v{built.version}" if built.version > 1 else ""
    return f"{state}, to revise" if built.published and built.corrections else state


def _verdict(built: BuiltSnapshot) -> str:
    if built.settle:
        return f"{built.snapshot}: which is best is open. To settle it, judge:\n  {built.settle}"
    return f"{built.snapshot}: {f'{built.best} is best' if built.best else 'no clear lead'}."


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
    done = publications.publish(**options)
    names = ", ".join(done.sealed)
    sealed = f"Published {names}." if names else "There was no draft to publish."
    keep = f"Keep {done.record} with the collection file. It says what is published."
    show(done, as_json, sealed, keep, "\nUpload:", *(f"  {path}" for path in done.upload))


@click.command()
@click.argument("collection", type=FILE)
@click.argument("snapshot")
@_output_option
@option("--reason TEXT", "Why. It is published in the manifest and the card.", required=True)
@option("--remove-query remove_queries QUERY ...", "An id or a text.")
@option("--remove-document remove_documents ID ...", "")
@option(
    "--unchanged",
    "Write no version. Record that this one stands, despite reviews and forgotten users.",
)
@_database_option
@json_option
def revise(as_json: bool, **options: Any) -> None:
    """Open the next version of a published snapshot as a draft. The old one stays.

    It makes the corrections that `build` reports. For a forgotten user it makes the labels
    again from the log. All else needs no log.
    """
    done = publications.revise(**options)
    if done.draft:
        made = (f"  As {each}." for each in done.corrections)
        advice = "Look it over, then run `longeval-cli publish`."
        show(done, as_json, f"Wrote the draft {done.draft} ({done.changes}).", *made, advice)
    else:
        remaining = (f"Still to revise: {each}." for each in done.corrections)
        show(done, as_json, f"{done.snapshot} stands as it is published.", *remaining)

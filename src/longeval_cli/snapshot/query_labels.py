"""The query labels that a publisher chooses to release: classifiers' verdicts, and frequency."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa

from longeval_cli.config.filters import Filter, label_key
from longeval_cli.selection.classifiers.manual import check_stored_reviews
from longeval_cli.selection.classifiers.registry import BUILT_IN
from longeval_cli.selection.verdicts import labels_of, staleness
from longeval_cli.snapshot.contents import BANDS, FREQUENCY, QueryLabels
from longeval_cli.store.database import Database
from longeval_cli.store.results import VerdictSet, sets_for, verdict_sets
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError, StaleError, one_of
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice

LabelSets = dict[str, list[VerdictSet]]  # by label, the sets in order of precedence


def label_sources(db: Database, snapshot_filter: Filter, names: Iterable[str]) -> LabelSets:
    """The current verdicts behind each label. Missing or stale ones are an error."""
    stored = verdict_sets(db)
    chosen = sorted({names} if isinstance(names, str) else set(names))
    check_stored_reviews(db, snapshot_filter, chosen)
    if FREQUENCY in chosen and any((s.level, s.name) == ("queries", FREQUENCY) for s in stored):
        raise InputError(
            f"The query label {FREQUENCY!r} stands for head, torso or tail, and a classifier has "
            f"that name too. Rename it, and classify into a new database in place of {db.name}."
        )
    return {n: [] if n == FREQUENCY else _current(db, snapshot_filter, n, stored) for n in chosen}


def check_name(name: str, levels: Iterable[tuple[str, str]], advice: str = "") -> None:
    """Refuse a name that no query classifier has. `levels` adds (name, level) to the built-in."""
    known = [(FREQUENCY, "queries"), *((n, kind.level) for n, kind in BUILT_IN.items()), *levels]
    if (name, "queries") in known:
        return
    if level := dict(known).get(name):
        raise InputError(f"{name!r} classifies {level}, so it cannot be a query label.")
    choices = dict.fromkeys(other for other, level in known if level == "queries")
    raise InputError(f"There is no query label {name!r}. {one_of(name, choices)}{advice}")


def _current(
    db: Database, snapshot_filter: Filter, name: str, stored: list[VerdictSet]
) -> list[VerdictSet]:
    def command(classifier: str) -> str:
        source = shlex.quote(snapshot_filter.source)
        return f"longeval-cli classify --classifier {shlex.quote(classifier)} --filter {source}"

    advice = f" For a classifier or review sheet of your own, first run: {command('FILE')}"
    check_name(name, ((found.name, found.level) for found in stored), advice)
    named = [found for found in stored if (found.level, found.name) == ("queries", name)]
    sets = sets_for(db, snapshot_filter.snapshot, level="queries", name=name)
    if not sets:
        problem = "has run for other snapshots only" if named else "has not run"
    elif why := staleness(db, snapshot_filter, sets[0]):
        problem = f"has stale verdicts: {why}"
    else:
        return [found for found in sets if not staleness(db, snapshot_filter, found)]
    origin = next((found.origin for found in sets or named), "")
    remedy = f"Run: {command(origin or (name if name in BUILT_IN else 'FILE'))}"
    raise StaleError(f"The classifier of the query label {name!r} {problem}. {remedy}")


def frequency_bands(searches: Mapping[str, int]) -> dict[str, str]:
    """Head if the more frequent queries have under 1/3 of the searches, torso if under 2/3.

    Queries with equally many searches are thus in the same band.
    """
    total, above, bands = sum(searches.values()), 0, {}
    for count, queries in sorted(Counter(searches.values()).items(), reverse=True):
        bands[count] = BANDS[3 * above // total] if count else BANDS[-1]
        above += count * queries
    return {query: bands[count] for query, count in searches.items()}


def release_labels(
    db: Database, sources: LabelSets, released: pa.Table
) -> tuple[QueryLabels, Json]:
    """The labels of the `released` queries, and how each was made."""
    labels, makers = {}, {}
    for name, sets in sources.items():
        if not sets:
            labels[name] = frequency_bands(dict(rows(released.select(["query_id", "searches"]))))
            makers[name] = {"made_by": "frequency", "parameters": {}}
            continue
        given = dict(row for found in sets[::-1] for row in rows(labels_of(db, found, released)))
        # Labels that a filter's rules take for the same, such as Keep and keep, get one spelling.
        spelt = {label_key(label): label.strip() for label in sorted({*given.values()})}
        labels[name] = {q: text for q, label in given.items() if (text := spelt[label_key(label)])}
        maker = "rules" if name in BUILT_IN and not sets[0].origin else "publisher"
        makers[name] = {"made_by": maker, "parameters": sets[0].parameters}
        if not labels[name]:
            notice(f"No released query has a verdict of {name!r}, so that label is empty.")
    return labels, makers

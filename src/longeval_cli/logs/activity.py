"""What became of a period's lines and clicks."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from longeval_cli.engine.contract import Step
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs.links import assemble_rankings
from longeval_cli.logs.parsers import ParsedBatch
from longeval_cli.logs.records import IMPRESSION, UNTIMED
from longeval_cli.store import segments
from longeval_cli.store.database import Database
from longeval_cli.support.columns import rows
from longeval_cli.support.times import DAY

UNDATED = ""  # the day of a file's lines if none of them could be read
_BUSY_DAY = 20  # searches; by chance, such a day is empty once in 500 million
_ENOUGH_CLICKS = 20  # for the fall of a type to be no accident

_FITS = f"""
    SELECT search_id, doc_id, type, alternative, floor(searched / {DAY})::BIGINT AS day,
        list_contains(coalesce(docs, ranking), doc_id) AS shown
    FROM dated LEFT JOIN rankings USING (search_id) JOIN interactions USING (search_id)
    WHERE type <> '{IMPRESSION}'
    """
_TYPES = """
    SELECT day, type, count(*) FILTER (WHERE alternative = 0),
        count(*) FILTER (WHERE alternative = 0 AND NOT shown),
        count(*) FILTER (WHERE alternative > 0 AND shown)
    FROM fits GROUP BY day, type
    """
_NOT_SHOWN = """
    SELECT split_part(search_id, chr(9), 1), doc_id FROM fits
    WHERE alternative = 0 AND NOT shown AND list_contains($types, type)
    ORDER BY search_id, doc_id LIMIT 3
    """
_SEARCHES = f"SELECT floor(time / {DAY})::BIGINT AS day, count(*) FROM dated GROUP BY day"
_RANKED = "SELECT 1 FROM dated WHERE ranking <> [] UNION ALL SELECT 1 FROM rankings LIMIT 1"
_WAITING = f"""
    SELECT floor(time / {DAY})::BIGINT AS day, type, count(*), min(search_id) FROM waiting
    WHERE alternative = 0 AND type <> '{IMPRESSION}' GROUP BY day, type ORDER BY day, type
    """

Lines = dict[str, list[float]]  # by day since 1970: lines read, and those of them rejected
Waiting = list[tuple[int, str, int, str]]  # day, type, how many have no search, one of their ids


class LineTally:
    """A rejected line has no date, so it is shared among the days of the lines around it."""

    def __init__(self) -> None:
        self.days: Lines = {}
        self._shares = {UNDATED: 1.0}

    def add(self, batch: ParsedBatch) -> None:
        times = np.concatenate([each["time"] for each in (batch.searches, batch.interactions)])
        days, counts = np.unique(times[times != UNTIMED] // DAY, return_counts=True)
        lines, rejected = self.days.pop(UNDATED, [0, 0])
        lines += batch.records
        rejected += len({reject.line for reject in batch.rejects})
        if len(days):
            self._shares = dict(zip(map(str, days), (counts / counts.sum()).tolist(), strict=True))
        for day, share in self._shares.items():
            before = self.days.get(day, [0, 0])
            self.days[day] = [before[0] + lines * share, before[1] + rejected * share]


@dataclass
class Activity:
    """The searches of a period and what was done on them. Days count from 1970."""

    searches: dict[int, int] = field(default_factory=dict)
    types: dict[str, dict[int, int]] = field(default_factory=dict)
    not_shown: int = 0  # clicks
    read_otherwise: int = 0  # clicks that fit a search by an alternative reading
    examples: list[tuple[str, str]] = field(default_factory=list)  # not shown: search, document

    def quiet_days(self, first: int, last: int) -> list[int]:
        """Those without a search, if the others are busy."""
        busy = self.searches and np.median([*self.searches.values()]) >= _BUSY_DAY
        return [day for day in range(first, last + 1) if busy and day not in self.searches]


def activity(db: Database, start: int, end: int, click_types: Collection[str]) -> Activity:
    """Where no search has a ranking, no click is taken for one on a document not shown."""
    found = Activity()
    with open_duckdb() as engine:
        engine.load(segments.view(db, start, end))
        assemble_rankings(engine, start, end)
        engine.run(Step("fits", _FITS))
        found.searches = dict(sorted(rows(engine.fetch(_SEARCHES))))
        ranked = len(engine.fetch(_RANKED))
        for day, kind, count, not_shown, otherwise in sorted(rows(engine.fetch(_TYPES))):
            found.types.setdefault(kind, {})[day] = count
            if ranked and kind in click_types:
                found.not_shown += not_shown
                found.read_otherwise += otherwise
        if found.not_shown:
            found.examples = [*rows(engine.fetch(_NOT_SHOWN, {"types": [*click_types]}))]
    return found


def waiting(db: Database) -> Waiting:
    """The interactions of the whole log that have no search, by their own day."""
    found: Waiting = []
    if held := segments.catalogue(db, period=segments.WAITING):
        with open_duckdb() as engine:
            for segment in held:
                engine.table("waiting", segments.logged_ids(segments.read_rows(db, segment)))
                found += rows(engine.fetch(_WAITING))
    return found


def takeover(
    own: Activity, earlier: Activity, click_types: Collection[str]
) -> tuple[str, str, int] | None:
    """An old type, a new one, and the day from which that has its place, if just one is counted.

    Per search, the old type halves, and the new one grows fivefold and by half of that loss.
    """
    days = sorted(earlier.searches | own.searches)
    if len(days) < 2:
        return None

    def sides(*series: Mapping[int, int]) -> np.ndarray:
        """The sums before each day but the first, and from that day on."""
        merged = sum(map(Counter, series), Counter[int]())
        running = np.cumsum([merged[day] for day in days])
        return np.array([running[:-1], running[-1] - running[:-1]])

    searches = sides(earlier.searches, own.searches)
    rates = {
        kind: sides(earlier.types.get(kind, {}), own.types.get(kind, {})) / searches
        for kind in sorted(earlier.types | own.types)
    }
    found = []
    for old, (was, now) in rates.items():
        lost = was - now
        fell = (now < was / 2) & (lost * searches.min(axis=0) >= _ENOUGH_CLICKS)
        for new, (before, after) in rates.items() if fell.any() else ():
            if (old in click_types) != (new in click_types):
                rose = (after > 5 * before) & (after - before >= lost / 2)
                found += [
                    (lost[n] + after[n] - before[n], old, new, days[n + 1])
                    for n in np.flatnonzero(fell & rose)
                ]
    if not found:
        return None
    _, old, new, day = max(found)
    # From the period's first day on, a type that is counted has lost nothing in it.
    inside = day > min(own.searches, default=day) or (old in click_types and day in own.searches)
    return (old, new, day) if inside else None

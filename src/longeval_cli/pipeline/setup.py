"""`init`: from a log and its documents to the files that `build` runs."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader, BytesIO
from itertools import accumulate, islice, pairwise, product
from pathlib import Path
from typing import get_args

import yaml

from longeval_cli.config.filters import Filter, add_period, load_filter
from longeval_cli.documents.source_file import load_source
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs.health import Status, database_status
from longeval_cli.logs.importer import import_logs
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.logs.logfiles import READ_ERRORS, Paths, find_files, listed, unpack
from longeval_cli.logs.parsers import PARSERS, read_log
from longeval_cli.pipeline.intake import searches_by_day
from longeval_cli.pipeline.roles import Question, propose_fields, propose_mapping
from longeval_cli.pipeline.series import completed, days_of, now, periods
from longeval_cli.pipeline.survey import Columns, ids_in, read_rows
from longeval_cli.selection.summaries import selecting
from longeval_cli.store import segments
from longeval_cli.store.database import Database, open_database
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import EmptySelectionError, InputError, some, worded
from longeval_cli.support.files import Json, checked_encoding, read_text, transcoded, write_text
from longeval_cli.support.query_ids import Merge, merged_form
from longeval_cli.support.times import DAY, to_datetime, to_micros, to_text

ANY_CLICK, GRADED = 1, 30  # clicks that a query needs
FLOORS = (ANY_CLICK, 10, GRADED, 100)
_ENOUGH_QUERIES = 50  # the usual size of a test collection
_TOO_FEW_TO_GRADE = 10
_LATE_START = 3 * DAY  # a log that begins this early in a month still fills it
_HEAD, _DOCUMENTS_SEEN = 2**20, 20_000  # bytes of a log, and rows
_COMMONEST = 1000  # these documents tell a wrong id column; of the rare ones, many may be gone
_MAY_BE_LOST = 0.5  # of lines, clicks or documents; beyond that, a column is more likely wrong
_STRONG = "purchase|order|buy|bought|conver|checkout|kauf|bestell"
_CLICK = f"^(?!.*(remove|cancel)).*(click|select|open|download|cart|basket|{_STRONG})"
_NO_CLICK = "hover|mouse|scroll|remove|dismiss|close|hide|impress|shown|display|visible|filter"
_OPEN = re.compile(r"[ \t]*(\w+):[ \t]*\?\?\?[ \t]*(?:# ?)?(.*)")
_NOTES = {
    "searches": "A row for each search",
    "results": "A row for each result that was shown",
    "clicks": "A row for each click, or other action on a result",
    "user": "the privacy gate counts these",
    "session": "the bot rule judges these",
    "context": "for `context:` in the filter; never released",
    "fields": "Only these are released. `details: [brand]` adds others.",
    "click_types": "the interactions that count as clicks",
    "strong": "These raise scores and grades above a click's",
    "sessions": "Ten searches within a minute are a bot's",
    "interactions": "A click more than a day after its search is not counted",
    "retrieved_depth": "adds what BM25 finds, so that systems can return more than was shown",
    "snapshots": "One for each period that the log has completed",
    "discretizer": "the log has too few clicks for grades, or no rankings",
    "drop_missing": "some documents that the log shows are not in the source",
}
_EXAMPLES = """
    WITH first AS (
        SELECT search_id, time, coalesce(clicked, []) AS clicked FROM searches
        LEFT JOIN (SELECT search_id, list(DISTINCT doc_id ORDER BY doc_id) AS clicked FROM actions
                   GROUP BY search_id) c USING (search_id)
        ORDER BY c.clicked IS NULL, time, search_id LIMIT 3)
    SELECT strftime(make_timestamp(first.time), '%Y-%m-%d %H:%M:%S') AS time, user_id AS user,
        spelling AS query, ranking, clicked
    FROM pages JOIN first USING (search_id) ORDER BY first.time, search_id
"""
_SHOWN = """
    SELECT doc FROM (
        SELECT unnest(ranking) AS doc FROM pages
        UNION ALL
        SELECT doc_id FROM actions JOIN pages USING (search_id) WHERE array_length(ranking) = 0)
    WHERE doc <> '' GROUP BY doc ORDER BY count(*) DESC, doc
"""


@dataclass(frozen=True)
class Period:
    every: str
    start: str
    snapshots: int
    queries: dict[int, int]  # in the snapshot with the fewest searches, by floor of clicks


@dataclass
class Initialized:
    """What `init` found, as far as it got. With `questions`, there is nothing to build yet."""

    collection: Path
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # were there, and are used as they are
    questions: list[str] = field(default_factory=list)
    parser: str = ""
    lines: int = 0
    rejected: int = 0
    status: Status | None = None
    examples: Sequence[Json] = ()  # the first few searches with a click
    click_types: tuple[str, ...] = ()
    merges: dict[str, int] = field(default_factory=dict)  # queries, by way of `merge_queries`
    missing_documents: int = 0  # shown in the log, and not in the source
    periods: Sequence[Period] = ()
    chosen: Period | None = None
    floor: int | None = None


def init(
    logs: Paths,
    documents: Path | str,
    output: Path | str,
    *,
    parser: Path | str | None = None,
    encoding: str = "utf-8",
    documents_encoding: str = "utf-8",
) -> Initialized:
    """Write `mapping.yaml`, `source.yaml`, `filter.yaml` and `collection.yaml` in `output`.

    A file that is there is used, and never replaced. What cannot be told is written as `???` and
    returned among `questions`: answer it in the file, and call this again.
    """
    paths, root, source = [*map(Path, listed(logs))], Path(output), Path(documents)
    if not (files := find_files(paths)):
        raise InputError("There is no log. Name its files or folders.")
    for other in (source, root):
        if any(other.resolve().is_relative_to(path.resolve()) for path in paths):
            raise InputError(f"{other} is among the logs, and would be read as one. Move it.")
    found, encoding = Initialized(root / "collection.yaml"), checked_encoding(encoding)
    sample = _sample(source, checked_encoding(documents_encoding))
    is_mapped = (root / "mapping.yaml").exists()
    if not (parser := parser or (None if is_mapped else _built_in(files, encoding))):
        content = {} if is_mapped else propose_mapping(files, encoding, _keys(source, sample))
        parser = _write(found, "mapping.yaml", "Which column holds what: see docs/logs.md", content)
    found.parser = str(parser)
    if found.questions:
        return found
    with (
        tempfile.TemporaryDirectory(prefix="longeval-init-") as folder,
        open_database(f"sqlite:///{folder}/log.sqlite3") as db,
    ):
        read = import_logs(db, files, parser, encoding=_unusual(encoding))
        found.lines, found.rejected = read.records, sum(read.rejected.values())
        status, shown = _survey(db, found)
        if found.questions:
            return found
        if sample:
            content = {"type": "local", "path": _relative(source, root)}
            fields = propose_fields(sample, set(shown))
            content |= {"encoding": _unusual(documents_encoding), "fields": fields}
            source = _write(found, "source.yaml", "See docs/sources.md", content)
        if not found.questions:
            _check_source(source, shown, found)
        about = "The rules for every snapshot: see docs/filters.md"
        rules = _write(found, "filter.yaml", about, _rules(status.interaction_types))
        if found.questions:
            return found
        template = load_filter(rules)
        found.click_types, found.periods = template.click_types, _count_periods(db, template)
    if not (choice := choose(found.periods, ranked=status.searches_with_ranking > 0)):
        found.questions.append(
            f"No query has clicks from {template.privacy.min_users} users, as the privacy gate "
            f"asks. Add more of the log, or check its users, and `click_types` in {rules}. "
            "All searches without a user count as one user's: see docs/filters.md."
        )
        return found
    found.chosen, found.floor = period, floor = choice
    content = {
        "logs": [_relative(path, root) for path in paths],
        "parser": parser if parser in PARSERS else _relative(Path(parser), root),
        "encoding": _unusual(encoding),
        "source": _relative(source, root),
        "snapshots": {"every": period.every, "from": period.start, "filter": rules.name},
        "labels": {"discretizer": "any-click"} if floor == ANY_CLICK else None,
        "documents": {"drop_missing": "true"} if found.missing_documents else None,
    }
    _write(found, found.collection.name, "What `build` makes: see docs/collections.md", content)
    return found


def _unusual(encoding: str) -> str | None:
    return None if encoding == "utf-8" else encoding


def _sample(documents: Path, encoding: str) -> Columns | None:
    """The first documents, unless this is a source file or a plug-in."""
    if documents.suffix.lower() in (".yaml", ".yml", ".py"):
        return None
    rows = (row for file in find_files([documents]) for row in read_rows(file, encoding))
    if not (sample := Columns(islice(rows, _DOCUMENTS_SEEN))):
        raise InputError(f"{documents} has no JSON lines, and no rows below a header.")
    return sample


def _keys(documents: Path, sample: Columns | None) -> set[str]:
    """The values of the documents' columns that could be their key."""
    if not sample:
        return set(own.all_ids() if isinstance(own := load_source(documents), LocalSource) else ())
    columns = (set(ids_in(values)) for values in sample.values())
    return set().union(*(ids for ids in columns if len(ids) > 0.9 * len(sample.rows)))


def _built_in(files: list[Path], encoding: str) -> str | None:
    """A format that reads most of a file's first lines, and finds more than query texts."""
    for file, name in product(files[:: len(files) // 3 + 1], PARSERS):
        with suppress(InputError, StopIteration, *READ_ERRORS), open(file, "rb") as packed:
            place, inner, stream = next(unpack(packed, str(file), file.name))
            head = transcoded(stream, place, encoding).read(_HEAD).rpartition(b"\n")[0]
            lines = BufferedReader(BytesIO(head))
            batch = next(read_log(lines, inner, PARSERS[name](), lambda _: None, limit=1000))
            is_more = any(batch.searches["ranking"].to_pylist()) or len(batch.interactions)
            if is_more and batch.accepted > len(batch.rejects):
                return name
    return None


def _survey(db: Database, found: Initialized) -> tuple[Status, list[str]]:
    """Note what the log holds. Also returns the ids of all shown documents, commonest first."""
    status = found.status = database_status(db)
    with open_duckdb() as engine:
        engine.load(segments.view(db))
        identify_queries(engine)
        link(engine)
        found.examples = engine.fetch(_EXAMPLES).to_pylist()
        shown = engine.fetch(_SHOWN)["doc"].to_pylist()
        texts = engine.fetch("FROM queries")["any_spelling"].to_pylist()
    for way in get_args(Merge):
        found.merges[way] = len(texts) - len({merged_form(text, [way]) for text in texts})
    lost, clicks = status.clicks_without_search + status.clicks_not_shown, status.clicks
    problem = None  # A build has closer limits, which can be widened.
    if found.rejected > _MAY_BE_LOST * found.lines:
        problem = f"{found.rejected:,} of {found.lines:,} lines were rejected."
    elif not (status.counts["searches"] and clicks):
        problem = f"No {'click' if status.counts['searches'] else 'search'} was read."
    elif lost > _MAY_BE_LOST * clicks:
        problem = f"{lost:,} of {clicks:,} clicks fit no search or no shown result."
    if problem:
        advice = worded(f"Check {found.parser}, or name another --parser.")
        found.questions.append(f"{problem} {advice}")
    return status, shown


def _check_source(path: Path, shown: list[str], found: Initialized) -> None:
    if isinstance(source := load_source(path), LocalSource):
        source.fetch_batch([])  # checks every field of every document
        known, common = set(source.all_ids()), shown[:_COMMONEST]
        found.missing_documents = sum(doc not in known for doc in shown)
        if len(missing := [doc for doc in common if doc not in known]) > _MAY_BE_LOST * len(common):
            found.questions.append(
                f"{len(missing):,} of the {len(common):,} documents that the log shows most are "
                f"not in the source, such as {some(missing)}. Is `id` right in {path}?"
            )


def _rules(types: Collection[str]) -> Json:
    acts = [kind for kind in types if not re.search(_NO_CLICK, kind)]
    if any("click" in kind for kind in types):  # beside those, a view may be a mere showing
        acts = [kind for kind in types if re.search(_CLICK, kind)]
    strong = [kind for kind in acts if re.search(_STRONG, kind)]
    return {
        "click_types": acts or Question(f"Which of these are clicks? {some(types, 30)}"),
        "strong": {"types": strong} if 0 < len(strong) < len(acts) else None,
        "retrieved_depth": "100",
        "sessions": {"exclude": {"bot": "bot"}},
        "interactions": {"exclude": {"click-delay": "late"}},
    }


def _count_periods(db: Database, template: Filter) -> list[Period]:
    """By week, month, quarter and year, as far as the log completes any, and then all of it.

    All of it costs the most, and is left out where it could not change the choice.
    """
    searches = Counter({day: n for day, n in searches_by_day(db).items() if day * DAY <= now()})
    if not (days := sorted(searches)):
        return []
    # A few searches with a wrong clock, long before the rest, do not start the log.
    so_far, few = accumulate(searches[day] for day in days), searches.total() / 100
    gaps = [b for (a, b), n in zip(pairwise(days), so_far, strict=False) if b - a > 31 and n < few]
    first, end = max([days[0], *gaps]) * DAY, (days[-1] + 1) * DAY
    month = to_micros(to_datetime(first).replace(day=1))
    month = month if first - month <= _LATE_START else add_period(month, "P1M")
    starts, found = {"P1W": first, "P1M": month, "P3M": month, "P1Y": month}, []
    for every, start in (starts | {f"P{(end - first) // DAY}D": first}).items():
        if filters := completed(periods(template, every, start, end), searches):
            quietest = min(filters, key=lambda each: sum(searches[day] for day in days_of(each)))
            queries = dict.fromkeys(FLOORS, 0)
            with suppress(EmptySelectionError), selecting(db, quietest) as (_, summary):
                clicks = numbers(summary.queries["clicks"])[summary.clicked_by_enough]
                queries = {floor: int((clicks >= floor).sum()) for floor in FLOORS}
            found.append(Period(every, to_text(start), len(filters), queries))
        if every == "P1Y" and any(each.queries[GRADED] >= 2 * _ENOUGH_QUERIES for each in found):
            break
    return found


def choose(counted: Sequence[Period], *, ranked: bool) -> tuple[Period, int] | None:
    """The shortest period that keeps enough queries, or half as many as any does, and its floor.

    Weeks are for a log that completes no month.
    """
    if any(each.every == "P1M" for each in counted):
        counted = [each for each in counted if each.every != "P1W"]
    best = {floor: max((each.queries[floor] for each in counted), default=0) for floor in FLOORS}
    floor = GRADED if ranked and best[GRADED] >= _TOO_FEW_TO_GRADE else ANY_CLICK
    enough = max(min(_ENOUGH_QUERIES, best[floor] / 2), 1)
    return next(((each, floor) for each in counted if each.queries[floor] >= enough), None)


def _relative(path: Path, root: Path) -> str:
    """As a file in `root` names it. What is far away stays there if `root` moves."""
    whole = path.parent.resolve() / path.name
    name = Path(os.path.relpath(whole, root.resolve())).as_posix()
    return str(whole) if name.startswith(("../../../", "~")) else name


def _write(found: Initialized, name: str, about: str, content: Json) -> Path:
    """Unless it exists. Either way, its open lines become questions."""
    if os.path.lexists(path := found.collection.with_name(name)):
        found.kept.append(path)
    else:
        with write_text(path) as stream:
            stream.writelines(f"{line}\n" for line in (f"# {about}", *_lines(content)))
        found.written.append(path)
    with read_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if asked := _OPEN.match(line):
                found.questions.append(f"{path}, line {number}: {asked[1]}: {asked[2].strip()}")
    return path


def _lines(content: Json, indent: str = "", *, own: bool = True) -> Iterator[str]:
    """YAML with comments. Keys that are not our `own` are the user's names, and get none."""
    for key, value in content.items():
        start = f"{indent}{_scalar(key)}:"
        note = f"  # {_NOTES[key]}" if own and key in _NOTES else ""
        if isinstance(value, Question):
            yield f"{start} ???  # {' '.join(value.text.split())}"
        elif isinstance(value, dict):
            yield start + note
            yield from _lines(value, indent + "  ", own=own and key not in ("where", "context"))
        elif value is not None:
            yield f"{start} {_scalar(value)}{note}"


def _scalar(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_scalar, value))}]"
    if re.fullmatch(r"[\w./][\w./-]*", value, re.ASCII) and value.lower() != "null":
        return value
    return str(yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**31)).strip()

"""`init`: from a log and its documents to the files that `build` runs."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, get_args

import yaml

from longeval_cli.config.filters import Filter, add_period, load_filter
from longeval_cli.documents.registry import load_source
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs.health import Status, database_status
from longeval_cli.logs.importer import import_logs
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.logs.logfiles import READ_ERRORS, Paths, find_files, listed
from longeval_cli.logs.reader import PARSERS, load_parser, read_log
from longeval_cli.pipeline.columns import Columns, ids_in, read_rows
from longeval_cli.pipeline.logs import searches_by_day
from longeval_cli.pipeline.roles import Question, propose_fields, propose_mapping
from longeval_cli.pipeline.series import completed, now, periods
from longeval_cli.selection.summaries import summarize
from longeval_cli.store import log, segments
from longeval_cli.store.database import Database, open_database
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import EmptySelectionError, InputError, some, worded
from longeval_cli.support.files import Json, checked_encoding, read_text, write_text
from longeval_cli.support.query_ids import Merge, merged_form, normal_form
from longeval_cli.support.times import DAY, to_datetime, to_micros, to_text

ANY_CLICK, GRADED = 1, 30  # clicks that a query needs
FLOORS = (ANY_CLICK, 10, GRADED, 100)
_ENOUGH_QUERIES = 50  # the usual size of a test collection
_TOO_FEW_TO_GRADE = 10
_LATE_START = 3 * DAY  # a log that begins this early in a month still fills it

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
_DOCUMENTS = """
    SELECT doc FROM (
        SELECT unnest(ranking) AS doc FROM pages
        UNION ALL
        SELECT doc_id FROM actions JOIN pages USING (search_id) WHERE array_length(ranking) = 0)
    WHERE doc <> '' GROUP BY doc ORDER BY count(*) DESC, doc
"""
_COMMONEST = 1000  # these documents tell a wrong id column; of the rare ones, many may be gone


@dataclass(frozen=True)
class Period:
    every: str
    start: str
    snapshots: int
    queries: dict[int, int]  # in the snapshot with the fewest searches, by floor of clicks


def _look(db: Database) -> tuple[list[Json], list[str]]:
    """The first few searches with a click, and the ids of all shown documents, commonest first."""
    with open_duckdb() as engine:
        for name, files in segments.view(db).files(engine.folder).items():
            engine.table(name, files)
        identify_queries(engine)
        link(engine)
        shown = engine.fetch(_DOCUMENTS)["doc"].to_pylist()
        return engine.fetch(_EXAMPLES).to_pylist(), shown


def _merges(db: Database) -> dict[str, int]:
    """How many queries each way of `merge_queries` would merge into others."""
    texts = set(map(normal_form, log.read_spellings(db)["query"].to_pylist()))
    return {
        way: len(texts) - len({merged_form(t, [way]) for t in texts}) for way in get_args(Merge)
    }


def _count_periods(db: Database, template: Filter) -> Iterator[Period]:
    """By week, month, quarter and year, as far as the log completes any, and then all of it."""
    searches = Counter({d: n for d, n in searches_by_day(db).items() if d * DAY <= now()})
    if not searches:
        return
    first, end = _first_day(searches) * DAY, (max(searches) + 1) * DAY
    month = to_micros(to_datetime(first).replace(day=1))
    month = month if first - month <= _LATE_START else add_period(month, "P1M")
    starts = {"P1W": first, "P1M": month, "P3M": month, "P1Y": month}
    for every, start in (starts | {f"P{(end - first) // DAY}D": first}).items():
        if filters := completed(periods(template, every, start, end), searches):
            quietest = min(filters, key=lambda each: sum(searches[day] for day in _days(each)))
            yield Period(every, to_text(start), len(filters), _queries(db, quietest))


def _days(period: Filter) -> range:
    return range((period.start or 0) // DAY, (period.end or 0) // DAY)


def _first_day(searches: Counter[int]) -> int:
    """A few searches with a wrong clock, long before the rest, do not start the log."""
    days, before = sorted(searches), 0
    first = days[0]
    for day, following in pairwise(days):
        before += searches[day]
        if following - day > 31 and before < searches.total() / 100:
            first = following
    return first


def _queries(db: Database, period: Filter) -> dict[int, int]:
    with suppress(EmptySelectionError):
        summary = summarize(db, period)
        clicks = numbers(summary.queries["clicks"])[summary.clicked_by_enough]
        return {floor: int((clicks >= floor).sum()) for floor in FLOORS}
    return dict.fromkeys(FLOORS, 0)


def choose(counted: list[Period], *, ranked: bool) -> tuple[Period, int] | None:
    """The shortest period that keeps enough queries, or half as many as any does, and its floor.

    Weeks are for a log that completes no month.
    """
    if any(each.every == "P1M" for each in counted):
        counted = [each for each in counted if each.every != "P1W"]
    best = {floor: max((each.queries[floor] for each in counted), default=0) for floor in FLOORS}
    floor = GRADED if ranked and best[GRADED] >= _TOO_FEW_TO_GRADE else ANY_CLICK
    enough = max(min(_ENOUGH_QUERIES, best[floor] / 2), 1)
    return next(((each, floor) for each in counted if each.queries[floor] >= enough), None)


_DOCUMENTS_SEEN = 20_000
_MAY_BE_LOST = 0.5  # of lines, clicks or documents; beyond that, a column is more likely wrong
_STRONG = "purchase|order|buy|bought|conver|checkout|kauf|bestell"
_CLICK = "click|select|open|download|cart|basket"
_NO_CLICK = "hover|mouse|scroll|remove|dismiss|close|hide|impress|shown|display|visible|filter"
_OPEN = re.compile(r"^[ \t]*(\w+):[ \t]*\?\?\?[ \t]*(?:# ?(.*))?", re.M)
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
    examples: list[Json] = field(default_factory=list)
    click_types: tuple[str, ...] = ()
    merges: dict[str, int] = field(default_factory=dict)
    missing_documents: int = 0  # shown in the log, and not in the source
    periods: list[Period] = field(default_factory=list)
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
    paths = [*map(Path, listed(logs))]
    setup = _Setup(paths, Path(documents), Path(output), encoding, documents_encoding)
    setup.run(parser)
    return setup.found


class _Setup:
    def __init__(
        self, logs: list[Path], documents: Path, root: Path, encoding: str, documents_encoding: str
    ) -> None:
        self.logs, self.documents, self.root, self.files = logs, documents, root, find_files(logs)
        self.encoding = checked_encoding(encoding)
        self.documents_encoding = checked_encoding(documents_encoding)
        self.found = Initialized(root / "collection.yaml")
        if not logs:
            raise InputError("There is no log. Name its files or folders.")
        for other in (documents, root):
            if any(other.resolve().is_relative_to(log.resolve()) for log in logs):
                raise InputError(f"{other} is among the logs, and would be read as one. Move it.")
        self.is_source = documents.suffix.lower() in (".yaml", ".yml", ".py")
        rows = (
            row
            for file in ([] if self.is_source else find_files([documents]))
            for row in read_rows(file, documents_encoding)
        )
        self.sample = Columns(islice(rows, _DOCUMENTS_SEEN))
        if not (self.is_source or self.sample):
            raise InputError(f"{documents} has no JSON lines, and no rows below a header.")

    def run(self, parser: Path | str | None) -> None:
        found, mapping = self.found, self.root / "mapping.yaml"
        if not (parser := parser or (None if mapping.exists() else self._built_in())):
            content = {}
            if not mapping.exists():
                content = propose_mapping(self.files, self.encoding, self._possible_ids())
            parser = self._write(mapping, "Which column holds what: see docs/logs.md", content)
        found.parser = str(parser)
        if found.questions:
            return
        reader = load_parser(parser)
        if self.encoding != "utf-8":
            reader.encoding = self.encoding
        with (
            tempfile.TemporaryDirectory(prefix="longeval-init-") as folder,
            open_database(f"sqlite:///{folder}/log.sqlite3") as db,
        ):
            read = import_logs(db, self.files, reader)
            found.lines, found.rejected = read.records, sum(read.rejected.values())
            self._survey(db, str(parser) if parser in PARSERS else self._relative(Path(parser)))

    def _survey(self, db: Database, parser: str) -> None:
        found = self.found
        status = found.status = database_status(db)
        (found.examples, shown), found.merges = _look(db), _merges(db)
        if problem := self._problem(status):
            advice = worded(f"Check {found.parser}, or name another --parser.")
            found.questions.append(f"{problem} {advice}")
            return
        source = self._source(shown)
        about = "The rules for every snapshot: see docs/filters.md"
        rules = self._write(self.root / "filter.yaml", about, _rules(status.interaction_types))
        if found.questions:
            return
        template = load_filter(rules)
        found.click_types, found.periods = template.click_types, [*_count_periods(db, template)]
        if not (choice := choose(found.periods, ranked=status.searches_with_ranking > 0)):
            found.questions.append(
                f"No query has clicks from {template.privacy.min_users} users, as the privacy gate "
                f"asks. Add more of the log, or check its users, and `click_types` in {rules}. "
                "All searches without a user count as one user's: see docs/filters.md."
            )
            return
        found.chosen, found.floor = period, floor = choice
        collection = {
            "logs": [*map(self._relative, self.logs)],
            "parser": parser,
            "encoding": None if self.encoding == "utf-8" else self.encoding,
            "source": self._relative(source),
            "snapshots": {"every": period.every, "from": period.start, "filter": rules.name},
            "labels": {"discretizer": "any-click"} if floor == ANY_CLICK else None,
            "documents": {"drop_missing": "true"} if found.missing_documents else None,
        }
        self._write(found.collection, "What `build` makes: see docs/collections.md", collection)

    def _problem(self, status: Status) -> str | None:
        """What shows that the log is misread. A build has closer limits, which can be widened."""
        found = self.found
        if found.rejected > _MAY_BE_LOST * found.lines:
            return f"{found.rejected:,} of {found.lines:,} lines were rejected."
        if not status.counts["searches"]:
            return "No search was read."
        if not status.clicks:
            return "No click was read."
        lost = status.clicks_without_search + status.clicks_not_shown
        if lost > _MAY_BE_LOST * status.clicks:
            return f"{lost:,} of {status.clicks:,} clicks fit no search or no shown result."
        return None

    def _built_in(self) -> str | None:
        """A format that reads most of a file's first lines, and finds more than query texts."""
        for file in self.files[:: len(self.files) // 3 + 1]:
            for name, kind in PARSERS.items():
                parser = kind()
                parser.encoding = self.encoding
                with suppress(InputError, *READ_ERRORS), open(file, "rb") as packed:
                    batches = read_log(packed, str(file), parser, lambda _: None, limit=1000)
                    if (batch := next(batches, None)) and batch.accepted > len(batch.rejects):
                        rankings = batch.searches["ranking"].to_pylist()
                        if any(rankings) or len(batch.interactions):
                            return name
        return None

    def _possible_ids(self) -> set[str]:
        """The values of the documents' columns that could be their key."""
        if self.is_source:
            source = load_source(self.documents)
            return set(source.all_ids() if isinstance(source, LocalSource) else ())
        keys = (ids_in(values) for values in self.sample.values())
        return set().union(*(ids for ids in keys if len(ids) > 0.9 * len(self.sample.rows)))

    def _source(self, shown: list[str]) -> Path:
        path, found = self.documents, self.found
        if not self.is_source:
            content = {
                "type": "local",
                "path": self._relative(path),
                "encoding": None if self.documents_encoding == "utf-8" else self.documents_encoding,
                "fields": propose_fields(self.sample, set(shown)),
            }
            path = self._write(self.root / "source.yaml", "See docs/sources.md", content)
        if not found.questions and isinstance(source := load_source(path), LocalSource):
            source.fetch_batch([])  # checks every field of every document
            known, common = set(source.all_ids()), shown[:_COMMONEST]
            found.missing_documents = sum(doc not in known for doc in shown)
            missing = [doc for doc in common if doc not in known]
            if len(missing) > _MAY_BE_LOST * len(common):
                found.questions.append(
                    f"{len(missing):,} of the {len(common):,} documents that the log shows most "
                    f"are not in the source, such as {some(missing)}. Is `id` right in {path}?"
                )
        return path

    def _relative(self, path: Path) -> str:
        """As a file in the output names it. What is far away stays there if the output moves."""
        whole = path.parent.resolve() / path.name
        name = Path(os.path.relpath(whole, self.root.resolve())).as_posix()
        return str(whole) if name.startswith(("../../../", "~")) else name

    def _write(self, path: Path, about: str, content: Mapping[str, Any]) -> Path:
        """Unless it exists. Either way, its open lines become questions."""
        if os.path.lexists(path):
            self.found.kept.append(path)
        else:
            with write_text(path) as stream:
                stream.writelines(f"{line}\n" for line in (f"# {about}", *_lines(content)))
            self.found.written.append(path)
        with read_text(path) as stream:
            text = stream.read()
        for line in _OPEN.finditer(text):
            number = text.count("\n", 0, line.start()) + 1
            self.found.questions.append(
                f"{path}, line {number}: {line[1]}: {(line[2] or '').strip()}"
            )
        return path


def _rules(types: Collection[str]) -> Json:
    if any("click" in kind for kind in types):  # beside those, a view may be a mere showing
        acts = [kind for kind in types if re.search(f"{_CLICK}|{_STRONG}", kind)]
        acts = [kind for kind in acts if not re.search("remove|cancel", kind)]
    else:
        acts = [kind for kind in types if not re.search(_NO_CLICK, kind)]
    strong = [kind for kind in acts if re.search(_STRONG, kind)]
    return {
        "click_types": acts or Question(f"Which of these are clicks? {some(types, 30)}"),
        "strong": {"types": strong} if 0 < len(strong) < len(acts) else None,
        "retrieved_depth": "100",
        "sessions": {"exclude": {"bot": "bot"}},
        "interactions": {"exclude": {"click-delay": "late"}},
    }


def _lines(content: Mapping[str, Any], indent: str = "", *, own: bool = True) -> Iterator[str]:
    """YAML with comments. Keys that are not our `own` are the user's names, and get none."""
    for key, value in content.items():
        start, note = f"{indent}{_scalar(key)}:", _NOTES.get(key) if own else None
        if isinstance(value, Question):
            yield f"{start} ???  # {' '.join(value.text.split())}"
        elif isinstance(value, dict):
            yield f"{start}  # {note}" if note else start
            yield from _lines(value, indent + "  ", own=own and key not in ("where", "context"))
        elif value is not None:
            yield f"{start} {_scalar(value)}" + (f"  # {note}" if note else "")


def _scalar(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_scalar, value))}]"
    if re.fullmatch(r"[\w./][\w./-]*", value, re.ASCII) and value.lower() != "null":
        return value
    return str(
        yaml.safe_dump(value, default_style='"', allow_unicode=True, width=sys.maxsize)
    ).strip()

"""Collection files: all that `build` needs, with paths relative to the file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec

from longeval_cli.config.filters import Filter, load_filter
from longeval_cli.config.settings import Settings, SettingsFile, as_tuple
from longeval_cli.indexing.analysis import DEFAULT_FIELDS, Analysis
from longeval_cli.indexing.models import BASELINES, DENSE, HYBRID, default_baselines, model_named
from longeval_cli.labels.models import DEFAULT_MODEL
from longeval_cli.labels.qrels import LabelSettings
from longeval_cli.labels.trainer import (
    DEFAULT_ENGINE,
    ENGINES,
    Curve,
    check_names,
    known_examination,
)
from longeval_cli.logs.reader import PARSERS
from longeval_cli.pipeline.record import Record
from longeval_cli.pipeline.series import Series, load_series, now
from longeval_cli.retrieval.engine_file import EngineFile
from longeval_cli.selection.classifiers.registry import BUILT_IN
from longeval_cli.snapshot.manifest import imprint
from longeval_cli.snapshot.relevance import read_scale
from longeval_cli.snapshot.withheld import HoldOut
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import checked_encoding, fingerprint

_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_Names = str | tuple[str, ...]

# The key for each option that a stage's message may name.
KEYS: dict[str, str] = {
    "--classifier": "classifiers",
    "--dense-model": "dense_model",
    "--discretizer": "labels.discretizer",
    "--drop-missing-documents": "documents.drop_missing",
    "--encoding": "encoding",
    "--engine": "engine",
    "--examination": "examination",
    "--fields": "fields",
    "--gmax": "labels.gmax",
    "--judgment-scale": "judgment_scale",
    "--judgments": "judgments",
    "--keep-all-queries": "labels.keep_all_queries",
    "--language": "language",
    "--min-clicks": "labels.min_clicks",
    "--model-grades": "model_grades",
    "--parser": "parser",
    "--query-label": "query_labels",
    "--rounding": "labels.rounding",
    "--score-column": "labels.score_column",
    "--source": "source",
    "--thresholds": "labels.thresholds",
    "--topic-generator": "topic_generator",
    "--withheld": "withhold_qrels",
    "--withhold-qrels": "withhold_qrels",
}


class DocumentSettings(Settings, frozen=True):
    published_ratio: _Ratio = 0.5
    negative_ratio: _Ratio = 0.5
    all: bool = False
    seed: int = 0
    extend: bool = True
    drop_missing: bool = False
    max_workers: _Positive = 1
    full_text_max_chars: _Positive | None = None


class Tolerance(Settings, frozen=True):
    """The shares of a snapshot's lines and clicks that may be lost before a build stops."""

    rejected_lines: _Share = 0.1
    unmatched_clicks: _Share = 0.2
    changing_click_types: bool = False


class _CollectionFile(Settings, frozen=True, kw_only=True):
    name: str | None = None
    licence: str | None = None
    withhold_qrels: str | None = None
    withhold_snapshots: _Names | None = None
    hold_out: HoldOut | None = None
    logs: _Names
    parser: str = "longeval"
    encoding: str | None = None
    tolerance: Tolerance = Tolerance()
    classifiers: _Names = ()
    source: str
    snapshots: _Names | Series
    model: str = DEFAULT_MODEL
    engine: str = DEFAULT_ENGINE
    examination: str | None = None
    labels: LabelSettings
    documents: DocumentSettings = DocumentSettings()
    query_labels: _Names = ()
    baselines: _Names | None = None
    systems: _Names = ()
    language: str | None = None
    fields: _Names = DEFAULT_FIELDS
    dense_model: str | None = None
    topics: bool | None = None
    topic_generator: str | None = None
    judgments: _Names | dict[str, _Names] = ()
    judgment_scale: str | dict[int, int] | None = None
    model_grades: _Names | dict[str, _Names] = ()


@dataclass(frozen=True)
class Collection:
    """A parser or a classifier is a path, or the name of a built-in one."""

    path: Path
    name: str | None
    log_names: tuple[str, ...]  # as the file writes them
    logs: tuple[Path | str, ...]  # those not rotated away. Text is a URL, for Spark.
    parser: str | Path
    classifiers: tuple[str | Path, ...]
    source: Path
    snapshots: tuple[Filter, ...]  # in the order of time
    model: str
    engine: str
    examination: Path | None
    curve: Curve  # what that file holds
    labels: LabelSettings
    documents: DocumentSettings
    baselines: tuple[str, ...]
    systems: tuple[EngineFile, ...]
    analysis: Analysis  # of the baselines and the `retrieved` pool
    dense_model: str | Path | None
    licence: str | None
    withhold_name: str | None  # `withhold_qrels` as the file writes it
    withheld: frozenset[str]  # the snapshots whose qrels go there
    hold_out: HoldOut | None
    holding_out: frozenset[str]  # the snapshots that leave its queries out
    query_labels: tuple[str, ...]
    topics: bool
    topic_generator: Path | None
    judgments: dict[str, tuple[Path, ...]]  # by snapshot
    judgment_scale: dict[int, int] | None
    model_grades: dict[str, tuple[Path, ...]]
    published: tuple[str, ...]  # the folders of all published versions
    drafts: tuple[Filter, ...]  # the snapshots that are not published
    tolerance: Tolerance
    encoding: str | None  # of the logs
    is_series: bool  # then `drafts` are the periods that are over, until a build has seen the log

    @property
    def withhold_qrels(self) -> Path | None:
        name = self.withhold_name
        return self.path.parent / Path(name).expanduser() if name else None

    @property
    def label_settings(self) -> tuple[object, ...]:
        return self.model, self.engine, self.labels, *self.curve

    def withholds(self, snapshot: str) -> bool:
        return snapshot in self.withheld

    def held_out(self, snapshot: str, queries: Iterable[str]) -> list[str]:
        """Those of the queries that the snapshot must not have."""
        rule = self.hold_out
        return rule.among(queries) if rule and snapshot in self.holding_out else []

    def digests(self, snapshot: str) -> dict[str, str]:
        """Of the settings that shape a draft, by what a message calls them."""
        own = next(each for each in self.snapshots if each.snapshot == snapshot)
        parts = {
            "its filter": replace(own, path=None),
            "the name or the licence": (self.name, self.licence),
            "what is withheld": self.withholds(snapshot),
            "what is held out": snapshot in self.holding_out and self.hold_out,
            "the settings for labels": self.label_settings,
            "the settings for documents": msgspec.structs.replace(self.documents, max_workers=1),
            "`language` or `fields`": own.retrieved_depth and self.analysis,
            "`topics` or `query_labels`": (self.topics, sorted(set(self.query_labels))),
        }
        return {what: fingerprint(part) for what, part in parts.items()}


def load_collection(path: Path, *, building: bool = True) -> Collection:
    """The logs and the source must exist only for `building` a draft."""
    file, record = SettingsFile(path), Record(path)
    if isinstance(labels := file.content.setdefault("labels", {}), dict):
        labels.setdefault("discretizer", "posterior")
    if "license" in file.content and "licence" not in file.content:
        file.content["licence"] = file.content.pop("license")
    try:
        written = file.read(_CollectionFile)
        imprint(written.name, written.licence)
        encoding = written.encoding and checked_encoding(written.encoding)
        scale = read_scale(written.judgment_scale) if written.judgment_scale else None
        dense, named = written.dense_model, written.baselines
        named = default_baselines(dense) if named is None else as_tuple(named)
        baselines = tuple(model_named(name).name for name in named)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None

    def existing(key: str, name: str, built_in: tuple[str, ...] = ()) -> Path:
        found = file.beside(name)
        if not found.exists():
            choices = f" {one_of(name, built_in)}" if built_in and not found.suffix else ""
            raise file.error((key,), f"{found} does not exist.{choices}")
        return found

    def plugin(key: str, name: str, built_in: tuple[str, ...]) -> str | Path:
        return name if name in built_in else existing(key, name, built_in)

    try:
        check_names(written.model, written.engine)
    except InputError as error:
        key = "model" if written.engine in ENGINES else "engine"
        raise file.error((key,), str(error)) from None
    examination = existing("examination", written.examination) if written.examination else None
    try:
        curve = known_examination(examination, written.model, written.engine)
    except InputError as error:
        raise file.error(("examination",), str(error)) from None
    if dense and baselines and not {DENSE, HYBRID}.intersection(baselines):
        raise file.error(("dense_model",), f"is not used. Add {DENSE} to `baselines`.")
    dense_model = file.beside(dense) if dense and file.beside(dense).is_dir() else dense
    systems = tuple(EngineFile(existing("systems", name)) for name in as_tuple(written.systems))
    runs = [name.casefold() for each in systems for name in each.variants]
    if twice := [n for n in runs if runs.count(n) > 1 or n in map(str.casefold, BASELINES)]:
        raise file.error(("systems",), f"another run is called {twice[0]!r}. Rename that variant.")
    log_names = as_tuple(written.logs)
    rotated = {n for n in record.content.logs if "://" not in n and _is_gone(file.beside(n))}
    all_gone = bool(log_names) and rotated.issuperset(log_names)
    if isinstance(series := written.snapshots, Series):
        filters, skipped = load_series(file, series), as_tuple(series.skip)
        _check_snapshots(file, "snapshots", skipped, [each.snapshot for each in filters])
        ordered = tuple(each for each in filters if each.snapshot not in skipped)
        present = 0 if all_gone else now()
        due = tuple(each for each in ordered if (each.end or 0) <= present)
    else:
        filters = [load_filter(existing("snapshots", name)) for name in as_tuple(series)]
        due = ordered = _in_order(file, filters)
    sealed = record.newest
    drafts = tuple(each for each in due if each.snapshot not in sealed)
    names = list(dict.fromkeys([*record.newest, *(each.snapshot for each in ordered)]))

    def needed(key: str, name: str) -> Path:
        return existing(key, name) if building and drafts else file.beside(name)

    def by_snapshot(key: str, given: _Names | dict[str, _Names]) -> dict[str, tuple[Path, ...]]:
        if not isinstance(given, dict):
            return dict.fromkeys(names, tuple(existing(key, n) for n in as_tuple(given)))
        _check_snapshots(file, key, given, names)
        return {name: tuple(existing(key, n) for n in as_tuple(given[name])) for name in given}

    logs = tuple(n if "://" in n else needed("logs", n) for n in log_names if n not in rotated)
    if building and drafts and all_gone:
        raise file.error(("logs",), f"all are gone, and {drafts[0].snapshot} is not published.")
    withheld = _withheld(file, written, names)
    return Collection(
        path,
        written.name,
        log_names,
        logs,
        plugin("parser", written.parser, tuple(PARSERS)),
        tuple(plugin("classifiers", n, tuple(BUILT_IN)) for n in as_tuple(written.classifiers)),
        needed("source", written.source),
        ordered,
        written.model,
        written.engine,
        examination,
        curve,
        written.labels,
        written.documents,
        baselines,
        systems,
        _analysis(file, written),
        dense_model,
        written.licence,
        written.withhold_qrels,
        withheld,
        written.hold_out,
        _holding_out(file, written.hold_out, [each.named() for each in ordered], names, withheld),
        as_tuple(written.query_labels),
        topics=bool(written.topic_generator) if written.topics is None else written.topics,
        topic_generator=(
            needed("topic_generator", written.topic_generator) if written.topic_generator else None
        ),
        judgments=by_snapshot("judgments", written.judgments),
        judgment_scale=scale,
        model_grades=by_snapshot("model_grades", written.model_grades),
        published=tuple(each.folder for each in record.content.publications),
        drafts=drafts,
        tolerance=written.tolerance,
        encoding=encoding,
        is_series=isinstance(series, Series),
    )


def _analysis(file: SettingsFile, written: _CollectionFile) -> Analysis:
    """A collection that names no language has that of its source file."""
    fields = tuple(n.strip() for each in as_tuple(written.fields) for n in each.split(","))
    if not (fields and all(fields)):
        raise file.error(("fields",), "should name fields of the documents, such as title.")
    language, source = written.language, file.beside(written.source)
    if not language and source.suffix.lower() in (".yaml", ".yml") and source.is_file():
        file = SettingsFile(source)
        language = file.content.get("language")
    try:
        return Analysis(str(language or "english").lower(), fields=fields)
    except InputError as error:
        raise file.error(("language",), str(error)) from None


def _is_gone(log: Path) -> bool:
    return not log.is_file() and not any(map(Path.is_file, log.rglob("*")))


def _withheld(file: SettingsFile, written: _CollectionFile, snapshots: list[str]) -> frozenset[str]:
    """A slip here would publish labels, so a key that is present must say what to withhold."""
    if not (file.mentions("withhold_qrels") or file.mentions("withhold_snapshots")):
        return frozenset()
    if (written.withhold_qrels or "").lower() in ("", "true", "false", "yes", "no"):
        raise file.error(("withhold_qrels",), "should name a folder outside the release.")
    names = (
        snapshots if written.withhold_snapshots is None else as_tuple(written.withhold_snapshots)
    )
    if not names:
        advice = "Name snapshots. To withhold none, remove it and `withhold_qrels`."
        raise file.error(("withhold_snapshots",), f"is empty. {advice}")
    _check_snapshots(file, "withhold_snapshots", names, snapshots)
    return frozenset(names)


def _holding_out(
    file: SettingsFile,
    rule: HoldOut | None,
    in_time: list[str],
    snapshots: list[str],
    withheld: frozenset[str],
) -> frozenset[str]:
    """Those before `until` and, while that is withheld, later ones whose qrels are public."""
    if rule is None:
        if file.mentions("hold_out"):
            raise file.error(("hold_out",), "is empty. Give it `share` and `until`, or remove it.")
        return frozenset()
    in_time = [*(name for name in snapshots if name not in in_time), *in_time]
    _check_snapshots(file, "hold_out", [rule.until], in_time)
    place = in_time.index(rule.until)
    later = set(in_time[place:]) - withheld if rule.until in withheld else set()
    return frozenset(later.union(in_time[:place]))


def _check_snapshots(file: SettingsFile, key: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise file.error((key,), f"there is no snapshot {name!r}. {one_of(name, known[:40])}")


def _in_order(file: SettingsFile, filters: list[Filter]) -> tuple[Filter, ...]:
    names = [each.named() for each in filters]
    if not names or len(set(names)) < len(names):
        raise file.error(("snapshots",), "should list filters, each with its own `snapshot` name.")
    if undated := [each for each in filters if each.start is None or each.end is None]:
        raise InputError(f"{undated[0].source} needs both `from` and `to` to be released.")
    filters = sorted(filters, key=lambda each: each.start or 0)
    for earlier, later in pairwise(filters):
        if (earlier.end or 0) > (later.start or 0):
            raise file.error(("snapshots",), f"{earlier.source} and {later.source} overlap.")
    return tuple(filters)

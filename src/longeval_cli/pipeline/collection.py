"""Collection files: all that `build` needs, with paths relative to the file."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from longeval_cli.config.filters import load_filter
from longeval_cli.config.settings import Settings, SettingsFile, as_tuple
from longeval_cli.documents.source_file import written_settings
from longeval_cli.indexing.analysis import DEFAULT_FIELDS, Analysis
from longeval_cli.indexing.models import BASELINES, DENSE, HYBRID, default_baselines, model_named
from longeval_cli.labels.click_models import DEFAULT_MODEL
from longeval_cli.labels.qrels import LabelSettings
from longeval_cli.labels.trainer import DEFAULT_ENGINE, ENGINES, check_names, known_examination
from longeval_cli.logs.parsers import PARSERS
from longeval_cli.pipeline.record import read_record
from longeval_cli.pipeline.series import Series, load_series, now
from longeval_cli.retrieval.engine_file import EngineFile
from longeval_cli.selection.classifiers.registry import BUILT_IN
from longeval_cli.snapshot.manifest import imprint
from longeval_cli.snapshot.relevance import read_scale
from longeval_cli.snapshot.withheld import HoldOut
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import checked_encoding, fingerprint, sha256

T = TypeVar("T")
_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_Names = str | tuple[str, ...]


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
    labels: LabelSettings = LabelSettings()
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


# The key for each option that a stage's message may name. Most keys have their option's name.
KEYS: dict[str, str] = {
    **{f"--{key.replace('_', '-')}": key for key in _CollectionFile.__struct_fields__},
    **{f"--{key.replace('_', '-')}": f"labels.{key}" for key in LabelSettings.__struct_fields__},
    "--classifier": "classifiers",
    "--drop-missing-documents": "documents.drop_missing",
    "--query-label": "query_labels",
    "--withheld": "withhold_qrels",
}


class Collection:
    """The file's keys as `written`, what they name, and the `record` beside the file.

    `snapshots` are in the order of time, and `drafts` are those that are not published. Of a
    series they are the periods that are over, until a build has seen the log.
    """

    def __init__(self, file: SettingsFile, *, building: bool) -> None:
        self.path, self._file, self.record = file.path, file, read_record(file.path)
        self.written = written = file.read(_CollectionFile)
        self.documents, self.query_labels = written.documents, as_tuple(written.query_labels)
        self.topics = bool(written.topic_generator) if written.topics is None else written.topics
        self._checked("name", imprint, written.name, written.licence)
        self._checked("encoding", checked_encoding, written.encoding or "utf-8")
        logs = as_tuple(written.logs)
        kept = [n for n in logs if "://" in n or n not in self.record.logs or self._has_files(n)]
        all_gone = bool(logs) and not kept
        self._read_snapshots(0 if all_gone else now())
        if (needed := building and bool(self.drafts)) and all_gone:
            raise self._error(
                "logs", f"all are gone, and {self.drafts[0].snapshot} is not published."
            )
        # Those not rotated away. Text is a URL, for Spark.
        self.logs = [n if "://" in n else self._path("logs", n, needed=needed) for n in kept]
        self.source = self._path("source", written.source, needed=needed)
        own = written.topic_generator
        self.topic_generator = self._path("topic_generator", own, needed=needed) if own else None
        self.parser = self._plugin("parser", written.parser, PARSERS)
        classifiers = as_tuple(written.classifiers)
        self.classifiers = [self._plugin("classifiers", name, BUILT_IN) for name in classifiers]
        self._read_labels(written)
        self._read_systems(written)
        self._read_secrets(written)

    def held_out(self, snapshot: str, queries: Iterable[str]) -> list[str]:
        """Those of the queries that the snapshot must not have."""
        rule = self.written.hold_out
        return rule.among(queries) if rule and snapshot in self._holding_out else []

    def digests(self, snapshot: str) -> dict[str, str]:
        """Of the settings that shape a draft, by what a message calls them."""
        own = next(each for each in self.snapshots if each.snapshot == snapshot)
        parts = {
            "its filter": replace(own, path=None),
            "the name or the licence": (self.written.name, self.written.licence),
            "what is withheld": snapshot in self.withheld,
            "what is held out": snapshot in self._holding_out and self.written.hold_out,
            "the settings for labels": self.label_settings,
            "the settings for documents": msgspec.structs.replace(self.documents, max_workers=1),
            "`topics` or `query_labels`": (self.topics, sorted(set(self.query_labels))),
        }
        if self.written.language or self.source.is_file():  # else the language is not known
            pooled = own.retrieved_depth and self.analysis  # the fields matter only to that pool
            parts["`language` or `fields`"] = self.analysis.language, pooled
        return {what: fingerprint(part) for what, part in (parts | self._named_files).items()}

    @cached_property
    def parser_recipe(self) -> str:
        code = sha256(self.parser) if isinstance(self.parser, Path) else self.parser
        return f"{code} {self.written.encoding or ''}".strip()

    @cached_property
    def _named_files(self) -> dict[str, object]:
        """Review sheets are not among them: what they remove is compared query by query."""
        plugins = (each for each in map(Path, self.classifiers) if each.suffix.lower() == ".py")
        found: dict[str, object] = {
            "the parser": self.parser_recipe,
            "a classifier's code": sorted(map(sha256, plugins)),
        }
        if self.source.is_file():  # `publish` does without it
            found["the source's settings"] = written_settings(self.source)
        return found

    def _read_snapshots(self, present: int) -> None:
        given = self.written.snapshots
        self.is_series = isinstance(given, Series)
        if isinstance(given, Series):
            filters = load_series(self._file, given, self._path("snapshots", given.filter))
            self._known("snapshots", skipped := as_tuple(given.skip), [f.snapshot for f in filters])
            self.snapshots = [each for each in filters if each.snapshot not in skipped]
            due = [each for each in self.snapshots if (each.end or 0) <= present]
        else:
            filters = [load_filter(self._path("snapshots", name)) for name in as_tuple(given)]
            due = self.snapshots = sorted(filters, key=lambda each: each.start or 0)
            if not due or len({each.named() for each in due}) < len(due):
                problem = "should list filters, each with its own `snapshot` name."
                raise self._error("snapshots", problem)
        sealed, listed = self.record.newest, [each.snapshot for each in self.snapshots]
        self.drafts = [each for each in due if each.snapshot not in sealed]
        self.names = [*(name for name in sealed if name not in listed), *listed]

    def _read_labels(self, written: _CollectionFile) -> None:
        model, sheet = (written.model, written.engine), written.examination
        self._checked("model" if written.engine in ENGINES else "engine", check_names, *model)
        self.examination = self._path("examination", sheet) if sheet else None
        self.curve = self._checked("examination", known_examination, self.examination, *model)
        self.label_settings = (*model, written.labels, *self.curve)
        scale = written.judgment_scale
        self.judgment_scale = self._checked("judgment_scale", read_scale, scale) if scale else None
        self.judgments = self._by_snapshot("judgments", written.judgments)
        self.model_grades = self._by_snapshot("model_grades", written.model_grades)

    def _read_systems(self, written: _CollectionFile) -> None:
        file, dense = self._file, written.dense_model
        named = as_tuple(default_baselines(dense) if (own := written.baselines) is None else own)
        self.baselines = tuple(self._checked("baselines", model_named, n).name for n in named)
        if dense and named and not {DENSE, HYBRID}.intersection(self.baselines):
            raise self._error("dense_model", f"is not used. Add {DENSE} to `baselines`.")
        self.dense_model = file.beside(dense) if dense and file.beside(dense).is_dir() else dense
        self.systems = [EngineFile(self._path("systems", n)) for n in as_tuple(written.systems)]
        runs = [name.casefold() for each in self.systems for name in each.variants]
        if twice := [n for n in runs if runs.count(n) > 1 or n in map(str.casefold, BASELINES)]:
            raise self._error("systems", f"two runs are called {twice[0]!r}. Rename that variant.")
        fields = tuple(n.strip() for each in as_tuple(written.fields) for n in each.split(","))
        if not (fields and all(fields)):
            raise self._error("fields", "should name fields of the documents, such as title.")
        language, source = written.language, self.source
        if not language and source.suffix.lower() in (".yaml", ".yml") and source.is_file():
            language = (file := SettingsFile(source)).content.get("language")
        try:
            self.analysis = Analysis(str(language or "english").lower(), fields=fields)
        except InputError as error:
            raise file.error(("language",), str(error)) from None

    def _read_secrets(self, written: _CollectionFile) -> None:
        """A slip here would publish labels, so a key that is present must say what to keep back."""
        file, names, folder = self._file, self.names, written.withhold_qrels or ""
        self.withhold_qrels = file.beside(folder) if folder else None
        self.withheld: dict[str, Path] = {}  # by snapshot, the folder for its qrels
        self._holding_out = set[str]()
        if file.mentions("withhold_qrels") or file.mentions("withhold_snapshots"):
            if folder.lower() in ("", "true", "false", "yes", "no"):
                raise self._error("withhold_qrels", "should name a folder outside the release.")
            chosen = names if (own := written.withhold_snapshots) is None else as_tuple(own)
            self._known("withhold_snapshots", chosen, names)
            self.withheld = dict.fromkeys(chosen, file.beside(folder))
            if not chosen:
                advice = "Name snapshots. To withhold none, remove it and `withhold_qrels`."
                raise self._error("withhold_snapshots", f"is empty. {advice}")
        if rule := written.hold_out:
            self._known("hold_out", [rule.until], names)
            # Those before `until` and, while that is withheld, later ones whose qrels are public.
            public = names - self.withheld.keys() if rule.until in self.withheld else set()
            self._holding_out = public.union(names[: names.index(rule.until)])
        elif file.mentions("hold_out"):
            raise self._error("hold_out", "is empty. Give it `share` and `until`, or remove it.")

    def _error(self, key: str, problem: str) -> InputError:
        return self._file.error((key,), problem)

    def _checked(self, key: str, check: Callable[..., T], *arguments: object) -> T:
        try:
            return check(*arguments)
        except InputError as error:
            raise self._error(key, str(error)) from None

    def _has_files(self, name: str) -> bool:
        path = self._file.beside(name)
        return path.is_file() or any(map(Path.is_file, path.rglob("*")))

    def _path(self, key: str, name: str, advice: str = "", *, needed: bool = True) -> Path:
        if not (path := self._file.beside(name)).exists() and needed:
            raise self._error(key, f"{path} does not exist.{advice}")
        return path

    def _plugin(self, key: str, name: str, built_in: Iterable[str]) -> str | Path:
        advice = "" if Path(name).suffix else f" {one_of(name, built_in)}"
        return name if name in built_in else self._path(key, name, advice)

    def _by_snapshot(self, key: str, given: _Names | dict[str, _Names]) -> dict[str, list[Path]]:
        lists = given if isinstance(given, dict) else dict.fromkeys(self.names, given)
        self._known(key, lists, self.names)
        return {name: [self._path(key, n) for n in as_tuple(lists[name])] for name in lists}

    def _known(self, key: str, names: Iterable[str], known: list[str]) -> None:
        for name in sorted(set(names).difference(known)):
            raise self._error(key, f"there is no snapshot {name!r}. {one_of(name, known[:40])}")


def load_collection(path: Path, *, building: bool = True) -> Collection:
    """The logs and the source must exist only for `building` a draft."""
    file = SettingsFile(path)
    if "license" in file.content and "licence" not in file.content:
        file.content["licence"] = file.content.pop("license")
    return Collection(file, building=building)

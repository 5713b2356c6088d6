"""Collection files: all that `build` needs, with paths relative to the file."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec

from longeval_cli.classify.registry import BUILT_IN
from longeval_cli.config.filters import Filter, load_filter
from longeval_cli.config.reading import Settings, SettingsFile, as_tuple
from longeval_cli.errors import InputError, one_of
from longeval_cli.indexing.models import MODELS, model_named
from longeval_cli.ingest.registry import PARSERS
from longeval_cli.labels.models import DEFAULT_MODEL
from longeval_cli.labels.qrels import LabelSettings
from longeval_cli.labels.training import DEFAULT_ENGINE, ENGINES, check_names
from longeval_cli.snapshot.manifest import imprint

_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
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


class _CollectionFile(Settings, frozen=True, kw_only=True):
    name: str | None = None
    licence: str | None = None
    withhold_qrels: str | None = None
    withhold_snapshots: _Names | None = None
    logs: _Names
    parser: str = "longeval"
    classifiers: _Names = ()
    source: str
    snapshots: _Names
    model: str = DEFAULT_MODEL
    engine: str = DEFAULT_ENGINE
    labels: LabelSettings
    documents: DocumentSettings = DocumentSettings()
    query_labels: _Names = ()
    baselines: _Names = tuple(MODELS)
    topics: bool | None = None
    topic_generator: str | None = None


@dataclass(frozen=True)
class Collection:
    """A parser or a classifier is a path, or the name of a built-in one."""

    name: str | None
    logs: tuple[Path | str, ...]  # text is a URL, for Spark
    parser: str | Path
    classifiers: tuple[str | Path, ...]
    source: Path
    snapshots: tuple[Filter, ...]  # in the order of time
    model: str
    engine: str
    labels: LabelSettings
    documents: DocumentSettings
    baselines: tuple[str, ...]
    licence: str | None
    withheld: dict[str, Path]  # by snapshot, its `withhold_qrels`
    query_labels: tuple[str, ...]
    topics: bool
    topic_generator: Path | None


def load_collection(path: Path) -> Collection:
    file = SettingsFile(path)
    if isinstance(labels := file.content.setdefault("labels", {}), dict):
        labels.setdefault("discretizer", "posterior")
    if "license" in file.content and "licence" not in file.content:
        file.content["licence"] = file.content.pop("license")
    try:
        written = file.read(_CollectionFile)
        imprint(written.name, written.licence)
        baselines = tuple(model_named(name).name for name in as_tuple(written.baselines))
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
    filters = [load_filter(existing("snapshots", name)) for name in as_tuple(written.snapshots)]
    return Collection(
        written.name,
        tuple(name if "://" in name else existing("logs", name) for name in as_tuple(written.logs)),
        plugin("parser", written.parser, tuple(PARSERS)),
        tuple(plugin("classifiers", n, tuple(BUILT_IN)) for n in as_tuple(written.classifiers)),
        existing("source", written.source),
        _in_order(file, filters),
        written.model,
        written.engine,
        written.labels,
        written.documents,
        baselines,
        written.licence,
        _withheld(file, written, path.parent, [each.named() for each in filters]),
        as_tuple(written.query_labels),
        topics=bool(written.topic_generator) if written.topics is None else written.topics,
        topic_generator=(
            existing("topic_generator", written.topic_generator)
            if written.topic_generator
            else None
        ),
    )


def _withheld(
    file: SettingsFile, written: _CollectionFile, home: Path, snapshots: list[str]
) -> dict[str, Path]:
    """A slip here would publish labels, so a key that is present must say what to withhold."""
    if not (file.mentions("withhold_qrels") or file.mentions("withhold_snapshots")):
        return {}
    folder = written.withhold_qrels or ""
    if folder.lower() in ("", "true", "false", "yes", "no"):
        raise file.error(("withhold_qrels",), "should name a folder outside the release.")
    names = (
        snapshots if written.withhold_snapshots is None else as_tuple(written.withhold_snapshots)
    )
    if not names:
        raise file.error(("withhold_snapshots",), "is empty. Name snapshots, or remove it.")
    for name in names:
        if name not in snapshots:
            problem = f"there is no snapshot {name!r}. {one_of(name, snapshots)}"
            raise file.error(("withhold_snapshots",), problem)
    return dict.fromkeys(names, home / Path(folder).expanduser())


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

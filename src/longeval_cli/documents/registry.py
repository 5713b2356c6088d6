"""Finding the source that `--source` names."""

import ast
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from longeval_cli.config.services import (
    Account,
    Service,
    connect,
    index_path,
    log_in,
    refuse_written_secrets,
    secret,
)
from longeval_cli.config.settings import Settings, SettingsFile, as_tuple
from longeval_cli.documents.source import BaseDocumentSource, Fields
from longeval_cli.documents.sources import core
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.sources.opensearch import OpenSearchSource
from longeval_cli.documents.sources.remote import IndexSource
from longeval_cli.documents.sources.solr import SolrSource
from longeval_cli.logs.logfiles import find_files
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, one_of, shorten
from longeval_cli.support.files import checked_encoding

AnySource = BaseDocumentSource | Path | str

_DATA = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


class _Local(Settings, frozen=True, kw_only=True):
    type: str
    path: str | tuple[str, ...]
    fields: Fields | None = None
    quotes: bool = True
    encoding: str = "utf-8"
    language: str = "english"


class _Index(Account, frozen=True, kw_only=True):
    type: str
    index: str
    fields: Fields
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 200


class _Core(Service, frozen=True, kw_only=True):
    type: str
    url: str = core.URL
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=core.PAGE)] = core.PAGE
    api_key_env: str = "CORE_API_KEY"


def _from_yaml(path: Path) -> BaseDocumentSource:
    file = SettingsFile(path)
    refuse_written_secrets(file)
    kind = str(file.content.get("type", "")).lower()
    if kind not in _TYPES:
        raise file.error(("type",), f"should name the kind of source. {one_of(kind, _TYPES)}")
    return _TYPES[kind](file)


def _local(file: SettingsFile) -> LocalSource:
    settings = file.read(_Local)
    fields = settings.fields
    if fields and fields != Fields(details=fields.details):  # details alone add to the usual names
        _require_text(file, fields)
        fields = msgspec.structs.replace(fields, id=fields.id or "id")
    try:
        paths = find_files(file.beside(name) for name in as_tuple(settings.path))
    except InputError as error:
        raise file.error(("path",), str(error)) from None
    if not paths:
        raise file.error(("path",), "should name a file or a folder.")
    try:
        encoding = checked_encoding(settings.encoding.lower())
    except InputError as error:
        raise file.error(("encoding",), str(error)) from None
    try:
        return LocalSource(
            paths,
            fields,
            quotes=settings.quotes,
            encoding=encoding,
            language=settings.language.lower(),
        )
    except InputError as error:
        raise file.error(("language",), str(error)) from None


def _index(kind: type[IndexSource], file: SettingsFile) -> IndexSource:
    settings = file.read(_Index)
    _require_text(file, fields := settings.fields)
    if fields.id == "_id":
        fields = msgspec.structs.replace(fields, id=None)
    path = index_path(file, settings.index)
    return kind(log_in(file, settings), path, fields, settings.batch_size)


def _core(file: SettingsFile) -> core.CoreSource:
    settings = file.read(_Core)
    key = secret(file, "api_key_env", settings.api_key_env)
    return core.CoreSource(connect(file, settings, f"Bearer {key}", [key]), settings.batch_size)


_TYPES: dict[str, Callable[[SettingsFile], BaseDocumentSource]] = {
    "local": _local,
    "opensearch": partial(_index, OpenSearchSource),
    "elasticsearch": partial(_index, OpenSearchSource),
    "solr": partial(_index, SolrSource),
    "core": _core,
}


def _require_text(file: SettingsFile, fields: Fields) -> None:
    if not fields.texts:
        raise file.error(("fields",), "should name a `title`, an `abstract` or a `full_text`.")


def _from_python(path: Path) -> BaseDocumentSource:
    source = plugins.load(path, "source")
    if not isinstance(source, BaseDocumentSource):
        raise PluginError(
            f"{path}: `source` should be an instance of a BaseDocumentSource subclass, "
            "as in `source = MySource()`. See docs/sources.md."
        )
    for name in ("batch_size", "attempts"):
        if not isinstance(value := getattr(source, name), int) or value < 1:
            raise PluginError(f"{path}: `{name}` should be 1 or more, not {shorten(value)}.")
    code = ast.unparse(ast.parse(path.read_bytes()))  # without comments and layout
    vars(source)["_recipe"] = [source._recipe, code]  # the class may be frozen
    return source


def load_source(path: AnySource) -> BaseDocumentSource:
    """The source that a YAML file describes, a Python file defines, or a file of documents is."""
    if isinstance(path, BaseDocumentSource):
        return path
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    name = path.name.lower()
    if name.endswith(".py"):
        return _from_python(path)
    if name.endswith((".yaml", ".yml")):
        return _from_yaml(path)
    if name.removesuffix(".gz").removesuffix(".zst").endswith(_DATA):
        return LocalSource([path])
    raise InputError(
        f"{path} is no document source. Its name should end in .yaml, .py, {', '.join(_DATA)}."
    )

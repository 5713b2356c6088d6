"""Finding the source that `--source` names."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, structs

from longeval_cli.config import services
from longeval_cli.config.settings import SettingsFile, as_tuple
from longeval_cli.documents.source import BaseDocumentSource, Fields
from longeval_cli.documents.sources import core
from longeval_cli.documents.sources.local import LocalSettings, LocalSource
from longeval_cli.documents.sources.opensearch import OpenSearchSource
from longeval_cli.documents.sources.solr import SolrSource
from longeval_cli.logs.logfiles import find_files
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, one_of, shorten
from longeval_cli.support.files import checked_encoding

AnySource = BaseDocumentSource | Path | str

_DATA = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_TYPES = ("local", "opensearch", "elasticsearch", "solr", "core")
_NO_TEXT = "should name a `title`, an `abstract` or a `full_text`."


class _Index(services.Account, frozen=True, kw_only=True):
    type: str
    index: str
    fields: Fields
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] = 200


class _Core(services.Service, frozen=True, kw_only=True):
    type: str
    url: str = core.URL
    batch_size: Annotated[int, Meta(ge=1, le=core.PAGE)] = core.PAGE
    api_key_env: str = "CORE_API_KEY"


def load_source(path: AnySource) -> BaseDocumentSource:
    """The source that a YAML file describes, a Python file defines, or a file of documents is."""
    if isinstance(path, BaseDocumentSource):
        return path
    if not (path := Path(path)).is_file():
        raise InputError(f"{path}: no such file.")
    name = path.name.lower()
    if name.endswith(".py"):
        return _from_python(path)
    if name.endswith((".yaml", ".yml")):
        return _from_yaml(SettingsFile(path))
    if name.removesuffix(".gz").removesuffix(".zst").endswith(_DATA):
        return LocalSource([path], LocalSettings(path=path.name))
    raise InputError(
        f"{path} is no document source. Its name should end in .yaml, .py, {', '.join(_DATA)}."
    )


def _from_yaml(file: SettingsFile) -> BaseDocumentSource:
    services.refuse_written_secrets(file)
    if (kind := str(file.content.get("type", "")).lower()) not in _TYPES:
        raise file.error(("type",), f"should name the kind of source. {one_of(kind, _TYPES)}")
    if kind == "local":
        return _local(file, file.read(LocalSettings))
    if kind == "core":
        api = file.read(_Core)
        key = services.secret(file, "api_key_env", api.api_key_env)
        return core.CoreSource(services.connect(file, api, f"Bearer {key}", [key]), api.batch_size)
    settings = file.read(_Index)
    if not settings.fields.texts:
        raise file.error(("fields",), _NO_TEXT)
    path = services.index_path(file, settings.index)
    engine = SolrSource if kind == "solr" else OpenSearchSource
    return engine(services.log_in(file, settings), path, settings.fields, settings.batch_size)


def _local(file: SettingsFile, settings: LocalSettings) -> LocalSource:
    @contextmanager
    def checking(key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise file.error((key,), str(error)) from None

    if (fields := settings.fields).texts:
        settings = structs.replace(settings, fields=structs.replace(fields, id=fields.id or "id"))
    elif fields.id or fields.published_at:
        raise file.error(("fields",), _NO_TEXT)
    with checking("path"):
        if not (paths := find_files(map(file.beside, as_tuple(settings.path)))):
            raise InputError("should name a file or a folder.")
    with checking("encoding"):
        checked_encoding(settings.encoding)
    with checking("language"):
        return LocalSource(paths, settings)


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
    vars(source)["_recipe"] = [source._recipe, written_settings(path)]  # the class may be frozen
    return source


def written_settings(path: Path) -> object:
    """What in the file decides what is released. Unlike a `recipe`, it needs no secret or data."""
    if (suffix := path.suffix.lower()) == ".py":
        with suppress(SyntaxError, ValueError):  # loading it says what is wrong
            return ast.unparse(ast.parse(path.read_bytes()))  # without comments and layout
    content = SettingsFile(path).content if suffix in (".yaml", ".yml") else {}
    return [content.get(key) for key in ("type", "url", "index", "fields", "quotes", "encoding")]

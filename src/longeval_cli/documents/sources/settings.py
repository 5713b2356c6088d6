"""Source files: YAML that says where the documents are. Secrets are never in it."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec

from longeval_cli.config.reading import Settings, SettingsFile, as_tuple
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.documents.sources import core
from longeval_cli.documents.sources.fields import Fields
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.sources.opensearch import OpenSearchSource
from longeval_cli.errors import InputError, one_of
from longeval_cli.http import HttpClient, check_url, read_secret
from longeval_cli.ingest.logfiles import find_files

_SECRET_KEY = re.compile(r"(?i)(pass(word|wd)?|key|token|secret|auth(orization)?|headers)$")


class _Local(Settings, frozen=True, kw_only=True):
    type: str
    path: str | tuple[str, ...]
    fields: Fields | None = None
    quotes: bool = True
    language: str = "english"


class _Remote(Settings, frozen=True, kw_only=True):
    type: str
    url: str
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 60
    attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    retry_seconds: Annotated[float, msgspec.Meta(ge=0, le=60)] = 2
    ca_file: str | None = None


class _OpenSearch(_Remote, frozen=True, kw_only=True):
    index: str
    fields: Fields
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 200
    username: str | None = None
    password_env: str | None = None
    api_key_env: str | None = None
    token_env: str | None = None


class _Core(_Remote, frozen=True, kw_only=True):
    url: str = core.URL
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=core.PAGE)] = core.PAGE
    api_key_env: str = "CORE_API_KEY"


def load_source_file(path: Path) -> BaseDocumentSource:
    file = SettingsFile(path)
    for key in filter(_SECRET_KEY.search, file.content):
        raise file.error(
            (key,),
            "a secret must not be written in this file. Put it in an environment variable, "
            "and name that as `password_env`, `api_key_env` or `token_env`.",
        )
    kind = str(file.content.get("type", "")).lower()
    if kind not in _TYPES:
        raise file.error(("type",), f"should name the kind of source. {one_of(kind, _TYPES)}")
    return _TYPES[kind](file)


def _local(file: SettingsFile) -> LocalSource:
    settings = file.read(_Local)
    if fields := settings.fields:
        _require_text(file, fields)
        fields = msgspec.structs.replace(fields, id=fields.id or "id")
    try:
        paths = find_files(_beside(file, name) for name in as_tuple(settings.path))
    except InputError as error:
        raise file.error(("path",), str(error)) from None
    if not paths:
        raise file.error(("path",), "should name a file or a folder.")
    try:
        return LocalSource(
            paths, fields, quotes=settings.quotes, language=settings.language.lower()
        )
    except InputError as error:
        raise file.error(("language",), str(error)) from None


def _opensearch(file: SettingsFile) -> OpenSearchSource:
    settings = file.read(_OpenSearch)
    _require_text(file, settings.fields)
    if settings.fields.id not in (None, "_id"):
        raise file.error(("fields", "id"), "documents are looked up by `_id` only. Remove this.")
    if not re.fullmatch(r"\.?[^.*,/\s][^*,/\s]*", settings.index):
        raise file.error(("index",), "should name one index, or an alias of one.")
    if bool(settings.username) != bool(settings.password_env):
        raise file.error(("username",), "`username` and `password_env` go together.")
    schemes = {"password_env": "Basic", "api_key_env": "ApiKey", "token_env": "Bearer"}
    given = [key for key in schemes if getattr(settings, key)]
    if len(given) > 1:
        raise file.error((given[1],), f"cannot be used together with `{given[0]}`.")
    authorization, secrets = None, []
    for key in given:
        secrets.append(credential := _secret(file, key, getattr(settings, key)))
        if settings.username:
            credential = base64.b64encode(f"{settings.username}:{credential}".encode()).decode()
        authorization = f"{schemes[key]} {credential}"
    client = _client(file, settings, authorization, secrets)
    fields = msgspec.structs.replace(settings.fields, id=None)
    return OpenSearchSource(client, settings.index, fields, settings.batch_size)


def _core(file: SettingsFile) -> core.CoreSource:
    settings = file.read(_Core)
    key = _secret(file, "api_key_env", settings.api_key_env)
    return core.CoreSource(_client(file, settings, f"Bearer {key}", [key]), settings.batch_size)


_TYPES: dict[str, Callable[[SettingsFile], BaseDocumentSource]] = {
    "local": _local,
    "opensearch": _opensearch,
    "elasticsearch": _opensearch,
    "core": _core,
}


def _require_text(file: SettingsFile, fields: Fields) -> None:
    if not fields.texts:
        raise file.error(("fields",), "should name a `title`, an `abstract` or a `full_text`.")


def _beside(file: SettingsFile, name: str) -> Path:
    return file.path.parent / Path(name).expanduser()


def _secret(file: SettingsFile, key: str, variable: str) -> str:
    try:
        return read_secret(variable)
    except ValueError as error:
        default = "" if key in file.content else f" By default it is {variable}."
        raise file.error((key,), f"{error}.{default}") from None


def _client(
    file: SettingsFile, settings: _Remote, authorization: str | None, secrets: list[str]
) -> HttpClient:
    try:
        url = check_url(settings.url)
    except ValueError as error:
        raise file.error(("url",), f"{error}.") from None
    try:
        return HttpClient(
            url,
            authorization=authorization,
            secrets=secrets,
            timeout=settings.timeout,
            attempts=settings.attempts,
            retry_seconds=settings.retry_seconds,
            ca_file=_beside(file, settings.ca_file) if settings.ca_file else None,
        )
    except OSError as error:
        raise file.error(("ca_file",), f"should be a PEM file of certificates: {error}") from None

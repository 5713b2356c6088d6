"""The settings of an HTTP service in a YAML file. Secrets are never in the file."""

import base64
import re
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import quote

import msgspec

from longeval_cli.config.settings import Settings, SettingsFile
from longeval_cli.support.http import HttpClient, check_url, read_secret

Timeout = Annotated[float, msgspec.Meta(gt=0, le=3600)]
Rate = Annotated[float, msgspec.Meta(ge=0.001)]

_SECRET_KEY = re.compile(r"(?i)(pass(word|wd)?|key|token|secret|auth(orization)?|headers)$")


class Service(Settings, frozen=True, kw_only=True):
    url: str
    timeout: Timeout = 60
    attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    retry_seconds: Annotated[float, msgspec.Meta(ge=0, le=60)] = 2
    requests_per_second: Rate | None = None
    ca_file: str | None = None


class Account(Service, frozen=True, kw_only=True):
    """A search service, which may want one of three kinds of secret."""

    username: str | None = None
    password_env: str | None = None
    api_key_env: str | None = None
    api_key_header: Annotated[str, msgspec.Meta(pattern="^[A-Za-z0-9_-]+$")] | None = None
    token_env: str | None = None


def refuse_written_secrets(
    file: SettingsFile, instead: str = "`password_env`, `api_key_env` or `token_env`"
) -> None:
    for key in filter(_SECRET_KEY.search, file.content):
        raise file.error(
            (key,),
            "a secret must not be written in this file. Put it in an environment variable, "
            f"and name that as {instead}.",
        )


def secret(file: SettingsFile, key: str, variable: str) -> str:
    try:
        return read_secret(variable)
    except ValueError as error:
        default = "" if key in file.content else f" By default it is {variable}."
        raise file.error((key,), f"{error}.{default}") from None


def log_in(file: SettingsFile, account: Account) -> HttpClient:
    if bool(account.username) != bool(account.password_env):
        raise file.error(("username",), "`username` and `password_env` go together.")
    if account.api_key_header and not account.api_key_env:
        raise file.error(("api_key_header",), "needs `api_key_env`.")
    schemes = {"password_env": "Basic", "api_key_env": "ApiKey", "token_env": "Bearer"}
    given = [key for key in schemes if getattr(account, key)]
    if len(given) > 1:
        raise file.error((given[1],), f"cannot be used together with `{given[0]}`.")
    if not given:
        return connect(file, account, None)
    credential = plain = secret(file, given[0], getattr(account, given[0]))
    if account.api_key_header:
        return connect(file, account, plain, [plain], account.api_key_header)
    if account.username:
        credential = base64.b64encode(f"{account.username}:{plain}".encode()).decode()
    return connect(file, account, f"{schemes[given[0]]} {credential}", [plain])


def index_path(file: SettingsFile, index: str) -> str:
    if not re.fullmatch(r"\.?[^.*,/\s][^*,/\s]*", index):
        raise file.error(("index",), "should name one index, alias, core or collection.")
    return f"/{quote(index, safe='')}"


def connect(
    file: SettingsFile,
    service: Service,
    authorization: str | None,
    secrets: Sequence[str] = (),
    header: str = "Authorization",
) -> HttpClient:
    try:
        url = check_url(service.url)
    except ValueError as error:
        raise file.error(("url",), f"{error}.") from None
    try:
        return HttpClient(
            url,
            authorization=authorization,
            header=header,
            secrets=secrets,
            rate=service.requests_per_second,
            timeout=service.timeout,
            attempts=service.attempts,
            retry_seconds=service.retry_seconds,
            ca_file=file.beside(service.ca_file) if service.ca_file else None,
        )
    except OSError as error:
        raise file.error(("ca_file",), f"should be a PEM file of certificates: {error}") from None

"""The settings of an HTTP service in a YAML file. Secrets are never in the file."""

import re
from collections.abc import Sequence
from typing import Annotated

import msgspec

from longeval_cli.config.reading import Settings, SettingsFile
from longeval_cli.support.http import HttpClient, check_url, read_secret

Timeout = Annotated[float, msgspec.Meta(gt=0, le=3600)]

_SECRET_KEY = re.compile(r"(?i)(pass(word|wd)?|key|token|secret|auth(orization)?|headers)$")


class Service(Settings, frozen=True, kw_only=True):
    url: str
    timeout: Timeout = 60
    attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    retry_seconds: Annotated[float, msgspec.Meta(ge=0, le=60)] = 2
    ca_file: str | None = None


def refuse_written_secrets(file: SettingsFile, instead: str) -> None:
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


def connect(
    file: SettingsFile, service: Service, authorization: str | None, secrets: Sequence[str] = ()
) -> HttpClient:
    try:
        url = check_url(service.url)
    except ValueError as error:
        raise file.error(("url",), f"{error}.") from None
    try:
        return HttpClient(
            url,
            authorization=authorization,
            secrets=secrets,
            timeout=service.timeout,
            attempts=service.attempts,
            retry_seconds=service.retry_seconds,
            ca_file=file.beside(service.ca_file) if service.ca_file else None,
        )
    except OSError as error:
        raise file.error(("ca_file",), f"should be a PEM file of certificates: {error}") from None

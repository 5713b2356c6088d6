"""Engine files: how to ask a running search engine for a query, and how to read its answer."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from longeval_cli.config.services import Account, Rate, index_path, log_in, refuse_written_secrets
from longeval_cli.config.settings import Keys, Settings, SettingsFile, as_tuple
from longeval_cli.indexing.search import DEPTH
from longeval_cli.support.errors import one_of
from longeval_cli.support.files import Json
from longeval_cli.support.http import BadReplyError, HttpClient, lucene_text, require_whole
from longeval_cli.support.ids import document_id
from longeval_cli.support.tabular import ABSENT, picker

NO_ID = "no-id-"
_HITS = {"opensearch": "hits.hits", "elasticsearch": "hits.hits", "solr": "response.docs"}
_TYPES = (*_HITS, "json")
_FAILED = ("error", "errors", "partial")
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LOCAL_PARAMETER = re.compile(r"\{![^{}]*\{\{\s*query\s*\}\}")
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "raw_query": str,
    "lucene_query": lucene_text,
    "dismax_query": lambda query: lucene_text(query.replace('"', " ")),  # it cannot escape a quote
    "pattern_query": partial(re.compile(r"[^\w\s]", re.ASCII).sub, r"\\\g<0>"),
}


class _Variant(Settings, frozen=True, kw_only=True):
    url: str | None = None
    index: str | None = None
    path: str | None = None
    request: dict[str, Any] | None = None
    params: dict[str, str | tuple[str, ...]] = {}
    values: dict[str, Any] = {}


class _EngineSettings(Account, frozen=True, kw_only=True):
    type: str
    index: str | None = None
    path: str | None = None
    request: dict[str, Any] | None = None
    params: dict[str, str | tuple[str, ...]] = {}
    values: dict[str, Any] = {}
    variants: dict[str, _Variant] = {}
    hits: str | None = None
    id: str | None = None
    failed_if: str | tuple[str, ...] = ()
    depth: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = DEPTH
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    requests_per_second: Rate = 50


@dataclass(frozen=True)
class Template:
    """A request in which only the depth and the query's spellings are still to be filled in."""

    url: str
    path: str
    params: Json
    body: Json | None

    def send(self, client: HttpClient, query: str, depth: int, read: Callable[[Any], str]) -> str:
        values = {name: spell(query) for name, spell in _SPELLINGS.items()} | {"depth": depth}
        # Dots too, as `..` would lead to another path.
        in_path = {key: quote(str(v), safe="").replace(".", "%2E") for key, v in values.items()}
        path, method = _filled(self.path, in_path), "GET" if self.body is None else "POST"
        params, body = _filled([self.params, self.body], values)
        return client.request(method, path, read, params=params, json=body)


class EngineFile:
    """An engine file, checked. Its secret is not needed until it `connects`."""

    def __init__(self, path: str | Path) -> None:
        file = self._file = SettingsFile(Path(path))
        refuse_written_secrets(file)
        self.kind = str(file.content.get("type", "")).lower()
        if self.kind not in _TYPES:
            raise file.error(("type",), f"should name the engine. {one_of(self.kind, _TYPES)}")
        names = [*file.keys_under("variants")] or [file.path.stem]  # one may have no keys
        settings = self.settings = file.read(_EngineSettings)
        folded = [name.casefold() for name in names]
        for name in names:
            if folded.count(name.casefold()) > 1 or not re.fullmatch(r"\w[\w.+-]{0,99}", name):
                advice = "a run needs a name of its own, of letters, digits and `_.+-`."
                raise file.error(("variants", name), advice)
        self.variants = {name: self._template(name) for name in names}
        id_path = settings.id or "id"
        if self.kind not in ("solr", "json"):
            id_path = "_id" if settings.id in (None, "_id") else f"_source.{settings.id}"
        self.reading = settings.hits or _HITS.get(self.kind), id_path

    def connects(self) -> dict[str, HttpClient]:
        """By URL, so that the variants on one server share its rate."""
        return {
            url: log_in(self._file, msgspec.structs.replace(self.settings, url=url))
            for url in {each.url for each in self.variants.values()}
        }

    def ids_in(self, reply: Any, depth: int) -> str:
        """The hits' ids in the engine's order, between spaces. Only a whole reply may have none."""
        hits_path, id_path = self.reading
        if isinstance(reply, dict):
            require_whole(reply)
            for flag in (*_FAILED, *as_tuple(self.settings.failed_if)):
                if (value := picker(flag)(reply)) is not ABSENT and value:
                    raise ValueError(flag)  # the client quotes the reply, without secrets
        hits = picker(hits_path)(reply) if hits_path else reply
        if not isinstance(hits, list):
            where = f"at `{hits_path}`" if hits_path else "of results"
            raise BadReplyError(f"a reply with no list {where}. Check `hits` in the engine file")
        totals = (picker(key) for key in ("hits.total.value", "response.numFound"))
        if not hits and self.kind != "json" and any(f(reply) not in (0, ABSENT) for f in totals):
            raise BadReplyError("a partial reply, which counts results but holds none")
        pick = picker(id_path)
        ids = (pick(hit) if isinstance(hit, dict) else hit for hit in hits)
        return " ".join(map(_run_id, ids, range(1, depth + 1)))

    def _template(self, name: str) -> Template:
        file, base = self._file, self.settings
        own, at = base.variants.get(name, _Variant()), ("variants", name)
        values = file.as_json(("values",), base.values) | file.as_json((*at, "values"), own.values)
        if taken := values.keys() & {"query", "depth", *_SPELLINGS}:
            raise file.error(("values",), f"`{min(taken)}` is filled in for you. Rename it.")
        place = (*at, "request") if own.request is not None else ("request",)
        body = file.as_json(place, base.request if own.request is None else own.request)
        params: Json = base.params | own.params
        path, index = own.path or base.path, own.index or base.index
        if self.kind != "json" and not path:
            handler = "/select" if self.kind == "solr" else "/_search"
            path = index_path(file, index or "") + handler
        if not re.fullmatch(r"(/[^?#]*)?", path := path or ""):
            raise file.error(("path",), "should start with /. What follows a ? goes in `params`.")
        path, params, body = _filled([path, params, body], values)
        params = {
            key: [*map(_text, v)] if type(v) is list else _text(v) for key, v in params.items()
        }
        dismax = bool(re.search(r"\bdismax\b", json.dumps([params, body])))
        spell = partial(_each_text, partial(self._spelt, dismax, [*values]))
        path, params, body = spell(path, ("path",)), spell(params, ("params",)), spell(body, place)
        if not re.search(r"\{\{\w+_query\}\}", json.dumps([path, params, body])):
            raise file.error(place, 'no query is sent. Put "{{query}}" in `request` or `params`.')
        if self.kind == "solr":  # in the body, which has room for a long query
            params = (body or {}).get("params", {}) | params
            params |= {"rows": "{{depth}}", "fl": base.id or "id", "omitHeader": False}
            body = {k: v for k, v in (body or {}).items() if k not in ("limit", "fields")}
            body, params = body | {"params": params}, {"wt": "json"}
        elif self.kind != "json":
            field = base.id not in (None, "_id") and base.id
            body = (body or {}) | {"size": "{{depth}}", "_source": field}
            params.pop("size", None)
        return Template(own.url or base.url, path, params, body)

    def _spelt(self, dismax: bool, known: list[str], text: str, keys: Keys) -> str:
        """`text`, with each `{{query}}` in the spelling that keeps it text where it stands."""

        def choose(found: re.Match[str]) -> str:
            if (name := found[1]) not in (names := [*known, "query", "depth", *_SPELLINGS]):
                raise self._file.error(keys, f"{found[0]} has no value. {one_of(name, names)}")
            return "{{" + (self._spelling(text, keys, dismax) if name == "query" else name) + "}}"

        return _PLACEHOLDER.sub(choose, text)

    def _spelling(self, text: str, keys: Keys, dismax: bool) -> str:
        if self.kind == "json":
            return "raw_query"
        if self.kind == "solr":
            if _LOCAL_PARAMETER.search(text):
                advice = 'Write `v=$words` there, and `words: "{{query}}"` under `params`.'
                raise self._file.error(keys, f"a query could break out of {{!...}}. {advice}")
            return "dismax_query" if dismax else "lucene_query"
        last, parents = keys[-1], set(keys[-3:-1])
        if last == "script" or (last == "source" and str(keys[-2]).endswith("script")):
            advice = "Pass it in the script's `params`."
            raise self._file.error(keys, f"a query in a script would be run as code. {advice}")
        if parents & {"wildcard", "regexp"}:
            return "pattern_query"
        parsed = parents & {"query_string", "simple_query_string"} or keys == ("params", "q")
        return "lucene_query" if parsed else "raw_query"


def _each_text(change: Callable[[str, Keys], Any], template: Any, keys: Keys = ()) -> Any:
    if isinstance(template, dict):
        return {key: _each_text(change, item, (*keys, key)) for key, item in template.items()}
    if isinstance(template, list | tuple):
        return [_each_text(change, item, (*keys, place)) for place, item in enumerate(template)]
    return change(template, keys) if isinstance(template, str) else template


def _filled(template: Any, values: Json) -> Any:
    """One pass over parsed JSON, so that a value is never read as JSON or as a placeholder."""

    def fill(text: str, _: Keys) -> Any:
        if whole := _PLACEHOLDER.fullmatch(text):
            return values.get(whole[1], text)
        return _PLACEHOLDER.sub(lambda found: _text(values.get(found[1], found[0])), text)

    return _each_text(fill, template)


def _run_id(value: Any, rank: int) -> str:
    """A result that no run can name keeps its place, as dropping it would promote the next."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    try:
        return document_id(value)
    except ValueError:
        is_set = value is not ABSENT and value
        return quote(str(value), errors="replace")[:200] if is_set else f"{NO_ID}{rank}"


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)

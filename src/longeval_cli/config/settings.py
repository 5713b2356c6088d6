"""YAML settings files, read into typed records with messages that name the line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec.inspect import AnyType, FloatType, IntType, Metadata, StrType, UnionType

from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import read_text

T = TypeVar("T")
Keys = tuple[str | int, ...]

_MAX_CHARACTERS = 1_000_000
_MAX_VALUES = 100_000
_MAX_DEPTH = 20
_NULL = "tag:yaml.org,2002:null"
_NO_SPACE = re.compile(r"\s*([\w-]+) ?(?::(?!//)(?![ \t])|[=\uff1a])\s?(\S.*)")
# 1,000 and 1 000, 0,5, and 1.000, which is one or a thousand
_SEPARATED = re.compile(r"\d+(?:[,'_\s]\d+)+(?:\.\d+)?|[1-9]\d{0,2}(?:\.\d{3})*\.\d\d0")
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "`key: value` lines",
}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The parent of every record that is read from a settings file."""


class SettingsFile:
    """A YAML file whose scalars stay text until a typed field asks for them.

    YAML's own guesses would turn the label `no` into False, and the name `007` into 7.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {}
        self._scalars: dict[Keys, str | None] = {}
        self._quoted: set[Keys] = set()
        with read_text(path) as stream:
            text = stream.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"{path} is over 1 MB, too large for a settings file.")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(path, text, error) from None
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} should hold `key: value` lines, and holds none.")
        self.content: dict[str, Any] = self._plain(root, ())

    def _plain(self, node: yaml.Node, keys: Keys) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > _MAX_DEPTH or len(self._lines) > _MAX_VALUES:
            raise InputError(f"{self.path} is too deeply nested or too large for a settings file.")
        if isinstance(node, yaml.ScalarNode):
            self._scalars[keys] = node.value
            if node.style:
                self._quoted.add(keys)
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*keys, place)) for place, item in enumerate(node.value)]
        content = {}
        for key, value in node.value:
            if isinstance(key, yaml.MappingNode):
                raise self.error(keys, 'text that starts with a brace needs quotes: "{{query}}".')
            place = (*keys, str(key.value))
            twice = self._lines.get(place)
            self._lines[place] = key.start_mark.line + 1
            if twice:
                raise self.error(place, f"written twice (first on line {twice}). Merge the two.")
            if value.tag != _NULL:
                content[place[-1]] = self._plain(value, place)
            else:
                self._check_empty(place, content)
                self._scalars[place] = None if value.value else ""
        return content

    def _check_empty(self, place: Keys, before: dict[Any, Any]) -> None:
        """Between braces, YAML takes whatever has no `: ` for a key without a value."""
        key = str(place[-1])
        if advice := _space_advice(key):
            raise self.error(place, advice)
        if before:
            last, value = [*before.items()][-1]
            if advice := number_advice(f"{value},{key}"):
                raise self.error((*place[:-1], last), advice)
        if len(place) > 2:  # an empty section is harmless; an empty rule is not
            raise self.error(place, "has no value. Several values go in brackets: [a, b].")

    def as_json(self, keys: Keys, value: Any) -> Any:
        """The `value` at `keys`, with unquoted numbers, true, false and null as JSON reads them."""
        if isinstance(value, dict):
            return {key: self.as_json((*keys, key), item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.as_json((*keys, place), item) for place, item in enumerate(value)]
        with suppress(ValueError, TypeError):
            return value if keys in self._quoted else msgspec.json.decode(value)
        return value

    def beside(self, name: str) -> Path:
        """A path that is written in the file, and so relative to it."""
        return self.path.parent / Path(name).expanduser()

    def mentions(self, key: str) -> bool:
        """Whether the top-level key is written, even if with no value."""
        return (key,) in self._lines

    def keys_under(self, key: str) -> list[str]:
        """Those written under a top-level key, even if with no value."""
        return [str(place[1]) for place in self._lines if len(place) == 2 and place[0] == key]

    def error(self, keys: Keys, message: str) -> InputError:
        known = next(keys[:n] for n in range(len(keys), -1, -1) if keys[:n] in self._lines)
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        subject = f"{name}: " if name else ""
        return InputError(f"{self.path}, line {self._lines[known]}: {subject}{message}")

    def read(self, kind: type[T]) -> T:
        layout = msgspec.inspect.type_info(kind)
        for scalar, text in self._scalars.items():
            self._check_scalar(layout, scalar, text)
        try:
            return msgspec.convert(self.content, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$")
        keys: Keys = tuple(name or int(n) for name, n in re.findall(r"\.(\w+)|\[(\d+)\]", place))
        if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            raise self._unknown(layout, (*keys, unknown[1]))
        if missing := re.match(r"Object missing required field `(.*)`", problem):
            raise self.error(keys, f"the key `{missing[1]}` is missing.")
        problem = problem.replace(" | null", "").replace("Invalid enum value", "Unknown choice")
        raise self.error(keys, re.sub(r"`([a-z |]+)`", _in_plain_words, problem) + ".")

    def _check_scalar(self, layout: Any, place: Keys, text: str | None) -> None:
        """Refuse what conversion would pass over or misread, and name what it would not explain."""
        kinds = {type(kind) for kind in _types_at(layout, place)}
        names = _field_names(layout, place[:-1])
        if not text and names and place[-1] not in names:
            raise self._unknown(layout, place)
        if text is None or kinds & {StrType, AnyType}:
            return
        is_number = kinds & {IntType, FloatType}
        if is_number and not text:
            raise self.error(place, "has no value.")
        if advice := number_advice(text) if is_number else _space_advice(text):
            raise self.error(place, advice)

    def _unknown(self, layout: Any, place: Keys) -> InputError:
        choices = _field_names(layout, place[:-1])
        return self.error(place, f"unknown key. {one_of(str(place[-1]), choices)}")


def number_advice(text: str) -> str | None:
    if not _SEPARATED.fullmatch(text):
        return None
    return (
        f"{text} could be read in two ways. Write a number without a thousands separator, "
        "and a fraction with a point and no zero at its end: 1000, or 1.5."
    )


def _space_advice(text: str) -> str | None:
    if not (found := _NO_SPACE.fullmatch(text)):
        return None
    return f"a key needs a colon and a plain space: write `{found[1]}: {found[2]}`."


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    line = error.problem_mark.line if error.problem_mark else 0
    # YAML stumbles only on the line after a missing space.
    first = error.context_mark.line if error.context_mark else max(line - 1, 0)
    for number, written in enumerate(text.splitlines()[first : line + 1], first + 1):
        if advice := _space_advice(written):
            return InputError(f"{path}, line {number}: {advice}")
    tab = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
    return InputError(f"{path}, line {line + 1}: not valid YAML: {error.problem}.{tab}")


def _types_at(kind: Any, keys: Keys) -> Iterator[Any]:
    """The types that the setting at `keys` may have."""
    if isinstance(kind, Metadata | UnionType):
        for member in kind.types if isinstance(kind, UnionType) else [kind.type]:
            yield from _types_at(member, keys)
    elif not keys or isinstance(kind, AnyType):
        yield kind
    elif inner := getattr(kind, "item_type", None) or getattr(kind, "value_type", None):
        yield from _types_at(inner, keys[1:])
    else:
        for field in getattr(kind, "fields", ()):
            if field.encode_name == keys[0]:
                yield from _types_at(field.type, keys[1:])


def _field_names(layout: Any, keys: Keys) -> list[str]:
    kinds = _types_at(layout, keys)
    return [field.encode_name for kind in kinds for field in getattr(kind, "fields", ())]


def _in_plain_words(kinds: re.Match[str]) -> str:
    return " or ".join(_KINDS.get(kind, kind) for kind in kinds[1].split(" | "))


def as_tuple(value: T | tuple[T, ...]) -> tuple[T, ...]:
    """A setting that takes one value or a list of them."""
    return value if isinstance(value, tuple) else (value,)

"""YAML settings files, read into typed records with messages that name the line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from longeval_cli.errors import InputError, one_of
from longeval_cli.files import read_text

T = TypeVar("T")
Keys = tuple[str | int, ...]

_MAX_CHARACTERS = 1_000_000
_MAX_VALUES = 100_000
_MAX_DEPTH = 20
_NULL = "tag:yaml.org,2002:null"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The parent of every record that is read from a settings file."""


class SettingsFile:
    """A YAML file whose scalars stay text until a typed field asks for them.

    YAML's own guesses would turn the label `no` into False, and the name `007` into 7.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {}
        with read_text(path) as stream:
            text = stream.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"{path} is over 1 MB, too large for a settings file.")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            tab = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
            raise InputError(
                f"{path}, line {line}: not valid YAML: {error.problem}.{tab}"
            ) from None
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} should hold `key: value` lines, and holds none.")
        self.content: dict[str, Any] = self._plain(root, ())

    def _plain(self, node: yaml.Node, keys: Keys) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > _MAX_DEPTH or len(self._lines) > _MAX_VALUES:
            raise InputError(
                f"{self.path} is too deeply nested, or too large, for a settings file."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*keys, place)) for place, item in enumerate(node.value)]
        content = {}
        for key, value in node.value:
            place = (*keys, str(key.value))
            twice = self._lines.get(place)
            self._lines[place] = key.start_mark.line + 1
            if twice:
                raise self.error(place, f"written twice (first on line {twice}). Merge the two.")
            if value.tag != _NULL:
                content[place[-1]] = self._plain(value, place)
            elif len(keys) > 1:  # an empty section is harmless; an empty rule is not
                raise self.error(place, "has no value.")
        return content

    def beside(self, name: str) -> Path:
        """A path that is written in the file, and so relative to it."""
        return self.path.parent / Path(name).expanduser()

    def mentions(self, key: str) -> bool:
        """Whether the top-level key is written, even if with no value."""
        return (key,) in self._lines

    def error(self, keys: Keys, message: str) -> InputError:
        known = next(keys[:n] for n in range(len(keys), -1, -1) if keys[:n] in self._lines)
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        subject = f"{name}: " if name else ""
        return InputError(f"{self.path}, line {self._lines[known]}: {subject}{message}")

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.content, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$")
        keys: Keys = tuple(name or int(n) for name, n in re.findall(r"\.(\w+)|\[(\d+)\]", place))
        if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            choices = _field_names(msgspec.inspect.type_info(kind), keys)
            raise self.error((*keys, unknown[1]), f"unknown key. {one_of(unknown[1], choices)}")
        if missing := re.match(r"Object missing required field `(.*)`", problem):
            raise self.error(keys, f"the key `{missing[1]}` is missing.")
        raise self.error(keys, f"{_in_plain_words(problem)}.")


def _field_names(kind: Any, keys: Keys) -> Iterator[str]:
    for member in getattr(kind, "types", ()):
        yield from _field_names(member, keys)
    if keys and hasattr(kind, "item_type"):
        yield from _field_names(kind.item_type, keys[1:])
    for field in getattr(kind, "fields", ()):
        if not keys:
            yield field.encode_name
        elif field.encode_name == keys[0]:
            yield from _field_names(field.type, keys[1:])


def _in_plain_words(problem: str) -> str:
    words = {
        "int": "a whole number",
        "float": "a number",
        "str": "text",
        "bool": "true or false",
        "array": "a list",
        "object": "`key: value` lines",
    }
    problem = problem.replace(" | null", "").replace("Invalid enum value", "Unknown choice")
    return re.sub(
        r"`([a-z |]+)`",
        lambda found: " or ".join(words.get(kind, kind) for kind in found[1].split(" | ")),
        problem,
    )


def as_tuple(value: T | tuple[T, ...]) -> tuple[T, ...]:
    """A setting that takes one value or a list of them."""
    return value if isinstance(value, tuple) else (value,)

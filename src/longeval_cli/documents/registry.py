"""Finding the source that `--source` names."""

from collections.abc import Callable
from pathlib import Path

from longeval_cli import plugins
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.documents.sources.jsonl import JsonLinesSource
from longeval_cli.errors import InputError, PluginError, shorten


def _from_python(path: Path) -> BaseDocumentSource:
    source = plugins.load(path, "source")
    if not isinstance(source, BaseDocumentSource):
        raise PluginError(
            f"{path}: `source` should be an instance of a BaseDocumentSource subclass, "
            "as in `source = MySource()`. See docs/plugins.md."
        )
    for name in ("batch_size", "attempts"):
        if not isinstance(value := getattr(source, name), int) or value < 1:
            raise PluginError(f"{path}: `{name}` should be 1 or more, not {shorten(value)}.")
    return source


SOURCES: dict[str, Callable[[Path], BaseDocumentSource]] = {
    ".py": _from_python,
    **{
        ending + zipped: JsonLinesSource
        for ending in (".jsonl", ".ndjson", ".json")
        for zipped in ("", ".gz")
    },
}


def load_source(path: Path | str) -> BaseDocumentSource:
    """The `source` of a Python file, or the built-in source for the file's ending."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    for ending, load in SOURCES.items():
        if path.name.lower().endswith(ending):
            return load(path)
    raise InputError(f"{path} is no document source. Its name should end in {', '.join(SOURCES)}.")

"""Finding the source that `--source` names."""

import ast
from pathlib import Path

from longeval_cli.documents.source import BaseDocumentSource, recipe
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.sources.settings import load_source_file
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, shorten

__all__ = ["load_source", "recipe"]

_DATA = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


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
    code = ast.unparse(ast.parse(path.read_bytes()))  # without comments and layout
    vars(source)["_recipe"] = [source._recipe, code]  # the class may be frozen
    return source


def load_source(path: Path | str) -> BaseDocumentSource:
    """The source that a YAML file describes, a Python file defines, or a file of documents is."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    name = path.name.lower()
    if name.endswith(".py"):
        return _from_python(path)
    if name.endswith((".yaml", ".yml")):
        return load_source_file(path)
    if name.removesuffix(".gz").removesuffix(".zst").endswith(_DATA):
        return LocalSource([path])
    raise InputError(
        f"{path} is no document source. Its name should end in .yaml, .py, {', '.join(_DATA)}."
    )

"""Loading users' Python files and optional extras, and pointing at the place when one fails."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from longeval_cli.support.errors import LongevalError, MissingExtraError, PluginError
from longeval_cli.support.files import fingerprint

_MODULE_PREFIX = "longeval_plugin_"


def load(path: Path, name: str) -> object:
    """Run the Python file at `path`, and return its top-level `name`."""
    if not path.is_file():
        raise PluginError(f"{path}: no such file.")
    module = ModuleType(_MODULE_PREFIX + fingerprint(path.resolve())[:12])
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up there
    try:
        with guard():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise PluginError(f"{path}, line {line}: not valid Python: {error.args[0]}") from error
    if not hasattr(module, name):
        raise PluginError(f"{path} must define a top-level `{name}`. See docs/glossary.md.")
    return getattr(module, name)


def loaded() -> list[ModuleType]:
    return [module for name, module in sys.modules.items() if name.startswith(_MODULE_PREFIX)]


def describe(error: BaseException) -> str | None:
    """The error with its last place in a plug-in file, or None if no plug-in was involved."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    if not places:
        return None
    kind = "" if isinstance(error, LongevalError) else f"{type(error).__name__}: "
    return f"{places[-1]}: {kind}{error}"


@contextmanager
def guard() -> Iterator[None]:
    """Turn an exception that came through a plug-in into a `PluginError` that names the line."""
    try:
        yield
    except Exception as error:
        if message := describe(error):
            raise PluginError(message) from error
        raise


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the '{extra}' extra ({error}). "
            f"In the longeval-cli folder, run: pip install '.[{extra}]'"
        ) from error

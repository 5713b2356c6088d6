"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from longeval_cli.support.errors import MissingExtraError


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the '{extra}' extra ({error}). "
            f"In the longeval-cli folder, run: pip install '.[{extra}]'"
        ) from error

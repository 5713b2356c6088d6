"""From counts of clicks to scores, and from scores to relevance labels."""

from importlib import import_module
from typing import Any

_HOMES = {
    "QueryDocIdMap": "ids",
    "loaders_from_db": "loaders",
    "loaders_from_file": "loaders",
    "write_clax_scores": "scoring",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.clax.{_HOMES[name]}"), name)

"""From counts of clicks to scores, and from scores to relevance labels."""

from importlib import import_module
from typing import Any

__all__ = ["QueryDocIdMap", "loaders_from_db", "loaders_from_file", "write_clax_scores"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.clax_loaders"), name)

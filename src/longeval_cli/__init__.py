"""Turn search logs into information-retrieval test collections that change over time.

`__init__.pyi` lists the public names. They load on first use, so that `eval` starts without
SQLAlchemy or Arrow.
"""

from functools import cache
from importlib import import_module

__version__ = "0.2.0"


@cache
def _homes() -> dict[str, str]:
    """The module of each public name."""
    import ast
    from pkgutil import get_data

    statements = ast.parse(get_data(__name__, "__init__.pyi") or b"").body
    imports = (each for each in statements if isinstance(each, ast.ImportFrom))
    return {alias.name: f".{each.module}" for each in imports for alias in each.names}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_homes()[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(_homes())

"""How the library talks while it works: notices through `logging`, and bars on a terminal."""

import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

logger = logging.getLogger("longeval_cli")
notice = logger.warning


def bar(description: str, unit: str, total: int | None = None) -> "tqdm[Any]":
    """A progress bar on standard error, silent unless that is a terminal and the work is slow."""
    from tqdm import tqdm

    return tqdm(
        desc=description,
        unit=f" {unit}",
        total=total,
        unit_scale=True,
        disable=None,
        leave=False,
        delay=0.5,
    )

"""One line on how a snapshot differs from the one that it replaces."""

from collections.abc import Sized

from longeval_cli.analysis.diff import diff
from longeval_cli.snapshot.reader import Snapshot


def describe_changes(old: Snapshot, new: Snapshot) -> str:
    found = diff(old, new)
    parts = []
    for name in ("queries", "labels", "documents"):
        if part := getattr(found, name):
            kinds: dict[str, Sized] = {k: getattr(part, k) for k in ("added", "removed", "changed")}
            counts = ", ".join(f"{len(each):,} {kind}" for kind, each in kinds.items() if each)
            parts.append(f"{name}: {counts or 'the same'}")
    return "; ".join(parts)

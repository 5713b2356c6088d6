"""Verifying a snapshot, or a release: each of its snapshots, and that they belong together."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.errors import shorten
from longeval_cli.snapshot.inspecting import Finding, Findings
from longeval_cli.snapshot.integrity import Checked, check_snapshot
from longeval_cli.snapshot.manifest import MANIFEST, QRELS, QUERIES, is_litter
from longeval_cli.snapshot.timeline import on_grid

# What publishers put beside the snapshots.
_FRONT_MATTER = re.compile(r"(readme|licen[cs]e|citation)(\.\w+)?|\.git(ignore|attributes)?", re.I)


@dataclass(frozen=True)
class VerifiedSnapshot:
    """What was counted in the files. None stands for what is absent, withheld or unreadable."""

    path: Path
    queries: int | None
    labels: int | None
    documents: int | None


@dataclass(frozen=True)
class Verification:
    ok: bool
    snapshots: list[VerifiedSnapshot]
    faults: list[Finding]
    notes: list[Finding]


def verify(path: Path | str, *, withheld: Path | str | None = None) -> Verification:
    """Check a release or one snapshot. Damage is reported as faults, not raised.

    `withheld` is the folder that was given as `withhold_qrels`, or one snapshot's folder in it.
    """
    path, hidden, findings = Path(path), Path(withheld) if withheld else None, Findings()
    folders = [path] if _is_snapshot(path) else _snapshots_of(path, findings)
    checked = [check_snapshot(folder, hidden, findings) for folder in folders]
    _check_times(checked, findings)
    _check_texts(checked, findings)
    if hidden and not any(each.withheld for each in checked):
        findings.note("withheld", hidden, "is not checked, as no snapshot withholds its qrels.")
    snapshots = [
        VerifiedSnapshot(
            c.path, None if c.queries is None else len(c.queries), c.labels, c.documents
        )
        for c in checked
    ]
    return Verification(not findings.faults, snapshots, findings.faults, findings.notes)


def _is_snapshot(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (MANIFEST, QUERIES))


def _snapshots_of(root: Path, findings: Findings) -> list[Path]:
    entries = sorted(entry for entry in root.iterdir() if not is_litter(entry.name))
    folders = [each for each in entries if _is_snapshot(each) and not each.name.startswith(".")]
    if not folders:
        advice = "Name a release, such as DIR/release, or one snapshot's folder."
        findings.fault("missing", root, f"holds no snapshot. {advice}")
        return []
    for entry in sorted(set(entries) - set(folders)):
        if not _FRONT_MATTER.fullmatch(entry.name):
            hint = " It holds qrels." if os.path.lexists(entry / QRELS) else ""
            findings.fault("unlisted", entry, f"is not a snapshot of this release.{hint}")
    return folders


def _check_times(checked: list[Checked], findings: Findings) -> None:
    spans = [(each.span, each.path) for each in checked if each.span]
    spans.sort(key=lambda pair: pair[0].start)
    for place, (span, path) in enumerate(spans):
        for earlier, other in spans[:place]:
            if earlier.snapshot == span.snapshot:
                findings.fault("same-name", path, f"has the same snapshot name as {other}.")
            if span.start < earlier.end:
                findings.fault("overlap", path, f"{span} overlaps {earlier}.")
        first = spans[0][0]
        if span.period != first.period or not on_grid(span, first):
            message = (
                f"{span}, with the period {span.period}, is off the time grid that {first} starts "
                f"with the period {first.period}. Loaders that count periods will misplace it."
            )
            findings.note("off-grid", path, message)


def _check_texts(checked: list[Checked], findings: Findings) -> None:
    known: dict[str, tuple[str, Path]] = {}
    for each in checked:
        queries = each.queries or {}
        changed = [
            key
            for key, text in queries.items()
            if known.setdefault(key, (text, each.path))[0] != text
        ]
        if changed:
            key = changed[0]
            text, where = known[key]
            message = (
                f"gives query ids another text ({len(changed):,}): {shorten(key)} is "
                f"{shorten(queries[key])} here, and {shorten(text)} in {where}."
            )
            findings.fault("query-text", each.path / QUERIES, message)

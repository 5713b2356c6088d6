"""What a report may know: the public part of a release, and runs on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from longeval_cli.analysis.evidence import Evidence
from longeval_cli.analysis.persistence import own_run
from longeval_cli.analysis.report.standings import Scored, score
from longeval_cli.judging.runs import find_runs
from longeval_cli.snapshot.manifest import MANIFEST, Step
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import sha256

Runs = Mapping[str, Mapping[str, Path]]  # by snapshot and system


T = TypeVar("T")


class Remember(Protocol):
    """Gives what `compute` gave for these inputs, perhaps without calling it again."""

    def __call__(self, name: str, inputs: object, kind: type[T], compute: Callable[[], T]) -> T: ...


class Part(Snapshot):
    """A snapshot that is never told where withheld qrels are."""

    @property
    def last(self) -> datetime:
        """The last moment of its span."""
        return self.end - timedelta(microseconds=1)

    @property
    def labels(self) -> int:
        return sum(self.facts.counts.grades.values())

    @cached_property
    def document_ids(self) -> set[str]:
        return {each["id"] for each in self.documents()} if self.has_documents else set()

    @property
    def kept(self) -> Step:
        """What passed the filter and the privacy gate."""
        return self.facts.funnel[-1]


@dataclass(frozen=True)
class Release:
    snapshots: list[Part]  # earliest first
    scored: Mapping[str, Scored]  # of those with public labels and runs
    remember: Remember | None = None

    @classmethod
    def open(
        cls,
        root: Path,
        runs: Path | str | Runs | None,
        evidence: Evidence,
        known: Mapping[str, Scored],
        remember: Remember | None,
    ) -> "Release":
        snapshots = [Part(snapshot.folder) for snapshot in open_release(root)]
        if isinstance(runs, Path | str):
            runs = find_runs(runs, [each.name for each in snapshots])
        release, runs = cls(snapshots, {}, remember), runs or {}
        public = [each for each in release.labelled if runs.get(each.name)]
        if not public and any(evidence.values()):
            raise InputError(
                "Judgments and model grades serve to score runs. Name runs with --runs, for a "
                "snapshot whose labels are public."
            )
        for snapshot in public:
            for path in runs[snapshot.name].values():
                if path.stat().st_size:
                    own_run(path, snapshot, snapshots)
        new = score({each: runs[each.name] for each in public if each.name not in known}, evidence)
        return replace(release, scored={s.name: {**known, **new}[s.name] for s in public})

    def figures(self, kind: type[T], compute: Callable[..., T], *parts: Part) -> T:
        """`compute(*parts)`, for figures that depend on these snapshots alone."""
        if not self.remember:
            return compute(*parts)
        name = f"{parts[-1].name}: {compute.__name__}"
        manifests = [sha256(each.folder / MANIFEST) for each in parts]
        return self.remember(name, manifests, kind, lambda: compute(*parts))

    @property
    def labelled(self) -> list[Part]:
        """The snapshots whose labels are public."""
        return [each for each in self.snapshots if not each.is_withheld]

    @property
    def withheld(self) -> list[Part]:
        return [each for each in self.snapshots if each.is_withheld]

    @property
    def distinct_queries(self) -> int:
        return len({query for each in self.snapshots for query in each.queries})

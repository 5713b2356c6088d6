"""What a report may know: the public part of a release, and runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from longeval_cli.analysis.evidence import Evidence
from longeval_cli.analysis.persistence import own_run
from longeval_cli.analysis.report.standings import Scored, score
from longeval_cli.judging.runs import find_runs
from longeval_cli.snapshot.manifest import Step
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.support.errors import InputError

Runs = Mapping[str, Mapping[str, Path]]  # by snapshot and system


class Part(Snapshot):
    """A snapshot that is never told where withheld qrels are."""

    @property
    def last(self) -> datetime:
        """The last moment of its span."""
        return self.end - timedelta(microseconds=1)

    @property
    def labels(self) -> int:
        return sum(self.facts.counts.grades.values())

    @property
    def kept(self) -> Step:
        """What passed the filter and the privacy gate."""
        return self.facts.funnel[-1]


@dataclass(frozen=True)
class Release:
    snapshots: list[Part]  # earliest first
    scored: Mapping[str, Scored]  # of those with public labels and runs

    @classmethod
    def open(
        cls,
        root: Path,
        runs: Path | str | Runs | None,
        evidence: Evidence,
        known: Mapping[str, Scored],
    ) -> "Release":
        snapshots = [Part(snapshot.folder) for snapshot in open_release(root)]
        if isinstance(runs, Path | str):
            runs = find_runs(runs, [each.name for each in snapshots])
        release, runs = cls(snapshots, {}), runs or {}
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

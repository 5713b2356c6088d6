"""What a report may know: the public part of a release, and runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

from longeval_cli.analysis.evidence import Evidence
from longeval_cli.analysis.persistence import own_run
from longeval_cli.analysis.report.standings import Scored, score
from longeval_cli.errors import InputError
from longeval_cli.judging.runs import find_runs
from longeval_cli.snapshot.label_file import Listed
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.opening import Snapshot, open_release

Runs = Mapping[str, Mapping[str, Path]]  # by snapshot and system

_Filled = Meta(min_length=1)
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Step(Struct):
    step: str
    queries: Count
    searches: Count
    clicks: Count


class Day(Struct):
    day: date
    searches: Count
    clicks: Count


class Rank(Struct):
    rank: Positive
    impressions: Positive
    clicks: Count


class Bin(Struct):
    min: Count
    max: Count
    queries: Count


class Statistics(Struct):
    days: Annotated[list[Day], _Filled]
    ranks: Annotated[list[Rank], _Filled]
    per_query: dict[str, Annotated[list[Bin], _Filled]] = {}


class Counts(Struct):
    queries: Positive
    documents: Count | None = None
    grades: dict[int, Count] = {}


class Examination(Struct):
    curve: Annotated[list[float], _Filled]
    source: str


class Model(Struct):
    name: str
    examination: Examination | None = None


class Relevance(Struct):
    discretizer: dict[str, Any]
    model: Model | None = None
    min_clicks: Count | None = None


class Privacy(Struct):
    min_users: Count
    count_by: str
    personal_data: str


class Selection(Struct):
    click_types: list[str]
    privacy: Privacy


class Facts(Struct):
    """The part of a manifest that the report shows."""

    selection: Selection
    funnel: Annotated[list[Step], _Filled]
    relevance: Relevance
    counts: Counts
    statistics: Statistics
    collection: str | None = None
    licence: str | None = None
    query_labels: dict[str, Listed] = {}


class Part(Snapshot):
    """A snapshot with its manifest's facts. It is never told where withheld qrels are."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        try:
            self.facts = convert(self.manifest, Facts, str_keys=True)
        except ValidationError as error:
            raise InputError(
                f"{folder / MANIFEST} is damaged: {error}. Copy or export the snapshot again."
            ) from error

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

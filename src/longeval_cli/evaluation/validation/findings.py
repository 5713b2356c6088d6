"""The codes and their severities, and a tally that counts every finding but words only some."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, fields
from typing import TYPE_CHECKING, Literal

from longeval_cli.evaluation.arrays import Ints
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.support.errors import shorten

if TYPE_CHECKING:
    import pyarrow as pa

Severity = Literal["error", "warning"]

COVERAGE = ("unknown_query", "missing_query", "missing_snapshot_query")
RANKS = ("duplicate_rank", "unusual_rank_base", "non_contiguous_ranks", "out_of_order_ranks")
WARNINGS = frozenset(  # by default; every other code is an error
    {
        *COVERAGE,
        *RANKS,
        "unjudged_document",
        "no_judged_document",
        "id_mismatch",
        "no_relevant_document",
        "model_grades",
        "score_tie",
        "equal_scores",
        "relevant_document_outside_snapshot",
        "single_precision_tie",
        "rank_score_mismatch",
        "snapshot_without_documents",
    }
)


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    code: str
    message: str
    file: str | None = None
    line: int | None = None
    query_id: str | None = None
    document_id: str | None = None


class Tally:
    """Gathers findings section by section, keeping up to `limit` of a code in each."""

    def __init__(self, warnings: Iterable[str], limit: int | None) -> None:
        self.counts: Counter[str] = Counter()
        self.findings: list[Finding] = []
        self._warnings, self._limit = frozenset(warnings), limit
        self._earlier: Counter[str] = Counter()
        self._stages: dict[int, list[Finding]] = {}

    def severity(self, code: str) -> Severity:
        return "warning" if code in self._warnings else "error"

    def admit(self, code: str, cases: Ints) -> Ints:
        """Count all the cases, and return those to `add`."""
        return cases[: self._count(code, len(cases))]

    def add(
        self,
        code: str,
        message: str,
        *,
        file: str | None = None,
        line: int | None = None,
        query: str | None = None,
        document: str | None = None,
        stage: int = 0,
    ) -> None:
        """Keep an admitted finding. A section is ordered by stage, then by line."""
        finding = Finding(self.severity(code), code, message, file, line, query, document)
        self._stages.setdefault(stage, []).append(finding)

    def one(
        self,
        code: str,
        message: str,
        *,
        file: str | None = None,
        line: int | None = None,
        stage: int = 0,
    ) -> None:
        """Count and add a single finding."""
        if self._count(code, 1):
            self.add(code, message, file=file, line=line, stage=stage)

    def end_section(self) -> None:
        for stage in sorted(self._stages):
            self.findings += sorted(self._stages.pop(stage), key=lambda found: found.line or 0)
        self._earlier = self.counts.copy()

    def _count(self, code: str, cases: int) -> int:
        seen = self.counts[code] - self._earlier[code]
        if cases:
            self.counts[code] += cases
        return cases if self._limit is None else min(cases, max(self._limit - seen, 0))


_LONGEST_ID = 200  # shown whole in text
_ISSUE_KEYS = ("code", "document_id", "file", "line", "message", "query_id", "severity")


@dataclass(frozen=True)
class FileSummary:
    """The sound rows of one file. Without a `path`, none was given."""

    path: str | None = None
    queries: int = 0
    rows: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """The outcome of a validation. Its text and JSON forms are necs-validate's."""

    qrels: FileSummary
    run: FileSummary
    findings: list[Finding]
    counts: dict[str, int]  # by code, with the findings that a limit left out
    severities: dict[str, Severity]  # of the codes in `counts`

    @property
    def errors(self) -> int:
        return sum(n for code, n in self.counts.items() if self.severities[code] == "error")

    @property
    def warnings(self) -> int:
        return sum(self.counts.values()) - self.errors

    @property
    def ok(self) -> bool:
        return not self.errors

    def to_table(self) -> "pa.Table":
        """A row for each finding."""
        return arrow_table([each.name for each in fields(Finding)], map(astuple, self.findings))

    def lines(self) -> Iterator[str]:
        """Three header lines, a line per finding, and a line per code that has more."""
        qrels, run = self.qrels, self.run
        yield f"NECS run validation: {'PASS' if self.ok else 'FAIL'}\n"
        yield (
            f"qrels={qrels.queries} queries/{qrels.rows} judgements; "
            f"run={run.queries} queries/{run.rows} entries\n"
        )
        yield f"errors={self.errors} warnings={self.warnings}\n"
        yield from map(_line, self.findings)
        for code, shown in Counter(finding.code for finding in self.findings).items():
            if more := self.counts[code] - shown:
                yield f"... and {more:,} more {code} {self.severities[code]}{'s' * (more > 1)}\n"

    def json(self) -> Iterator[str]:
        """The JSON text in pieces, since it may hold millions of findings."""
        counts = {
            "errors": self.errors,
            "warnings": self.warnings,
            "qrels_judgements": self.qrels.rows,
            "qrels_queries": self.qrels.queries,
            "run_entries": self.run.rows,
            "run_queries": self.run.queries,
        }
        frame = {
            "counts": counts,
            "issues": [],
            "metadata": {"qrels": self.qrels.metadata, "run": self.run.metadata},
            "ok": self.ok,
            "qrels_path": self.qrels.path,
            "run_path": self.run.path,
        }
        head, tail = json.dumps(frame, indent=2, sort_keys=True).split("[]", 1)
        yield f"{head}["
        members = json.JSONEncoder(separators=(",\n      ", ": ")).encode  # indenting is slow
        for place, finding in enumerate(self.findings):
            issue = members({key: getattr(finding, key) for key in _ISSUE_KEYS})
            yield f"{',' if place else ''}\n    {{\n      {issue[1:-1]}\n    }}"
        yield ("\n  ]" if self.findings else "]") + f"{tail}\n"


def _line(finding: Finding) -> str:
    place = ""
    if finding.file is not None:
        place = f" ({finding.file}{f', line {finding.line}' if finding.line else ''})"
    ids = {"query": finding.query_id, "document": finding.document_id}
    about = "".join(f"{name}={_shown(value)} " for name, value in ids.items() if value is not None)
    return f"[{finding.severity.upper()}] {finding.code}{place}: {about}{finding.message}\n"


def _shown(name: str) -> str:
    return name if name.isprintable() and len(name) <= _LONGEST_ID else shorten(name, _LONGEST_ID)

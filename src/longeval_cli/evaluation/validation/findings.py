"""The codes and their severities, and a tally that counts every finding but words only some."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from longeval_cli.evaluation.arrays import Ints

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

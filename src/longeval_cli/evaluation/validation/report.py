"""The outcome of a validation, and its text and JSON forms, which are necs-validate's."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from longeval_cli.evaluation.validation.findings import Finding, Severity
from longeval_cli.support.errors import shorten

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

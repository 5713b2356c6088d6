"""What is wrong with a run or qrels: a tally that counts every finding, and the report of it."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from longeval_cli.evaluation.arrays import Ints
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.support.errors import shorten

if TYPE_CHECKING:
    import pyarrow as pa

Severity = Literal["error", "warning"]

_LONGEST_ID = 200  # shown whole in text


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    code: str
    message: str
    file: str | None = None
    line: int | None = None
    query_id: str | None = None
    document_id: str | None = None

    def _text(self) -> str:
        place = f" ({self.file}{f', line {self.line}' if self.line else ''})" if self.file else ""
        about = ""
        for key, name in (("query", self.query_id), ("document", self.document_id)):
            if name is not None:
                plain = name.isprintable() and len(name) <= _LONGEST_ID
                about += f"{key}={name if plain else shorten(name, _LONGEST_ID)} "
        return f"[{self.severity.upper()}] {self.code}{place}: {about}{self.message}\n"


class Tally:
    """Counts findings, and keeps up to `limit` of each code and file."""

    def __init__(self, warnings: Container[str], limit: int | None) -> None:
        self.counts: Counter[str] = Counter()
        self.findings: list[Finding] = []
        self._warnings, self._limit = warnings, limit
        self._added: Counter[tuple[str, str | None]] = Counter()

    def severity(self, code: str) -> Severity:
        return "warning" if code in self._warnings else "error"

    def admit(self, code: str, cases: Ints) -> Ints:
        """The cases that are worth the words to `add`. The others are only counted."""
        self.counts[code] += len(cases) - len(admitted := cases[: self._limit])
        return admitted

    def add(self, code: str, message: str, file: str | None = None, *place: Any) -> None:
        """`place` is the line, the query and the document, as far as they are known."""
        self.counts[code] += 1
        self._added[code, file] += 1
        if self._limit is None or self._added[code, file] <= self._limit:
            self.findings.append(Finding(self.severity(code), code, message, file, *place))

    @contextmanager
    def section(self, key: Callable[[Finding], Any]) -> Iterator[None]:
        """What is added meanwhile is sorted by `key`."""
        start = len(self.findings)
        yield
        self.findings[start:] = sorted(self.findings[start:], key=key)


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
        yield from map(Finding._text, self.findings)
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
        keys = sorted(each.name for each in fields(Finding))
        for place, finding in enumerate(self.findings):
            issue = members({key: getattr(finding, key) for key in keys})
            yield f"{',' if place else ''}\n    {{\n      {issue[1:-1]}\n    }}"
        yield ("\n  ]" if self.findings else "]") + f"{tail}\n"

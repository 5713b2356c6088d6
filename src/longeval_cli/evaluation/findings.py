"""What is wrong with a run or qrels: a report that counts every finding, and lists some or all."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from longeval_cli.evaluation.result import arrow_table
from longeval_cli.support.arrays import Ints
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


@dataclass
class FileSummary:
    """The sound rows of one file. Without a `path`, none was given."""

    path: str | None = None
    queries: int = 0
    rows: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    """The outcome of a validation. Its text and JSON forms are necs-validate's."""

    lenient: Container[str] = field(repr=False)  # the codes that are only warnings
    limit: int | None = field(repr=False)  # of the findings that are listed for a code and file
    qrels: FileSummary = field(default_factory=FileSummary)
    run: FileSummary = field(default_factory=FileSummary)
    findings: list[Finding] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # by code, with those beyond the limit
    severities: dict[str, Severity] = field(default_factory=dict)  # of the codes in `counts`
    _added: Counter[tuple[str, str | None]] = field(default_factory=Counter, repr=False)

    def add(self, code: str, message: str, file: str | None = None, *place: Any) -> None:
        """`place` is the line, the query and the document, as far as they are known."""
        self.counts[code] = self.counts.get(code, 0) + 1
        self.severities[code] = "warning" if code in self.lenient else "error"
        self._added[code, file] += 1
        if self.limit is None or self._added[code, file] <= self.limit:
            self.findings.append(Finding(self.severities[code], code, message, file, *place))

    def admit(self, code: str, cases: Ints) -> Ints:
        """The cases that are worth the words to `add`. The others are only counted."""
        admitted = cases[:1] if self.limit == 0 else cases[: self.limit]  # `add` sets severity
        if others := len(cases) - len(admitted):
            self.counts[code] = self.counts.get(code, 0) + others
        return admitted

    @contextmanager
    def section(self, key: Callable[[Any], Any]) -> Iterator[None]:
        """The findings that are added meanwhile are sorted by `key`."""
        start = len(self.findings)
        yield
        self.findings[start:] = sorted(self.findings[start:], key=key)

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
        counts = {"errors": self.errors, "warnings": self.warnings}
        counts |= {"qrels_judgements": self.qrels.rows, "qrels_queries": self.qrels.queries}
        counts |= {"run_entries": self.run.rows, "run_queries": self.run.queries}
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

"""What a plan asks of an engine. Steps are written once, in DuckDB's dialect."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

Parameters = Mapping[str, object]  # numbers, texts, booleans, None, and lists of these
BatchFunction = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Step:
    """One SELECT, whose result later steps read by its name. `$name` stands for a parameter."""

    name: str
    sql: str


class Engine(Protocol):
    """A name may be given again, after which the steps that read it must be run again."""

    def table(self, name: str, source: pa.Table | Sequence[Path]) -> None:
        """Name an Arrow table, or one or more Parquet files."""

    def run(self, step: Step, parameters: Parameters | None = None, *, keep: bool = False) -> None:
        """Name a step's result. It is computed wherever it is read, or with `keep` only once."""

    def map(self, name: str, sql: str, function: BatchFunction, schema: pa.Schema) -> None:
        """Keep what `function` makes of a query's rows, which it gets in batches of any order.

        No batch is empty. On Spark the function is pickled, and runs on the executors.
        """

    def gather(self, sql: str, function: BatchFunction, schema: pa.Schema) -> pa.Table:
        """What `map` would name. DuckDB could not read large values back within its memory."""

    def fetch(self, sql: str, parameters: Parameters | None = None) -> pa.Table:
        """A result that fits in memory. The engines' integer types differ, so cast it."""

    def batches(self, sql: str, parameters: Parameters | None = None) -> Iterator[pa.RecordBatch]:
        """A result piece by piece. Ask nothing else of the engine until it is read."""

    def drop(self, *names: str) -> None:
        """Free results that no later step reads."""


def run_all(
    engine: Engine, steps: Mapping[str, str], keep: Container[str], **parameters: object
) -> None:
    """Run SELECTs in their order, each as the step of its name."""
    for name, sql in steps.items():
        engine.run(Step(name, sql), parameters, keep=name in keep)

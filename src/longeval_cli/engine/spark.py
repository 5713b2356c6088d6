"""The engine of a cluster: SQLGlot translates each step, and our functions travel pickled."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import sqlglot
from py4j.protocol import Py4JError
from pyspark import StorageLevel, cloudpickle
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from sqlglot import exp

import longeval_cli
from longeval_cli.engine.contract import BatchFunction, Parameters, Step
from longeval_cli.support import plugins
from longeval_cli.support.errors import ClusterError, LongevalError, PluginError


def translate(sql: str, prefix: str = "") -> str:
    """From DuckDB's SQL to Spark's, with `prefix` before the name of each table."""
    tree = sqlglot.parse_one(sql, "duckdb")
    local = {each.alias for each in tree.find_all(exp.CTE)}
    for node in reversed(list(tree.walk())):  # inner ones first
        if isinstance(node, exp.Select):
            _number_elements(node)
            _number_rows(node)
        elif isinstance(node, exp.Table) and node.name and node.name not in local:
            node.replace(exp.table_(prefix + node.name, alias=node.alias_or_name))
        elif (mended := _mended(node)) is not None:
            node.replace(mended)
    return tree.sql("spark", unsupported_level=sqlglot.ErrorLevel.RAISE)


def _mended(node: exp.Expr) -> exp.Expr | None:
    """The list functions that SQLGlot gets wrong."""
    if _is_call(node, "list_position"):
        return _call("nullif", _call("array_position", *node.expressions), exp.convert(0))
    if isinstance(node, exp.Bracket):
        return _call("try_element_at", node.this, exp.cast(node.expressions[0], "int"))
    if isinstance(node, exp.ArrayAgg) and isinstance(order := node.this, exp.Order):
        if any(key.args.get("desc") for key in order.expressions):
            raise sqlglot.UnsupportedError(f"Only ascending lists are translated: {node}")
        keys = [key.this for key in order.expressions]
        fields = [part for n, key in enumerate(keys) for part in (exp.convert(f"key{n}"), key)]
        rows = _call("collect_list", _call("named_struct", *fields, exp.convert("it"), order.this))
        return exp.Dot.build([_call("sort_array", rows), exp.to_identifier("it")])
    numbered = isinstance(node, exp.Unnest) and node.args.get("offset")
    if numbered or (isinstance(node, exp.Lambda) and len(node.expressions) > 1):
        raise sqlglot.UnsupportedError(f"Spark would count from 0: {node}")
    return None


def _number_elements(select: exp.Select) -> None:
    """DuckDB zips `unnest(list)` with `generate_subscripts(list, 1)`. Spark has one generator."""
    own = [n for column in select.expressions for n in column.walk() if n.parent_select is select]
    places = [node for node in own if _is_call(node, "generate_subscripts")]
    if not places:
        return
    for node in places:
        node.replace(exp.paren(exp.column("_place") + 1))
    for node in own:
        if isinstance(node, exp.Explode):
            node.replace(exp.column("_element"))
    names = exp.TableAlias(this="_list", columns=["_place", "_element"])
    generator = _call("posexplode", places[0].expressions[0])
    select.append("laterals", exp.Lateral(this=generator, view=True, alias=names))


def _number_rows(select: exp.Select) -> None:
    """`row_number() OVER () AS name` asks for any unique number, so one task need not see all rows.

    Each partition is sorted first, so that one which is lost gets the same numbers again.
    """
    for column in select.expressions:
        if column.unalias().sql().upper() == "ROW_NUMBER() OVER ()":
            column.pop()
            rows = exp.select("*", "xxhash64(*) AS _order").from_(select.subquery())
            ordered = rows.sort_by("_order").subquery()
            select.args.clear()
            number = _call("monotonically_increasing_id").as_(column.alias)
            select.select(number, "* EXCEPT (_order)", copy=False).from_(ordered, copy=False)
            return


def _is_call(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == name


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))


Tables = Iterator[pa.Table]

_MARK = "longeval-cli says: "
_SETTINGS: dict[str, Any] = {
    "spark.driver.maxResultSize": 0,  # results stream through to Python
    "spark.sql.execution.arrow.maxRecordsPerBatch": 100_000,
    # Every broadcast join holds a page on the driver until the job ends, by default up to 64 MB.
    "spark.buffer.pageSize": "1m",
}
_ON_THIS_MACHINE = {
    # Each of the plan's many steps pays for every partition, of which there would be 200.
    "spark.sql.shuffle.partitions": 2 * (os.cpu_count() or 1),
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}


@contextmanager
def open_spark(master: str | None = None) -> Iterator["Spark"]:
    """On the running session if there is one, which is left as it was. Else on a new one."""
    running = SparkSession.getActiveSession()
    try:
        session = running or _start(master)
        engine = Spark(session)
        try:
            yield engine
        finally:
            if running:
                engine.drop(*engine.names)
            else:
                session.stop()
    except (PySparkException, Py4JError) as error:
        raise ClusterError(f"{_cause(str(error))}\nThe database is as it was.") from error


class Spark:
    """An `Engine`. What it keeps lies on the executors' disks."""

    def __init__(self, session: SparkSession) -> None:
        self.session = session
        self.names: set[str] = set()
        self._prefix = f"longeval_{uuid4().hex[:8]}_"  # or a view might replace one of the user's

    def table(self, name: str, source: pa.Table | Sequence[Path]) -> None:
        if isinstance(source, Sequence):
            self.name(name, self.session.read.parquet(*map(str, source)))
        else:
            self.name(name, self.session.createDataFrame(source))

    def run(self, step: Step, parameters: Parameters | None = None, *, keep: bool = False) -> None:
        self.name(step.name, self._frame(step.sql, parameters), keep=keep)

    def map(self, name: str, sql: str, function: BatchFunction, schema: pa.Schema) -> None:
        self.name(name, mapped(self._frame(sql), partial(map, function), schema), keep=True)

    def gather(self, sql: str, function: BatchFunction, schema: pa.Schema) -> pa.Table:
        return mapped(self._frame(sql), partial(map, function), schema).toArrow()

    def fetch(self, sql: str, parameters: Parameters | None = None) -> pa.Table:
        return self._frame(sql, parameters).toArrow()

    def batches(self, sql: str, parameters: Parameters | None = None) -> Iterator[pa.RecordBatch]:
        return (batch for batch in self.fetch(sql, parameters).to_batches() if batch.num_rows)

    def drop(self, *names: str) -> None:
        for name in self.names.intersection(names):
            self.session.catalog.dropTempView(self._prefix + name)  # which frees what was kept
            self.names.remove(name)

    def name(self, name: str, frame: DataFrame, *, keep: bool = False) -> None:
        if keep:
            frame = self._without_plan(frame).persist(StorageLevel.DISK_ONLY)
        self.drop(name)
        self.names.add(name)
        frame.createTempView(self._prefix + name)
        if keep:
            frame.count()  # now, as its sources may be dropped

    def _without_plan(self, frame: DataFrame) -> DataFrame:
        """Or each step would plan all earlier ones again, once for every path that leads to them.

        Unlike after `localCheckpoint`, what is lost with an executor can still be recomputed.
        `toRdd` would carry the plan along for Spark's web page, which draws it once a path too.
        """
        rows, schema = frame._jdf.queryExecution().executedPlan().execute(), frame._jdf.schema()
        bare = self.session._jsparkSession.internalCreateDataFrame(rows, schema, False)
        return DataFrame(bare, self.session)

    def _frame(self, sql: str, parameters: Parameters | None = None) -> DataFrame:
        return self.session.sql(translate(sql, self._prefix), dict(parameters or {}))


def _start(master: str | None) -> SparkSession:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # spark-submit has made the settings
    master = master or (None if submitted else "local[*]")
    settings = _SETTINGS | ({"spark.master": master} if master else {})
    if not submitted:
        settings["spark.log.level"] = "FATAL"
        settings["spark.ui.showConsoleProgress"] = sys.stderr.isatty()
    if master and master.startswith("local"):
        settings |= _ON_THIS_MACHINE
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkSession.Builder().appName("longeval-cli").config(map=settings).getOrCreate()
    except PySparkRuntimeError as error:
        raise ClusterError(
            f"Spark did not start: {error} Check the master's URL, and that `java` is 17 or later."
        ) from error


def _cause(report: str) -> str:
    if ours := re.search(rf'{_MARK}(".*")', report):
        return str(json.loads(ours[1]))
    if missing := re.search(r"No module named '([\w.]+)'", report):
        return f"The executors' Python lacks {missing[1]}. Install it there; see docs/scaling.md."
    lines = [line.strip() for line in report.splitlines() if not line.startswith("\tat ")]
    causes = [line for line in lines if re.match(r"(Caused by)?[:\w. ]*(Error|Exception)\b", line)]
    return f"Spark failed: {(causes[-1] if causes else ' '.join(lines))[:1000]}"


def check_sendable(plugin: object, name: str) -> None:
    """A plug-in's file is not on the executors, so its code travels with each task."""
    for module in plugins.loaded():
        cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
    try:
        cloudpickle.dumps(plugin)  # type: ignore[no-untyped-call]
    except Exception as error:
        raise PluginError(
            f"{name} cannot be sent to the executors: {error}. "
            "Open files, locks and connections where they are used, not when the file is loaded."
        ) from error


def mapped(
    frame: DataFrame, function: Callable[[Tables], Iterable[pa.Table]], schema: pa.Schema
) -> DataFrame:
    """`mapInArrow` on tables that are never empty."""
    version = longeval_cli.__version__

    def on_executor(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            if longeval_cli.__version__ != version:
                raise ClusterError(f"The executors need longeval-cli {version}, as the driver has.")
            with plugins.guard():
                for table in function(pa.table(batch) for batch in batches if batch.num_rows):
                    yield from table.select(schema.names).cast(schema).combine_chunks().to_batches()
        except LongevalError as error:
            raise RuntimeError(_MARK + json.dumps(str(error))) from None

    return frame.mapInArrow(on_executor, from_arrow_schema(schema))

"""The scores file: a Parquet row per (query, document) pair, and what the scores came from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from longeval_cli.labels.models.base import Browsing, Fit, Sessions
from longeval_cli.selection.summary import Summary
from longeval_cli.support.columns import Flags, Floats, Ints, Lookup, encode, numbers, run_starts
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, is_gzip
from longeval_cli.support.terminal import notice

IDS = ("query_id", "doc_id")
# With strong signals: the score from clicks alone, and whether they raise the grade by one.
CLICK_SCORE, RAISED = "click_score", "raised"
CLICKS_ONLY = "clicks-only"  # the model's name where the log has no rankings

_PYTERRIER = {"qid": "query_id", "docno": "doc_id"}
_METADATA = b"longeval"
_UNFIT_ID = r"^$|[\s\pZ\x0b\x1c-\x1f\x85]"  # empty, or with anything that `str.split` splits at


@dataclass(frozen=True)
class Scores:
    """A scores file. `digest`, `selection` and `model` are None unless `train` wrote it."""

    path: Path | str  # or what messages call scores that are in no file
    table: pa.Table
    digest: str | None = None
    selection: Json | None = None
    model: Json | None = None

    @cached_property
    def query(self) -> Ints:
        """Each row's query, numbered from 0."""
        return encode(self.table["query_id"])[0]

    def to_table(self) -> pa.Table:
        """A row for each pair: query_id, doc_id, score, and the model's evidence."""
        return self.table

    def has(self, name: str) -> bool:
        return name in self.table.column_names

    def column(self, name: str) -> Floats:
        """A column that must hold finite numbers."""
        _require_column(self.path, self.table, name)
        column, types = self.table[name], pa.types
        if not any(is_a(column.type) for is_a in (types.is_integer, types.is_floating)):
            raise InputError(f"{self.path}: the column {name} holds {column.type}, not numbers.")
        values = numbers(column).astype(np.float64, copy=False)
        self.refuse(~np.isfinite(values), name, "It must be a finite number.")
        return values

    def flags(self, name: str) -> Flags:
        """A column that must hold true or false."""
        _require_column(self.path, self.table, name)
        column = self.table[name]
        if not pa.types.is_boolean(column.type) or column.null_count:
            raise InputError(f"{self.path}: the column {name} must hold only true and false.")
        return numbers(column)

    def refuse(self, wrong: Flags, name: str, remedy: str) -> None:
        """Raise an error about the column `name` in the first `wrong` row, if there is one."""
        if wrong.any():
            place = int(wrong.argmax())
            query, doc, value = (shorten(self.table[c][place].as_py()) for c in (*IDS, name))
            raise InputError(
                f"{self.path}, row {place + 1} (query {query}, document {doc}): "
                f"{name} is {value}. {remedy}"
            )


class ArrowExportable(Protocol):
    """An Arrow table, or a data frame of pandas or Polars."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


AnyScores = Scores | ArrowExportable | Mapping[str, Mapping[str, float]] | Path | str


def read_scores(given: AnyScores) -> Scores:
    """Check a scores file, a table or data frame, or `{query_id: {doc_id: score}}`.

    The ids may be in PyTerrier's columns, qid and docno. Columns other than `score` are checked
    when they are used.
    """
    if isinstance(given, Scores):
        return given
    path = Path(given) if isinstance(given, Path | str) else "The table of scores"
    table = _from_file(path) if isinstance(path, Path) else _from_memory(given)
    origin = _origin(path, table)
    for name in IDS:
        ids = _as_text(path, table, name)
        table = table.set_column(table.column_names.index(name), name, ids)
    if not table.num_rows:
        raise InputError(f"{path} holds no scores.")
    scores = Scores(path, table, *(origin.get(key) for key in ("digest", "selection", "model")))
    _check_pairs(scores)
    if scores.has("score"):
        scores.column("score")
    return scores


def _from_file(path: Path) -> pa.Table:
    with open(path, "rb") as stream:
        try:
            return pq.ParquetFile(stream).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is not a readable Parquet file ({error}). `longeval-cli train` writes one."
            ) from error


def _from_memory(given: Any) -> pa.Table:
    try:
        if isinstance(given, Mapping):
            pairs = [(q, doc, score) for q, docs in given.items() for doc, score in docs.items()]
            given = {name: [pair[n] for pair in pairs] for n, name in enumerate((*IDS, "score"))}
        table = pa.table(given)
    except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Scores are a path, a table, a data frame or a dict of dicts, and these fail: {error}"
        ) from error
    names = table.column_names
    ours = {theirs: name for theirs, name in _PYTERRIER.items() if name not in names}
    renamed = [ours.get(name, name) for name in names]
    return table.rename_columns(renamed).replace_schema_metadata(table.schema.metadata)


def scores_path(path: Path | str) -> Path:
    if is_gzip(path := Path(path)):
        raise InputError(f"{path}: a scores file is compressed already. Name it *.parquet.")
    return path


def scores_bytes(parts: Iterable[pa.Table], *, digest: str, selection: Json, model: Json) -> bytes:
    """The scores file that holds these rows, a row group for each part. There is at least one."""
    origin = json.dumps({"digest": digest, "selection": selection, "model": model}, allow_nan=False)
    parts, sink = iter(parts), pa.BufferOutputStream()
    first = next(parts)
    schema = first.schema.with_metadata({_METADATA: origin})
    repeating = ["query_id", "query_sessions", "clicks", "mean_rank"]
    with pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=repeating, write_statistics=False
    ) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
    return bytes(sink.getvalue())


def _origin(path: Path | str, table: pa.Table) -> Json:
    try:
        return dict(json.loads((table.schema.metadata or {}).get(_METADATA, b"{}")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has damaged metadata. Run `longeval-cli train` again.") from error


def _require_column(path: Path | str, table: pa.Table, name: str) -> None:
    if table.column_names.count(name) != 1:
        present = some(table.column_names, limit=20)
        raise InputError(f"{path} needs one column {name!r}. Its columns are: {present}.")


def _as_text(path: Path | str, table: pa.Table, name: str) -> pa.ChunkedArray:
    _require_column(path, table, name)
    kind, types = table[name].type, pa.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    fitting = (types.is_string, types.is_large_string, types.is_string_view, types.is_integer)
    if not any(is_a(kind) for is_a in fitting):
        raise InputError(f"{path}: the column {name} holds {kind}. Write the ids as text.")
    return table[name].cast(pa.string())


def _check_pairs(scores: Scores) -> None:
    pair = np.zeros(scores.table.num_rows, np.int64)
    for name in IDS:
        codes, ids = encode(scores.table[name].fill_null(""))
        unfit = numbers(pc.match_substring_regex(ids, _UNFIT_ID))
        scores.refuse(unfit[codes], name, "An id in qrels cannot be empty or hold whitespace.")
        pair = pair << 32 | codes
    order = np.argsort(pair, kind="stable")
    repeated = np.zeros(len(pair), bool)
    repeated[order] = ~run_starts(pair[order])
    scores.refuse(repeated, "doc_id", "An earlier row has the same pair. Keep one row per pair.")


# The privacy gate on labels: enough users clicked on the query, and were shown the pair.

_CLICKED, _SHOWN = "clicked_by_enough", "shown_to_enough"


def gate_columns(summary: Summary) -> dict[str, Flags]:
    """For a scores file: a flag for each row of the summary's pairs."""
    query = numbers(summary.counts.pairs["query"])
    return {_CLICKED: summary.clicked_by_enough[query], _SHOWN: summary.shown_to_enough}


def gated(scores: Scores, summary: Summary) -> Scores:
    """With the summary's gate, if the file lacks it. All its pairs are in the summary."""
    if scores.has(_CLICKED) and scores.has(_SHOWN):
        return scores
    pairs, table = summary.counts.pairs, scores.table
    query_ids = summary.queries["query_id"].take(pairs["query"])
    shown = Lookup(pc.binary_join_element_wise(query_ids, pairs["doc_id"], " "))
    row = shown.find(pc.binary_join_element_wise(*table.select(IDS).columns, " "))
    for name, flags in gate_columns(summary).items():
        table = table.drop_columns([name] * scores.has(name)).append_column(name, [flags[row]])
    return replace(scores, table=table)


def passes_gate(scores: Scores) -> tuple[Flags, Flags]:
    """For each row: whether enough users clicked on its query, and whether enough were shown it."""
    if scores.has(_CLICKED) and scores.has(_SHOWN):
        return scores.flags(_CLICKED), scores.flags(_SHOWN)
    least = (scores.selection or {}).get("privacy", {}).get("min_users", 1)
    if least <= 1 or not (scores.has("clicks") and scores.has("query_sessions")):
        everything = np.ones(scores.table.num_rows, bool)
        return everything, everything
    notice(
        f"{scores.path} does not say how many users are behind its clicks, so each search counts "
        f"as a user for `min_users` ({least}). Run `longeval-cli train` again before you publish."
    )
    clicks = np.bincount(scores.query, scores.column("clicks"))
    return clicks[scores.query] >= least, scores.column("query_sessions") >= least


# A scores file is also the saved model: its rows are the id map, and it holds all parameters.


def to_save(fit: Fit) -> tuple[dict[str, Floats], Json]:
    """The further columns and parameters that `load_model` needs."""
    if (browsing := fit.browsing) is None:
        return {}, {}
    columns = {}
    if not np.array_equal(browsing.attraction, fit.score):
        columns["attraction"] = browsing.attraction
    if browsing.satisfaction is not None:
        columns["satisfaction"] = browsing.satisfaction
    parameters = {
        "examination": browsing.examination.tolist(),
        "after_click": browsing.after_click.tolist(),
        "after_skip": float(browsing.after_skip),
    }
    return columns, {"browsing": parameters}


@dataclass(frozen=True)
class SavedModel:
    name: str
    browsing: Browsing
    _scores: Scores

    def score(self, query_id: str, doc_ids: Sequence[str]) -> list[float | None]:
        """Each document's score, or None where the query never showed it."""
        column = self._scores.table["score"]
        return [None if row < 0 else column[row].as_py() for row in self._rows(query_id, doc_ids)]

    def predict_clicks(
        self,
        query_id: str,
        doc_ids: Sequence[str],
        clicks: Sequence[bool] | None = None,
        *,
        first_rank: int = 1,
    ) -> list[float]:
        """Each result's chance of a click, given the `clicks` above it (by default none).

        An unknown document is like the mean one of its rank. As in training, a click belongs to
        a document's first showing, so a second showing gets 0.
        """
        clicks = [False] * len(doc_ids) if clicks is None else clicks
        if len(clicks) != len(doc_ids) or first_rank < 1:
            raise InputError("A ranking needs a click flag per document, and ranks from 1.")
        if not len(doc_ids):
            return []
        first = np.sort(np.unique(doc_ids, return_index=True)[1])
        pair, clicked = self._rows(query_id, doc_ids)[first], np.array(clicks, bool)[first]
        session = Sessions(np.array([len(first)]), np.ones(1), pair, first + first_rank, clicked)
        chance = np.zeros(len(doc_ids))
        chance[first] = self.browsing.predict_any(session, self._scores.column("mean_rank"))
        return [float(value) for value in chance]

    @cached_property
    def _pairs(self) -> Lookup:
        return Lookup(pc.binary_join_element_wise(*(self._scores.table[n] for n in IDS), " "))

    def _rows(self, query_id: str, doc_ids: Sequence[str]) -> Ints:
        return self._pairs.find(pa.array([f"{query_id} {doc}" for doc in doc_ids], pa.string()))


def load_model(path: Path | str) -> SavedModel:
    """The model in a scores file that `train` wrote."""
    scores = read_scores(path)
    if not scores.model or "browsing" not in scores.model:
        raise InputError(f"{path} holds scores, but no model. `longeval-cli train` writes both.")
    saved = scores.model["browsing"]
    browsing = Browsing(
        scores.column("attraction" if scores.has("attraction") else "score"),
        np.array(saved["examination"]),
        scores.column("satisfaction") if scores.has("satisfaction") else None,
        np.array(saved["after_click"]),
        saved["after_skip"],
    )
    return SavedModel(scores.model["name"], browsing, scores)

"""The scores file: a Parquet row per (query, document) pair, and what the scores came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from longeval_cli.evaluation.trec.loader import Source, is_path
from longeval_cli.labels.browsing import Browsing, Fit, Sessions
from longeval_cli.selection.summary import Summary
from longeval_cli.support.arrays import Flags, Ints, Reals
from longeval_cli.support.columns import Column, Lookup, encode, numbers
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, is_gzip
from longeval_cli.support.terminal import notice

IDS = ("query_id", "doc_id")
CLICKS_ONLY = "clicks-only"  # the model's name where the log has no rankings

# The privacy gate on labels: enough users clicked on the query, and were shown the pair.
_CLICKED, _SHOWN = "clicked_by_enough", "shown_to_enough"
_METADATA = b"longeval"
_ROW_GROUP = 131_072  # query ids are spelt out for only this many rows at once
_TEXT = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_integer)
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

    def has(self, *names: str) -> bool:
        return {*names} <= {*self.table.column_names}

    def column(self, name: str) -> Reals:
        """A column that must hold finite numbers."""
        column = self._typed(name, "numbers", pa.types.is_integer, pa.types.is_floating)
        values = numbers(column).astype(np.float64, copy=False)
        self.refuse(~np.isfinite(values), name, "It must be a finite number.")
        return values

    def flags(self, name: str) -> Flags:
        """A column that must hold true or false."""
        column = self._typed(name, "true and false", pa.types.is_boolean)
        self.refuse(numbers(column.is_null()), name, "It must be true or false.")
        return numbers(column)

    def refuse(self, wrong: Flags, name: str, remedy: str) -> None:
        """Raise an error about the column `name` in the first `wrong` row, if there is one."""
        if wrong.any():
            place = int(wrong.argmax())
            query, doc, value = (shorten(self.table[c][place].as_py()) for c in (*IDS, name))
            row = f"{self.path}, row {place + 1} (query {query}, document {doc})"
            raise InputError(f"{row}: {name} is {value}. {remedy}")

    def _typed(self, name: str, what: str, *fitting: Any) -> pa.ChunkedArray:
        if self.table.column_names.count(name) != 1:
            present = some(self.table.column_names, limit=20)
            raise InputError(f"{self.path} needs one column {name!r}. Its columns are: {present}.")
        column = self.table[name]
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if not any(is_a(kind) for is_a in fitting):
            raise InputError(f"{self.path}: the column {name} holds {kind}, not {what}.")
        return column


AnyScores = Scores | Source


def read_scores(given: AnyScores) -> Scores:
    """Check a scores file, a table or data frame, or `{query_id: {doc_id: score}}`.

    The ids may be in PyTerrier's columns, qid and docno. Columns other than `score` are checked
    when they are used.
    """
    if isinstance(given, Scores):
        return given
    path = Path(given) if is_path(given) else "The table of scores"
    problem = f"{path} is not a readable Parquet file, such as `longeval-cli train` writes"
    table = read_parquet(path, problem) if isinstance(path, Path) else _from_memory(given)
    try:
        origin = dict(json.loads((table.schema.metadata or {}).get(_METADATA, b"{}")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has damaged metadata. Run `longeval-cli train` again.") from error
    for name, other in zip(IDS, ("qid", "docno"), strict=True):
        found = other if {name, other} & {*table.column_names} == {other} else name
        ids = Scores(path, table)._typed(found, "ids as text", *_TEXT).cast(pa.string())
        table = table.set_column(table.column_names.index(found), name, ids)
    if not table.num_rows:
        raise InputError(f"{path} holds no scores.")
    scores = Scores(path, table, *map(origin.get, ("digest", "selection", "model")))
    pair = np.zeros(table.num_rows, np.int64)
    for name in IDS:
        codes, ids = encode(table[name].fill_null(""))
        unfit = numbers(pc.match_substring_regex(ids, _UNFIT_ID))
        scores.refuse(unfit[codes], name, "An id in qrels cannot be empty or hold whitespace.")
        pair = pair << 32 | codes
    repeated = np.ones(len(pair), bool)
    repeated[np.unique(pair, return_index=True)[1]] = False
    scores.refuse(repeated, "doc_id", "An earlier row has the same pair. Keep one row per pair.")
    if scores.has("score"):
        scores.column("score")
    return scores


def read_parquet(path: Path | str, problem: str) -> pa.Table:
    with open(path, "rb") as stream:
        try:
            return pq.ParquetFile(stream).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{problem}: {error}") from error


def _from_memory(given: Any) -> pa.Table:
    try:
        if isinstance(given, Mapping):
            pairs = [(q, doc, score) for q, docs in given.items() for doc, score in docs.items()]
            given = {name: [pair[n] for pair in pairs] for n, name in enumerate((*IDS, "score"))}
        return pa.table(given)
    except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Scores are a path, a table, a data frame or a dict of dicts, and these fail: {error}"
        ) from error


def scores_path(path: Path | str) -> Path:
    if is_gzip(path := Path(path)):
        raise InputError(f"{path}: a scores file is compressed already. Name it *.parquet.")
    return path


def scores_bytes(
    summary: Summary, columns: Mapping[str, Ints], model: Json, only: Flags | None = None
) -> bytes:
    """The scores file, given `columns` with a value for each of the summary's pairs."""
    pairs, sink = summary.counts.pairs, pa.BufferOutputStream()
    table = pa.table({"query": pairs["query"], "doc_id": pairs["doc_id"], **columns})
    table = _with_gate(table, summary, slice(None))
    table = table if only is None else table.filter(only)
    origin = {"digest": summary.digest, "selection": summary.selection, "model": model}
    schema = table.schema.set(0, pa.field("query_id", pa.string()))
    schema = schema.with_metadata({_METADATA: json.dumps(origin, allow_nan=False)})
    repeating = ["query_id", "query_sessions", "clicks", "mean_rank"]
    with pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=repeating, write_statistics=False
    ) as writer:
        for start in range(0, table.num_rows, _ROW_GROUP):
            part = table.slice(start, _ROW_GROUP)
            part = part.set_column(0, "query_id", summary.queries["query_id"].take(part["query"]))
            writer.write_table(part.combine_chunks())  # or the chunks would decide the bytes
    return bytes(sink.getvalue())


def ids_of(summary: Summary) -> pa.Table:
    """The `IDS` of the summary's pairs."""
    pairs = summary.counts.pairs
    return pa.table([summary.queries["query_id"].take(pairs["query"]), pairs["doc_id"]], IDS)


def pair_keys(query: Column, doc_id: Column) -> Column:
    """A text for each pair, to look it up by."""
    return pc.binary_join_element_wise(query.cast(pa.string()), doc_id, " ")


def _with_gate(table: pa.Table, summary: Summary, pair: Ints | slice) -> pa.Table:
    clicked = summary.clicked_by_enough[numbers(summary.counts.pairs["query"])]
    for name, flags in {_CLICKED: clicked, _SHOWN: summary.shown_to_enough}.items():
        table = table.drop_columns([name] if name in table.column_names else [])
        table = table.append_column(name, [flags[pair]])
    return table


def gated(scores: Scores, summary: Summary) -> Scores:
    """With the summary's gate, if the file lacks it. All its pairs are in the summary."""
    if scores.has(_CLICKED, _SHOWN):
        return scores
    known, own = (pair_keys(*each.select(IDS).columns) for each in (ids_of(summary), scores.table))
    return replace(scores, table=_with_gate(scores.table, summary, Lookup(known).find(own)))


def passes_gate(scores: Scores) -> tuple[Flags, Flags]:
    """For each row: whether enough users clicked on its query, and whether enough were shown it."""
    if scores.has(_CLICKED, _SHOWN):
        return scores.flags(_CLICKED), scores.flags(_SHOWN)
    least = (scores.selection or {}).get("privacy", {}).get("min_users", 1)
    if least <= 1 or not scores.has("clicks", "query_sessions"):
        return np.ones(len(scores.table), bool), np.ones(len(scores.table), bool)
    notice(
        f"{scores.path} does not say how many users are behind its clicks, so each search counts "
        f"as a user for `min_users` ({least}). Run `longeval-cli train` again before you publish."
    )
    clicks = np.bincount(scores.query, scores.column("clicks"))
    return clicks[scores.query] >= least, scores.column("query_sessions") >= least


# A scores file is also the saved model: its rows are the id map, and it holds all parameters.


def to_save(fit: Fit) -> tuple[dict[str, Ints], Json]:
    """The file's columns and parameters, with all that `load_model` needs."""
    columns, browsing = {"score": fit.score, **fit.evidence}, fit.browsing
    if not np.array_equal(browsing.attraction, fit.score):
        columns["attraction"] = browsing.attraction
    if browsing.satisfaction is not None:
        columns["satisfaction"] = browsing.satisfaction
    saved = {name: getattr(browsing, name).tolist() for name in ("examination", "after_click")}
    return columns, fit.parameters | {"browsing": saved | {"after_skip": browsing.after_skip}}


class SavedModel:
    """A fitted click model, with the pairs that it knows."""

    def __init__(self, scores: Scores, name: str, saved: Json) -> None:
        attraction = scores.column("attraction" if scores.has("attraction") else "score")
        satisfaction = scores.column("satisfaction") if scores.has("satisfaction") else None
        curve, after_click = np.array(saved["examination"]), np.array(saved["after_click"])
        self.browsing = Browsing(attraction, curve, satisfaction, after_click, saved["after_skip"])
        self.name, self._scores = name, scores
        self._pairs = Lookup(pair_keys(scores.table["query_id"], scores.table["doc_id"]))

    def score(self, query_id: str, doc_ids: Sequence[str]) -> list[float | None]:
        """Each document's score, or None where the query never showed it."""
        column = self._scores.table["score"]
        return [None if row < 0 else column[row].as_py() for row in self._rows(query_id, doc_ids)]

    def predict_clicks(
        self, query_id: str, doc_ids: Sequence[str], clicks: Sequence[bool] | None = None
    ) -> list[float]:
        """Each result's chance of a click, given the `clicks` above it (by default none).

        An unknown document is like the mean one of its rank. As in training, a click belongs to
        a document's first showing, so a second showing gets 0.
        """
        clicks = [False] * len(doc_ids) if clicks is None else clicks
        if len(clicks) != len(doc_ids):
            raise InputError("A ranking needs a click flag per document.")
        if not len(doc_ids):
            return []
        first = np.sort(np.unique(doc_ids, return_index=True)[1])
        pair, clicked = self._rows(query_id, doc_ids)[first], np.array(clicks, bool)[first]
        session = Sessions(np.array([len(first)]), np.ones(1), pair, first + 1, clicked)
        chance = np.zeros(len(doc_ids))
        chance[first] = self.browsing.predict_any(session, self._scores.column("mean_rank"))
        return [float(value) for value in chance]

    def _rows(self, query_id: str, doc_ids: Sequence[str]) -> Ints:
        return self._pairs.find(pa.array([f"{query_id} {doc}" for doc in doc_ids], pa.string()))


def load_model(path: Path | str) -> SavedModel:
    """The model in a scores file that `train` wrote."""
    scores = read_scores(path)
    if not scores.model or not (saved := scores.model.get("browsing")):
        raise InputError(f"{path} holds scores, but no model. `longeval-cli train` writes both.")
    return SavedModel(scores, scores.model["name"], saved)

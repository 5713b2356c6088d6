"""The numbers by which a CLAX model knows (query, document) pairs."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from longeval_cli.selection.summary import Summary
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import write_bytes

_SCHEMA = pa.schema({"query_id": pa.string(), "doc_id": pa.string()})


class QueryDocIdMap(Mapping[tuple[str, str], int]):
    """`ids[query_id, doc_id]` counts from 1, in the order of the ids. CLAX pads with 0."""

    def __init__(self, pairs: pa.Table) -> None:
        self.pairs = pairs

    @classmethod
    def of(cls, summary: Summary) -> Self:
        pairs = summary.counts.pairs
        query_id = summary.queries["query_id"].take(pairs["query"])
        return cls(pa.table([query_id, pairs["doc_id"]], schema=_SCHEMA))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        problem = f"{path} is not a file that `QueryDocIdMap.save` wrote"
        with open(path, "rb") as stream:
            try:
                pairs = pq.ParquetFile(stream).read()
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{problem}: {error}") from error
        if pairs.schema != _SCHEMA:
            raise InputError(f"{problem}: its columns are {', '.join(pairs.column_names)}.")
        return cls(pairs)

    def save(self, path: Path | str) -> None:
        """As Parquet. A pair's number is its row, from 1."""
        with write_bytes(Path(path)) as stream:
            pq.write_table(self.pairs.combine_chunks(), stream, compression="zstd")

    def __len__(self) -> int:
        return int(self.pairs.num_rows)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return rows(self.pairs)

    def __getitem__(self, pair: tuple[str, str]) -> int:
        return self._numbers[pair]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QueryDocIdMap) and self.pairs.equals(other.pairs)

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {pair: number for number, pair in enumerate(self, 1)}

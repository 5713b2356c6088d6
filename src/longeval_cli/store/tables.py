"""The schema. `migrations/` builds the same one, and a test keeps the two equal.

Times are microseconds since 1970 in UTC.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, Text

REVISION = "0002"

metadata = sa.MetaData()

# Byte order on every database, so that "first" and "sorted" mean the same everywhere.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")

_Columns = list[sa.Column[Any]]


def _key(*texts: str, **others: Any) -> _Columns:
    kinds = dict.fromkeys(texts, _TEXT) | others
    return [sa.Column(n, kind, primary_key=True, autoincrement=False) for n, kind in kinds.items()]


def _values(*texts: str, nullable: bool = False, **others: Any) -> _Columns:
    kinds = dict.fromkeys(texts, _TEXT) | others
    return [sa.Column(name, kind, nullable=nullable) for name, kind in kinds.items()]


def _table(name: str, *groups: _Columns, clustered: bool = False) -> sa.Table:
    columns = (column for group in groups for column in group)
    return sa.Table(name, metadata, *columns, sqlite_with_rowid=not clustered)


# One row. `aggregated`: the searches stayed on a cluster, and only their summaries are here.
log_state = _table("log_state", _values(aggregated=Boolean))

unfinished_imports = _table("unfinished_imports", _key("path", "kind"))

forgotten = _table("forgotten", _key("digest"), clustered=True)

# The log's catalogue; see `segments.Segment`.
segments = _table(
    "segments", _key("digest"), _values("kind", "period", size=BigInteger, days=JSON, types=JSON)
)

classifications = _table(
    "classifications",
    [sa.Column("id", Integer, primary_key=True)],
    _values("level", "name", "snapshot", parameters=JSON),
    _values("origin", "recipe", basis=JSON, complete=Boolean, digest=_TEXT),
)

verdicts = _table(
    "verdicts",
    _key(classification=Integer, subject=_TEXT),
    _values("label"),
    _values(value=Double, confidence=Double, nullable=True),
    clustered=True,
)

cache = _table("cache", _key("key"), _values("digest", details=JSON))

training_runs = _table(
    "training_runs", _key("run"), _values("snapshot", "model", pairs=BigInteger, details=JSON)
)

# Arrow and Parquet data of segments, cached results, training runs and members. Each is read whole.
blobs = _table("blobs", _key("owner", part=Integer), _values(data=LargeBinary))

document_versions = _table(
    "document_versions",
    _key("version"),  # SHA-256 of the content, the id included
    _values("doc_id"),
    _values(title=Text, abstract=Text, full_text=Text, published_at=BigInteger, nullable=True),
    _values(details=Text),
)

document_fetches = _table(
    "document_fetches",
    _key("doc_id"),
    _values("status"),
    _values("version", nullable=True),
    clustered=True,
)

document_candidates = _table(
    "document_candidates", _key("snapshot", "pool", "doc_id"), clustered=True
)

# The members of each are a blob, under this digest.
selections = _table("selections", _key("snapshot"), _values("digest"))

# See `documents.Shard`.
document_shards = _table(
    "document_shards",
    _key("recipe"),
    _values("first_id", "versions", fields=JSON, sha256=_TEXT, data=LargeBinary),
)

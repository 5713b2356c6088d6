"""The schema. `migrations/` builds the same one, and a test keeps the two equal.

Times are microseconds since 1970 in UTC.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0002"

metadata = MetaData()

# Byte order on every database, so that "first" and "sorted" mean the same everywhere.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def _key(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _value(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _clustered(name: str, *columns: Column[Any]) -> Table:
    return Table(name, metadata, *columns, sqlite_with_rowid=False)


# One row. `aggregated`: the searches stayed on a cluster, and only their summaries are here.
log_state = Table("log_state", metadata, _value("aggregated", Boolean))

unfinished_imports = Table("unfinished_imports", metadata, _key("path"), _key("kind"))

forgotten = _clustered("forgotten", _key("digest"))

# The log's catalogue; see `segments.Segment`.
segments = Table(
    "segments",
    metadata,
    _key("digest"),
    _value("kind"),
    _value("period"),
    _value("size", BigInteger),
    _value("days", JSON),
    _value("types", JSON),
)

classifications = Table(
    "classifications",
    metadata,
    Column("id", Integer, primary_key=True),
    _value("level"),
    _value("name"),
    _value("snapshot"),
    _value("parameters", JSON),
    _value("origin"),
    _value("recipe"),
    _value("basis", JSON),
    _value("complete", Boolean),
    _value("digest"),
)

verdicts = _clustered(
    "verdicts",
    _key("classification", Integer),
    _key("subject"),
    _value("label"),
    Column("value", Double),
    Column("confidence", Double),
)

cache = Table("cache", metadata, _key("key"), _value("digest"), _value("details", JSON))

training_runs = Table(
    "training_runs",
    metadata,
    _key("run"),
    _value("snapshot"),
    _value("model"),
    _value("pairs", BigInteger),
    _value("details", JSON),
)

# Arrow and Parquet data of segments, cached results, training runs and members. Each is read whole.
blobs = Table("blobs", metadata, _key("owner"), _key("part", Integer), _value("data", LargeBinary))

document_versions = Table(
    "document_versions",
    metadata,
    _key("version"),  # SHA-256 of the content, the id included
    _value("doc_id"),
    Column("title", Text),
    Column("abstract", Text),
    Column("full_text", Text),
    Column("published_at", BigInteger),
    _value("details", Text),
)

document_fetches = _clustered(
    "document_fetches", _key("doc_id"), _value("status"), Column("version", _TEXT)
)

document_candidates = _clustered(
    "document_candidates", _key("snapshot"), _key("pool"), _key("doc_id")
)

# The members of each are a blob, of which this is the digest.
selections = Table("selections", metadata, _key("snapshot"), _value("digest"))

# See `documents.Shard`.
document_shards = Table(
    "document_shards",
    metadata,
    _key("recipe"),
    *map(_value, ("first_id", "versions")),
    _value("fields", JSON),
    _value("sha256"),
    _value("data", LargeBinary),
)

"""A snapshot's documents, as a search engine takes them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from longeval_cli.indexing.analysis import DEFAULT_FIELDS, field_texts
from longeval_cli.snapshot.reader import document_files, read_documents
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import sha256


def checksums(snapshot: Path) -> list[str]:
    """Of the files that hold the documents."""
    files = document_files(snapshot)
    if not files:
        raise InputError(
            f"{snapshot} has no documents/*.jsonl[.gz] to search. "
            "Export the snapshot with `export snapshot --documents`."
        )
    return [sha256(path) for path in files]


def read_texts(
    snapshot: Path, fields: tuple[str, ...], used: Counter[str] | None = None
) -> Iterator[tuple[str, str]]:
    """Each document's id, and its fields joined by spaces. `used` counts those that had text."""
    keys: set[str] = set()
    for document in read_documents(snapshot):
        keys.update(document)
        texts = field_texts(document, fields)
        if used is not None:
            used.update(texts.keys())
        yield document["id"], " ".join(texts.values())
    place = snapshot / "documents"
    if not keys:
        raise InputError(f"The files in {place} hold no documents.")
    missing = [name for name in fields if keys.isdisjoint(name.split("|"))]
    # One of the default fields is enough: nobody asked for the other.
    if len(missing) > (1 if fields == DEFAULT_FIELDS else 0):
        raise InputError(
            f"No document in {place} has the field {missing[0]!r}. "
            f"Set --fields, or a collection's `fields`. {one_of(missing[0], keys)}"
        )

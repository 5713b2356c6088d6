"""A snapshot's documents, as a search engine takes them."""

from collections.abc import Iterator
from pathlib import Path

from longeval_cli.indexing.analysis import DEFAULT_FIELDS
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


def read_texts(snapshot: Path, fields: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each document's id, and its fields joined by spaces."""
    keys: set[str] = set()
    for document in read_documents(snapshot):
        keys.update(document)
        yield document["id"], " ".join([_text(document.get(name)) for name in fields])
    place = snapshot / "documents"
    if not keys:
        raise InputError(f"The files in {place} hold no documents.")
    missing = [name for name in fields if name not in keys]
    # One of the default fields is enough: nobody asked for the other.
    if len(missing) > (1 if fields == DEFAULT_FIELDS else 0):
        raise InputError(
            f"No document in {place} has the field {missing[0]!r}. "
            f"Set --fields. {one_of(missing[0], keys)}"
        )


def _text(value: object) -> str:
    """A field's text, also where it is a list such as the authors."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "" if value is None else str(value)

"""The names in a snapshot's folder, and the keys of its manifest that the publisher chooses."""

from pathlib import Path

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import Json, sha256

MANIFEST, CARD, QUERIES, QRELS = "manifest.json", "README.md", "queries.tsv.gz", "qrels.trec.gz"
TOPICS = "topics.jsonl"
LABELS = "labels.json"  # beside withheld qrels: the manifest's sections in full
QUERIES_HEADER = "query_id\tquery"


def imprint(name: str | None, licence: str | None) -> Json:
    """Without a name `collection` is absent, so that loaders fall back on the folder's name."""
    licence = " ".join((licence or "").split()) or None
    if name is None:
        return {"licence": licence}
    if not name.strip() or "/" in name or not name.isprintable():
        raise InputError(
            f"The collection's name {shorten(name)} cannot start a dataset id. "
            "Choose one line of text without a slash."
        )
    return {"collection": name.strip(), "licence": licence}


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path) for path in files}


def is_litter(name: str) -> bool:
    """Whether a file manager or an archiver adds files of this name by itself."""
    litter = {".ds_store", "thumbs.db", "desktop.ini", ".directory", "__macosx"}
    return name.lower() in litter or name.startswith("._") or name.endswith(":Zone.Identifier")

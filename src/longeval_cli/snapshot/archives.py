"""What an organiser uploads: an archive for each published version, checksums and a README.

An archive is a plain tar file. Its members are gzipped already, and compressing them again would
make its bytes depend on the version of zlib.
"""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from longeval_cli.snapshot.card import code
from longeval_cli.snapshot.manifest import CARD, MANIFEST, REVEALING
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import read_json, remove_partials, sha256, write_bytes

SUMS = "SHA256SUMS"
_CHUNK = 1 << 20
_MODIFIED = 946_684_800  # 2000-01-01, as some file systems hold no date before 1980
_COLUMNS = [
    "snapshot",
    "version",
    "from",
    "until",
    "queries",
    "documents",
    "qrels",
    "archive",
    "bytes",
    "reason",
]

_USAGE = f"""\
## Verify and load

Put the archives and `{SUMS}` into one folder, and run there:

```sh
sha256sum -c {SUMS}
mkdir release
for archive in ./*.tar; do tar -xf "$archive" -C release; done
longeval-cli verify release
```

Each snapshot has a `{CARD}` of its own, which says what its files hold and how they were made.

In Python:

```python
from longeval_cli import open_release

for snapshot in open_release("release"):
    print(snapshot.name, len(snapshot.queries))
```

For other tools, such as Hugging Face's `datasets` or BEIR, see `longeval-cli convert --help`."""


def write_upload(snapshots: Sequence[Snapshot], folder: Path) -> list[Path]:
    """Bring `folder` up to date with all published versions, and return the files to upload.

    An archive that is there is checked, never changed. Nor is a file that was not written here.
    """
    ordered = sorted(snapshots, key=lambda each: (each.start, each.version))
    archives = {folder / f"{each.folder.name}.tar": each for each in ordered}
    digests = {path: _digest(each, path) for path, each in archives.items()}
    _check_ours(folder, digests)
    remove_partials(folder, {SUMS, CARD, *(path.name for path in archives)})
    for path, snapshot in archives.items():
        if not path.exists():
            _write(path, _tar(snapshot))
    _write(folder / SUMS, (_sum_line(path, digests[path]) for path in archives))
    readme = _readme(archives).encode()
    _write(folder / CARD, [readme, _seal(readme)])
    return [*archives, folder / SUMS, folder / CARD]


def _tar(snapshot: Snapshot) -> Iterator[bytes]:
    """The archive's bytes. Each file is checked as it passes, so what is checked is what goes."""
    manifest = snapshot.folder / MANIFEST
    listed = {MANIFEST: sha256(manifest), **dict(sorted(snapshot.facts.files.items()))}
    if read_json(manifest) != snapshot.manifest:
        raise _damaged(manifest, "has changed")
    withheld = REVEALING if snapshot.is_withheld else ()
    for name, expected in listed.items():
        path = snapshot.folder / name
        if Path(name).anchor or ".." in Path(name).parts or name in withheld:
            raise _damaged(manifest, f"lists {shorten(name)}, which is no public file of it")
        if not path.is_file():
            raise _damaged(path, "is missing")
        member = tarfile.TarInfo(f"{snapshot.folder.name}/{name}")  # mode 644, and no owner
        member.size, member.mtime = path.stat().st_size, _MODIFIED
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8")
        digest = hashlib.sha256()
        with open(path, "rb") as stream:
            while chunk := stream.read(_CHUNK):
                digest.update(chunk)
                yield chunk
            if (digest.hexdigest(), stream.tell()) != (expected, member.size):
                raise _damaged(path, "is not the file that was released")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Restore the snapshot as it was published.")


def _digest(snapshot: Snapshot, archive: Path) -> str:
    """The checksum that the archive must have, whether or not it is there yet."""
    digest = hashlib.sha256()
    for chunk in _tar(snapshot):
        digest.update(chunk)
    if archive.exists() and sha256(archive) != digest.hexdigest():
        raise InputError(
            f"{archive} is not the archive of {snapshot.folder}, and is never overwritten. "
            "Move it away to have it written again."
        )
    return digest.hexdigest()


def _check_ours(folder: Path, digests: dict[Path, str]) -> None:
    """Each file shows by itself that it is ours, so a kill between the two leaves no doubt."""
    if (readme := folder / CARD).exists():
        text = readme.read_bytes()
        body = text[: -len(_seal(b""))]
        if text != body + _seal(body):
            raise _not_ours(readme)
    if (sums := folder / SUMS).exists():
        known = {_sum_line(path, digest) for path, digest in digests.items()}
        if not known.issuperset(sums.read_bytes().splitlines(keepends=True)):
            raise _not_ours(sums)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} was changed, or was not written for this release, and is never overwritten. "
        "Move it away to have it written again."
    )


def _sum_line(archive: Path, digest: str) -> bytes:
    return f"{digest}  {archive.name}\n".encode()


def _seal(text: bytes) -> bytes:
    return f"<!-- longeval-cli {hashlib.sha256(text).hexdigest()} -->\n".encode()


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with write_bytes(path) as stream:
        stream.writelines(chunks)


def _readme(archives: dict[Path, Snapshot]) -> str:
    """Made from the public manifests alone, so it can reveal no more than they do."""
    snapshots = list(archives.values())
    latest = list({each.name: each for each in snapshots}.values())
    names = [name for each in snapshots if (name := each.facts.collection)]
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_row, archives, snapshots)]
    blocks = [
        f"# {code(names[-1]) if names else 'A longitudinal test collection'}",
        "An information-retrieval test collection, made from a search log with longeval-cli. "
        "Each snapshot covers the searches of one period (UTC, without its end).",
        "## Snapshots",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "A published archive never changes. A correction is a new version: use a snapshot's "
        "latest, and name the version when you report a result.",
        "## What is withheld",
        _withheld(latest),
        "## Licence",
        _licences(snapshots),
        _USAGE,
    ]
    return "\n\n".join(blocks) + "\n\n"


def _row(archive: Path, snapshot: Snapshot) -> list[str]:
    revises = snapshot.facts.revises
    cells = [
        code(snapshot.name),
        str(snapshot.version),
        *(
            f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
            for time in (snapshot.start, snapshot.end)
        ),
        f"{len(snapshot.queries):,}",
        f"{snapshot.document_count:,}" if snapshot.has_documents else "not included",
        "withheld" if snapshot.is_withheld else "included",
        code(archive.name),
        f"{archive.stat().st_size:,}",
        code(revises.reason) if revises else "",
    ]
    return [cell.replace("|", "\\|") for cell in cells]


def _withheld(latest: list[Snapshot]) -> str:
    if names := [code(each.name) for each in latest if each.is_withheld]:
        return (
            f"The publisher withholds the qrels of {', '.join(names)}, and all that reveals them. "
            "The manifests have their checksums, so they can be checked once they are released."
        )
    return "Nothing: the latest version of each snapshot has its qrels."


def _licences(snapshots: list[Snapshot]) -> str:
    covered: dict[str, list[str]] = {}
    for each in snapshots:
        licence = each.facts.licence
        text = code(licence) if licence else "No licence is stated. Ask the publisher before use."
        covered.setdefault(text, []).append(code(each.folder.name))
    if len(covered) == 1:
        return next(iter(covered))
    return "\n".join(f"- {', '.join(names)}: {text}" for text, names in covered.items())

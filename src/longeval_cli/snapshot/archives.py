"""What an organiser uploads: an archive for each published version, checksums and a README.

An archive is a plain tar file. Its members are gzipped already, and compressing them again would
make its bytes depend on the version of zlib.
"""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from longeval_cli.snapshot.card import code, codes
from longeval_cli.snapshot.manifest import CARD, MANIFEST, REVEALING
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import read_json, remove_partials, sha256, write_bytes

SUMS = "SHA256SUMS"
_MODIFIED = 946_684_800  # 2000-01-01, as some file systems hold no date before 1980
_COLUMNS = "snapshot version from until queries documents qrels archive bytes reason"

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
    sums = {}
    for path, snapshot in archives.items():
        digest = hashlib.sha256()
        for chunk in _tar(snapshot):
            digest.update(chunk)
        sums[path] = f"{digest.hexdigest()}  {path.name}\n".encode()
        _require_ours(path, not path.exists() or sha256(path) == digest.hexdigest())
    # Each file shows by itself that it is ours, so a kill between the two leaves no doubt.
    if (listing := folder / SUMS).exists():
        _require_ours(listing, {*listing.read_bytes().splitlines(True)} <= {*sums.values()})
    if (readme := folder / CARD).exists():
        text = readme.read_bytes()
        _require_ours(readme, text == _sealed(text[: -len(_sealed(b""))]))
    remove_partials(folder, {SUMS, CARD, *(path.name for path in archives)})
    for path, snapshot in archives.items():
        if not path.exists():
            _write(path, _tar(snapshot))
    _write(listing, sums.values())
    _write(readme, [_sealed(_readme(archives).encode())])
    return [*archives, listing, readme]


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
            while chunk := stream.read(2**20):
                digest.update(chunk)
                yield chunk
            if (digest.hexdigest(), stream.tell()) != (expected, member.size):
                raise _damaged(path, "is not the file that was released")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Restore the snapshot as it was published.")


def _require_ours(path: Path, is_ours: bool) -> None:
    if not is_ours:
        raise InputError(
            f"{path} was changed, or was not written for this release, and is never overwritten. "
            "Move it away to have it written again."
        )


def _sealed(text: bytes) -> bytes:
    return text + f"<!-- longeval-cli {hashlib.sha256(text).hexdigest()} -->\n".encode()


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with write_bytes(path) as stream:
        stream.writelines(chunks)


def _readme(archives: dict[Path, Snapshot]) -> str:
    """Made from the public manifests alone, so it can reveal no more than they do."""
    snapshots = archives.values()
    names = [name for each in snapshots if (name := each.facts.collection)]
    columns = _COLUMNS.split()
    rows = [columns, ["---"] * len(columns), *map(_row, archives, snapshots)]
    latest = {each.name: each for each in snapshots}
    withheld = codes(name for name, each in latest.items() if each.is_withheld)
    covered: dict[str, list[str]] = {}
    for each in snapshots:
        licence = each.facts.licence
        text = code(licence) if licence else "No licence is stated. Ask the publisher before use."
        covered.setdefault(text, []).append(each.folder.name)
    licences = [f"- {codes(folders)}: {text}" for text, folders in covered.items()]
    blocks = [
        f"# {code(names[-1]) if names else 'A longitudinal test collection'}",
        "An information-retrieval test collection, made from a search log with longeval-cli. "
        "Each snapshot covers the searches of one period (UTC, without its end).",
        "## Snapshots",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "A published archive never changes. A correction is a new version: use a snapshot's "
        "latest, and name the version when you report a result.",
        "## What is withheld",
        f"The publisher withholds the qrels of {withheld}, and all that reveals them. "
        "The manifests have their checksums, so they can be checked once they are released."
        if withheld
        else "Nothing: the latest version of each snapshot has its qrels.",
        "## Licence",
        "\n".join(licences if len(covered) > 1 else covered),
        _USAGE,
    ]
    return "\n\n".join(blocks) + "\n\n"


def _row(archive: Path, snapshot: Snapshot) -> list[str]:
    revises, times = snapshot.facts.revises, (snapshot.start, snapshot.end)
    cells = [
        code(snapshot.name),
        str(snapshot.version),
        *(f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for time in times),
        f"{len(snapshot.queries):,}",
        f"{snapshot.document_count:,}" if snapshot.has_documents else "not included",
        "withheld" if snapshot.is_withheld else "included",
        code(archive.name),
        f"{archive.stat().st_size:,}",
        code(revises.reason) if revises else "",
    ]
    return [cell.replace("|", "\\|") for cell in cells]

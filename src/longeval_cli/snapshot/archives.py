"""What an organiser uploads: an archive for each published version, checksums and a README.

An archive is a plain tar file. Its members are gzipped already, and compressing them again would
make its bytes depend on the version of zlib.
"""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from longeval_cli.snapshot.card import render
from longeval_cli.snapshot.manifest import CARD, MANIFEST, REVEALING
from longeval_cli.snapshot.reader import Snapshot, damaged
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import read_json, remove_partials, sha256, write_bytes

SUMS = "SHA256SUMS"
_MODIFIED = 946_684_800  # 2000-01-01, as some file systems hold no date before 1980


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
    manifest, files = snapshot.folder / MANIFEST, snapshot.facts.files
    listed = {MANIFEST: sha256(manifest), **dict(sorted(files.items()))}
    if read_json(manifest) != snapshot.manifest:
        raise damaged(manifest, "has changed")
    if snapshot.is_withheld and (leaks := sorted(REVEALING.intersection(files))):
        raise damaged(manifest, f"lists {leaks[0]}, which is no public file of it")
    for name, expected in listed.items():
        path = manifest if name == MANIFEST else snapshot.verified(name)
        member = tarfile.TarInfo(f"{snapshot.folder.name}/{name}")  # mode 644, and no owner
        member.size, member.mtime = path.stat().st_size, _MODIFIED
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8")
        digest = hashlib.sha256()
        with open(path, "rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
                yield chunk
            if (digest.hexdigest(), stream.tell()) != (expected, member.size):
                raise damaged(path, "is not the file that was released")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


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
    latest = {each.name: each for each in archives.values()}
    withheld = [name for name, each in latest.items() if each.is_withheld]
    licences: dict[str, list[str]] = {}
    for each in archives.values():
        licences.setdefault(each.facts.licence or "", []).append(each.folder.name)
    return render("upload.md", archives=archives, withheld=withheld, licences=licences) + "\n\n"

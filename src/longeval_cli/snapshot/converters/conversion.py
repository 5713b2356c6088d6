"""Converting a snapshot or a release, whole or not at all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.snapshot.converters import huggingface, loaders, workbenches
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_release
from longeval_cli.snapshot.withholding import within
from longeval_cli.support.errors import InputError, one_of, some
from longeval_cli.support.files import write_folder
from longeval_cli.support.progress import bar, notice


@dataclass(frozen=True)
class Target:
    write: Callable[[Snapshot, Path], None]
    # Writes what ties the snapshots together. It gets them by folder name, earliest first.
    link: Callable[[Mapping[str, Snapshot], Path], None] = lambda snapshots, root: None
    folder_name: Callable[[Snapshot], str] = lambda snapshot: snapshot.folder.name
    needs_documents: bool = False
    needs_qrels: bool = False


TARGETS = {
    "huggingface": Target(huggingface.write_tables, huggingface.write_card, huggingface.safe_name),
    "ir-datasets-longeval": Target(
        loaders.write_longeval, loaders.link_longeval, needs_documents=True
    ),
    "beir": Target(loaders.write_beir, needs_documents=True),
    "quepid": Target(workbenches.write_quepid, needs_qrels=True),
    "workbench": Target(workbenches.write_workbench),
    "trec-topics": Target(loaders.write_trec_topics, needs_qrels=True),
}


@dataclass(frozen=True)
class ConvertedSnapshot:
    snapshot: str
    path: Path
    qrels: bool  # False if they stay withheld, or there are none
    files: tuple[str, ...]


@dataclass(frozen=True)
class Conversion:
    to: str
    snapshots: tuple[ConvertedSnapshot, ...]


def convert(
    source: str | Path, output: str | Path, *, to: str, withheld: str | Path | None = None
) -> Conversion:
    """Write a snapshot into `output`, or each snapshot of a release into a folder below it.

    `output` must be new or empty. Withheld qrels are written only if `withheld` names their folder.
    """
    if to not in TARGETS:
        raise InputError(f"There is no target {to!r}. {one_of(to, TARGETS)}")
    source, output = Path(source), Path(output)
    snapshots = open_release(source, withheld)
    single = is_snapshot(source)
    _check_output(source, output, snapshots)
    for snapshot in snapshots:
        _check_input(snapshot, to)
    target = TARGETS[to]
    named = {"" if single else target.folder_name(snapshot): snapshot for snapshot in snapshots}
    with write_folder(output) as root, bar("Converting", "snapshots", len(named)) as progress:
        for name, snapshot in named.items():
            target.write(snapshot, root / name)
            progress.update()
        target.link(named, root)
    for snapshot in snapshots:
        if snapshot.is_withheld and snapshot.has_qrels:
            notice(f"{output} holds the withheld qrels of {snapshot.name}. Keep it private.")
    converted = (
        ConvertedSnapshot(snapshot.name, output / name, snapshot.has_qrels, _files(output / name))
        for name, snapshot in named.items()
    )
    return Conversion(to, tuple(converted))


def _files(folder: Path) -> tuple[str, ...]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return tuple(path.relative_to(folder).as_posix() for path in paths)


def _check_output(source: Path, output: Path, snapshots: list[Snapshot]) -> None:
    """What lies in a release gets published with it."""
    published = [source.resolve()]
    published += [s.folder.resolve().parent for s in snapshots if s.is_withheld and s.has_qrels]
    for folder in published:
        if within(output, folder):
            raise InputError(
                f"{output} lies inside {folder}, and would be published with it. "
                "Choose a folder outside it."
            )


def _check_input(snapshot: Snapshot, to: str) -> None:
    if TARGETS[to].needs_documents and not snapshot.has_documents:
        raise InputError(
            f"{to} needs documents, and {snapshot.name} was released without them. "
            "Export it again with --documents, or choose another target."
        )
    if TARGETS[to].needs_qrels and not snapshot.has_qrels:
        raise InputError(
            f"{to} needs qrels, and those of {snapshot.name} are withheld. "
            "Name their folder with --withheld, or convert another snapshot."
        )
    if snapshot.has_qrels and (unknown := sorted(snapshot.qrels.keys() - snapshot.queries.keys())):
        raise InputError(
            f"The qrels of {snapshot.name} name queries that it lacks: {some(unknown)}. "
            "Export it again."
        )

"""Finding the runs of several systems, and naming them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from longeval_cli.evaluation.trec.reading import Source
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.progress import notice

_ENDINGS = (".txt", ".run", ".trec", ".res", ".tsv")  # other dots may be part of a name: k1=0.9
_RUN_FILES = ("run.txt", "run.txt.gz")

Runs = Mapping[str, Source] | Iterable[str | os.PathLike[str]]


def name_runs(runs: Runs) -> dict[str, Source]:
    """Name each path by its file, and `run.txt` by its folder.

    Equal names get as many of the folders above them as tell them apart.
    """
    if isinstance(runs, Mapping):
        return dict(runs)
    paths = [Path(runs)] if isinstance(runs, str | os.PathLike) else [Path(run) for run in runs]
    whole = [Path(os.path.abspath(path)) for path in paths]
    if repeated := [str(path) for path, count in Counter(whole).items() if count > 1]:
        raise InputError(f"The run {repeated[0]} is given twice. Name each run once.")
    choices = [_names_for(path) for path in whole]
    while clashes := {n for n, count in Counter(c[0] for c in choices).items() if count > 1}:
        choices = [names[1:] or names if names[0] in clashes else names for names in choices]
    return {names[0]: path for names, path in zip(choices, paths, strict=True)}


def _names_for(path: Path) -> list[str]:
    """From the shortest to the whole path, which no other run has."""
    if path.name in _RUN_FILES:
        parts = path.parts[1:-1]
    else:
        bare = Path(path.name.removesuffix(".gz"))
        parts = (*path.parts[1:-1], bare.stem if bare.suffix in _ENDINGS else bare.name)
    return [*("/".join(parts[-n:]) for n in range(1, len(parts) + 1)), path.as_posix()]


def find_runs(folder: str | Path, snapshots: Sequence[str]) -> dict[str, dict[str, Path]]:
    """Each snapshot's `SNAPSHOT/runs/SYSTEM/run.txt` by system, in `folder` or its `retrieval`.

    A snapshot without runs has an empty dict.
    """
    for root in (Path(folder), Path(folder) / "retrieval"):
        found = {name: _runs_in(root / name / "runs") for name in snapshots}
        if any(found.values()):
            return found
    raise InputError(
        f"{folder} holds no run for {some(snapshots)}. Lay runs out as `build` does, such as "
        f"{Path(folder, snapshots[0], 'runs', 'BM25', 'run.txt')}."
    )


def _runs_in(folder: Path) -> dict[str, Path]:
    runs = {}
    for system in sorted(folder.glob("[!.]*")):
        files = [system / name for name in _RUN_FILES if (system / name).is_file()]
        if len(files) > 1:
            raise InputError(f"{system} holds both {' and '.join(_RUN_FILES)}. Remove one.")
        if files:
            runs[system.name] = files[0]
        else:
            notice(f"{system} is left out, because it is not a folder with a run.txt.")
    return runs

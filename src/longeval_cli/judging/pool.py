"""Several runs: finding and naming them, and their top results as one numbered list of pairs."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from longeval_cli.evaluation.rankings import top_rows
from longeval_cli.evaluation.trec.fields import FilePath
from longeval_cli.evaluation.trec.loader import Source, is_path, listed
from longeval_cli.evaluation.trec.table import DataFrame, Table
from longeval_cli.support.arrays import Ints, Reals
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TOP = 10
_ENDINGS = (".txt", ".run", ".trec", ".res", ".tsv")  # other dots may be part of a name: k1=0.9
_RUN_FILES = ("run.txt", "run.txt.gz")

Marks = Mapping[str, Mapping[str, float]]  # by query and document
Named = Mapping[str, Source]  # runs
Runs = Named | Iterable[Source] | FilePath | DataFrame


class Tops:
    """Collects the top of one run after another, so that no run stays in memory."""

    def __init__(self, topics: Sequence[str], depth: int) -> None:
        self.topics, self.depth = list(topics), depth
        self._places = {topic: place for place, topic in enumerate(topics)}
        self._documents: dict[str, int] = {}
        self._runs: list[Ints] = []

    def add(self, run: Table) -> None:
        rows, ranks = top_rows(run, self.depth)
        places = np.array([self._places.get(name, -1) for name in run.topics.names], np.intp)
        topics = places[run.topics.codes[rows]]
        known, top = topics >= 0, np.full((len(self.topics), self.depth), -1, np.int32)
        top[topics[known], ranks[known] - 1] = self._numbers(run.documents.texts(rows[known]))
        self._runs.append(top)

    def _numbers(self, documents: Iterable[str]) -> Ints:
        known = self._documents
        return np.array([known.setdefault(name, len(known)) for name in documents], np.intp)

    def pool(self, depth: int, *graded: Marks) -> "Pool":
        """The runs' results down to `depth`, and the pairs of `graded`."""
        others = [[name for each in graded for name in each.get(t, ())] for t in self.topics]
        numbers = self._numbers(name for names in others for name in names)
        documents = sorted(self._documents)
        places = np.argsort(self._numbers(documents))  # so that the runs' order changes nothing
        starts = np.arange(len(self.topics)) * len(documents)
        tops = np.stack(self._runs)[:, :, :depth]
        found = tops >= 0
        keys = starts[np.nonzero(found)[1]] + places[tops[found]]
        other_keys = np.repeat(starts, [len(names) for names in others]) + places[numbers]
        pairs, inverse = np.unique(np.append(keys, other_keys), return_inverse=True)
        slots = np.full(tops.shape, -1, np.int32)
        slots[found] = inverse[: len(keys)]
        return Pool(self.topics, documents, *np.divmod(pairs, max(len(documents), 1)), slots)


@dataclass(frozen=True, eq=False)
class Pool:
    """Pairs are sorted by topic and document."""

    topics: list[str]
    documents: list[str]
    topic: Ints  # of each pair, a place in `topics`
    document: Ints  # of each pair, a place in `documents`
    slots: Ints  # the pair at each run, topic and rank, or -1

    def pairs(self) -> Iterable[tuple[str, str]]:
        topics = map(self.topics.__getitem__, self.topic.tolist())
        return zip(topics, map(self.documents.__getitem__, self.document.tolist()), strict=True)

    def values(self, grades: Marks) -> Reals:
        """Each pair's grade, or NaN."""
        return np.array([grades.get(t, {}).get(d, np.nan) for t, d in self.pairs()], np.float64)

    def distinct(self) -> tuple[Self, Ints]:
        """Equal runs once, in an order that their results decide, and each run's place there."""
        keys = np.array([run.tobytes() for run in self.slots], object)
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return replace(self, slots=self.slots[firsts]), places

    @cached_property
    def exposure(self) -> "csr_array":
        """By run and pair: nDCG's discount, or 0."""
        from scipy.sparse import csr_array

        runs, _, ranks = found = np.nonzero(self.slots >= 0)
        shape = len(self.slots), len(self.topic)
        return csr_array((1 / np.log2(ranks + 2), (runs, self.slots[found])), shape)

    @cached_property
    def voices(self) -> Reals:
        """Each run's weight. Copies and close variants of a run share one voice."""
        products = (self.exposure @ self.exposure.T).toarray()
        lengths = np.sqrt(np.maximum(products.diagonal(), 1e-9))
        cosines = products / np.outer(lengths, lengths)
        voices: Reals = np.ones(len(cosines))
        for power in (8, 4):  # near copies first, so that they do not dilute their relatives
            voices = voices / np.maximum(cosines**power @ voices, voices)
        return voices

    @cached_property
    def votes(self) -> Reals:
        """Each pair's mean exposure."""
        return np.asarray(self.exposure.T @ (self.voices / self.voices.sum()))

    @property
    def dissent(self) -> Reals:
        """The variance of each pair's exposure: how much its grade moves the runs apart."""
        squares = self.exposure.power(2).T @ (self.voices / self.voices.sum())
        return np.asarray(np.maximum(squares - self.votes**2, 0))

    def blocks(self, pairs: int) -> Iterable[tuple[slice, slice]]:
        """Runs of whole topics with about that many pairs: their topics, and their pairs."""
        cuts = np.unique(np.append(np.append(0, self.topic[::pairs]), len(self.topics))).tolist()
        for first, end in pairwise(cuts):
            yield slice(first, end), slice(*self.topic.searchsorted([first, end]))


def name_runs(runs: Runs) -> dict[str, Source]:
    """Name each path by its file, `run.txt` by its folder, and any other run by its place.

    Equal names get as many of the folders above them as tell them apart.
    """
    if isinstance(runs, Mapping):
        return dict(runs)
    sources = [Path(run) if is_path(run) else run for run in listed(runs)]
    paths = Counter(os.path.abspath(run) for run in sources if is_path(run))
    if repeated := [path for path, count in paths.items() if count > 1]:
        raise InputError(f"The run {repeated[0]} is given twice. Name each run once.")
    choices = [_names(run) if is_path(run) else [f"run {n}"] for n, run in enumerate(sources, 1)]
    while clashes := {n for n, count in Counter(c[0] for c in choices).items() if count > 1}:
        choices = [names[1:] or names if names[0] in clashes else names for names in choices]
    return {names[0]: run for names, run in zip(choices, sources, strict=True)}


def _names(run: FilePath) -> list[str]:
    """From the shortest to the whole path, which no other run has."""
    path = Path(os.path.abspath(run))
    bare, parts = Path(path.name.removesuffix(".gz")), path.parts[1:-1]
    if path.name not in _RUN_FILES:
        parts += (bare.stem if bare.suffix in _ENDINGS else bare.name,)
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

"""The default backend: our own index and models."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from longeval_cli import __version__
from longeval_cli.indexing.analysis import Analysis, library_versions
from longeval_cli.indexing.index import FORMAT_VERSION, Index, build_index
from longeval_cli.indexing.models import Model
from longeval_cli.indexing.search import search
from longeval_cli.retrieval.corpus import checksums, read_texts
from longeval_cli.retrieval.metadata import describe_analysis
from longeval_cli.retrieval.runs import write_run
from longeval_cli.support import progress
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, fingerprint


class Builtin:
    """Indexes the snapshot into `folder`, unless a current index is there."""

    def __init__(
        self, snapshot: Path, folder: Path, analysis: Analysis, depth: int, recompute: bool
    ) -> None:
        versions = __version__, FORMAT_VERSION, library_versions()
        self.source = fingerprint(checksums(snapshot), analysis.settings(), versions)
        index = None
        with suppress(InputError):  # a missing or damaged index is built again
            index = None if recompute else Index(folder)
        self.index_reused = index is not None and index.source == self.source
        if index is None or not self.index_reused:
            texts = read_texts(snapshot, analysis.fields)
            index = build_index(folder, texts, analysis, source=self.source)
        self.documents = index.documents
        self._index, self._depth = index, depth

    def method(self, model: Model) -> Json:
        step = {"name": model.name, "method": "longeval-cli", **model.values, "depth": self._depth}
        return {"indexing": describe_analysis(self._index.analysis), "retrieval": [step]}

    def run(self, stream: BinaryIO, queries: dict[str, str], model: Model) -> list[str]:
        rankings = search(self._index, list(queries.values()), model, self._depth)
        with progress.bar(model.name, "queries", len(queries)) as bar:
            bar.iterable = zip(queries, rankings, strict=True)
            return write_run(stream, bar, model.name)

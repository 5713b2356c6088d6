"""Ranking by the likeness of embeddings. Each text is embedded once, and its vector is kept."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.indexing.search import Scored
from longeval_cli.retrieval.runs import Texts
from longeval_cli.support.arrays import Ints
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import fingerprint
from longeval_cli.support.plugins import require
from longeval_cli.support.terminal import bar

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TEXTS_AT_ONCE = 1024
_SCORES_AT_ONCE = 2**26
_LONGEST = 100_000  # characters. Spares the tokenizer what the model would not read.


class Encoder:
    """Scores `documents` with a Sentence Transformers model: a folder, or a name on the Hub.

    `store` is a file of vectors that any snapshots and models can share.
    """

    def __init__(
        self, name: str | Path | None, language: str, store: Path, documents: Texts
    ) -> None:
        name = name or (_ENGLISH if language == "english" else _MULTILINGUAL)
        self.name = Path(name).resolve().name if Path(name).is_dir() else str(name)
        self._store, self._documents, self.embedded = store, documents, 0
        library = require("sentence_transformers", extra="neural")
        require("transformers", extra="neural").logging.disable_progress_bar()
        try:
            model = self._model = library.SentenceTransformer(str(name), trust_remote_code=False)
        except Exception as error:  # the hub, the weights and the tokenizer each raise their own
            raise InputError(
                f"The dense model {shorten(str(name))} should be a model's folder, or its name on "
                f"the Hugging Face Hub. Loading it failed: {shorten(str(error), 400)}"
            ) from error
        if (likeness := model.similarity_fn_name) not in ("cosine", "dot"):
            raise InputError(f"{self.name} compares by {likeness}. Name a model for cosine or dot.")
        model.tokenizer.split_special_tokens = True  # a [SEP] in a text stays text
        # By content, as a folder can be trained further, and a name can move.
        weights = hashlib.sha256()
        for tensor in model.state_dict().values():
            weights.update(tensor.float().cpu().contiguous().numpy())
        modules = [each.get_config_dict() for each in model if hasattr(each, "get_config_dict")]
        settings = str(model), modules, model.max_seq_length, model.prompts, likeness
        self.digest = fingerprint(weights.hexdigest(), model.tokenizer.get_vocab(), settings)

    def scores(self, queries: Sequence[str]) -> Iterator[Scored]:
        """Per query, every document's score: the search is exact."""
        vectors, filled = self._vectors
        step = max(1, min(_TEXTS_AT_ONCE, _SCORES_AT_ONCE // len(vectors)))
        for start in range(0, len(queries), step):
            batch = queries[start : start + step]
            scores = self._encode(self._model.encode_query, batch) @ vectors.T
            for text, row in zip(batch, scores, strict=True):
                documents = filled if text.strip() else filled[:0]
                yield documents, row[documents]

    def _encode(self, encode: Any, texts: Iterable[str]) -> NDArray[np.float32]:
        cut, unit = [text[:_LONGEST] for text in texts], self._model.similarity_fn_name == "cosine"
        found = encode(cut, normalize_embeddings=unit, show_progress_bar=False)
        return np.asarray(found, np.float32)

    @cached_property
    def _vectors(self) -> tuple[NDArray[np.float32], Ints]:
        """Of all documents, and which of them have text: an empty one is like nothing."""
        texts, filled = (text.strip() for _, text in self._documents), list[bool]()
        self._store.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=self._store.parent) as file, bar("Embedding", "texts") as progress:
            while batch := list(islice(texts, _TEXTS_AT_ONCE)):
                try:
                    file.writelines(self._stored(batch))
                except sqlite3.Error as error:
                    raise InputError(f"{self._store} cannot keep embeddings: {error}.") from error
                filled += map(bool, batch)
                progress.update(len(batch))
            file.flush()
            return np.memmap(file, np.float32, "r").reshape(len(filled), -1), np.flatnonzero(filled)

    def _stored(self, texts: list[str]) -> list[bytes]:
        """Each batch is committed, so that an interrupted run resumes."""
        keys = [hashlib.sha256(f"{self.digest}{text}".encode()).digest() for text in texts]
        with closing(sqlite3.connect(self._store, timeout=60)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
            asked = f"SELECT key, vector FROM embeddings WHERE key IN ({','.join('?' * len(keys))})"
            known = dict(db.execute(asked, keys))
            if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in known}:
                vectors = map(bytes, self._encode(self._model.encode_document, new.values()))
                rows = list(zip(new, vectors, strict=True))
                db.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
                known.update(rows)
        self.embedded += len(new)
        return [known[key] for key in keys]

"""Ranking by the likeness of embeddings. Each text is embedded once, and its vector is kept."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from longeval_cli.support import terminal
from longeval_cli.support.columns import Ints
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import fingerprint
from longeval_cli.support.plugins import require

Vectors = NDArray[np.float32]

_TEXTS_AT_ONCE = 1024
_SCORES_AT_ONCE = 2**26
_LONGEST = 100_000  # characters. Spares the tokenizer what the model would not read.


def default_model(language: str) -> str:
    name = "all-MiniLM-L6-v2" if language == "english" else "paraphrase-multilingual-MiniLM-L12-v2"
    return f"sentence-transformers/{name}"


class Encoder:
    """A Sentence Transformers model, from a folder or by its name on the Hugging Face Hub."""

    def __init__(self, name: str | Path) -> None:
        self.name = Path(name).resolve().name if Path(name).is_dir() else str(name)
        library = require("sentence_transformers", extra="neural")
        require("transformers", extra="neural").logging.disable_progress_bar()
        try:
            model = self._model = library.SentenceTransformer(str(name), trust_remote_code=False)
        except Exception as error:  # the hub, the weights and the tokenizer each raise their own
            raise InputError(
                f"The dense model {shorten(str(name))} should be a model's folder, or its name on "
                f"the Hugging Face Hub. Loading it failed: {shorten(str(error), 400)}"
            ) from error
        self.similarity: str = model.similarity_fn_name
        if self.similarity not in ("cosine", "dot"):
            raise InputError(
                f"{self.name} compares by {self.similarity}. Name a model for cosine or dot."
            )
        model.tokenizer.split_special_tokens = True  # a [SEP] in a text stays text
        # By content, as a folder can be trained further, and a name can move.
        weights = hashlib.sha256()
        for tensor in model.state_dict().values():
            weights.update(tensor.float().cpu().contiguous().numpy())
        modules = [each.get_config_dict() for each in model if hasattr(each, "get_config_dict")]
        settings = str(model), modules, model.max_seq_length, model.prompts, self.similarity
        self.digest = fingerprint(weights.hexdigest(), model.tokenizer.get_vocab(), settings)

    def encode(self, texts: Sequence[str], *, queries: bool = False) -> Vectors:
        encode = self._model.encode_query if queries else self._model.encode_document
        found = encode(
            [text[:_LONGEST] for text in texts],
            normalize_embeddings=self.similarity == "cosine",
            show_progress_bar=False,
        )
        return np.asarray(found, np.float32)


class DenseIndex:
    """The vectors of texts. `store` is a file that any snapshots and models can share."""

    def __init__(self, encoder: Encoder, texts: Iterable[str], total: int, store: Path) -> None:
        self._encoder, self.embedded = encoder, 0
        filled: list[bool] = []
        texts = (text.strip() for text in texts)
        store.parent.mkdir(parents=True, exist_ok=True)
        with (
            TemporaryFile(dir=store.parent) as file,
            terminal.bar("Embedding", "documents", total) as bar,
        ):
            while batch := list(islice(texts, _TEXTS_AT_ONCE)):
                try:
                    file.writelines(self._stored(store, batch))
                except sqlite3.Error as error:
                    raise InputError(f"{store} cannot keep the embeddings: {error}.") from error
                filled += map(bool, batch)
                bar.update(len(batch))
            file.flush()
            self._vectors = np.memmap(file, np.float32, "r").reshape(len(filled), -1)
        self._documents = np.flatnonzero(filled)  # an empty text is like nothing

    def _stored(self, store: Path, texts: list[str]) -> list[bytes]:
        """Each batch is committed, so that an interrupted run resumes."""
        keys = [hashlib.sha256(f"{self._encoder.digest}{t}".encode()).digest() for t in texts]
        with closing(sqlite3.connect(store, timeout=60)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
            asked = f"SELECT key, vector FROM embeddings WHERE key IN ({','.join('?' * len(keys))})"
            known = dict(db.execute(asked, keys))
            if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in known}:
                vectors = map(bytes, self._encoder.encode(list(new.values())))
                rows = list(zip(new, vectors, strict=True))
                db.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
                known.update(rows)
        self.embedded += len(new)
        return [known[key] for key in keys]

    def scores(self, queries: Sequence[str]) -> Iterator[tuple[Ints, Vectors]]:
        """Per query, every document's score: the search is exact."""
        step = max(1, min(_TEXTS_AT_ONCE, _SCORES_AT_ONCE // len(self._vectors)))
        for start in range(0, len(queries), step):
            batch = queries[start : start + step]
            scores = self._encoder.encode(batch, queries=True) @ self._vectors.T
            for text, row in zip(batch, scores, strict=True):
                documents = self._documents if text.strip() else self._documents[:0]
                yield documents, row[documents]

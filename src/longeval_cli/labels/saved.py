"""A scores file is also the saved model: its rows are the id map, and it holds all parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.labels.models.base import Fit
from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.labels.models.sessions import Sessions
from longeval_cli.labels.scores import IDS, Scores, read_scores
from longeval_cli.support.columns import Floats, Ints, Lookup
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json


def to_save(fit: Fit) -> tuple[dict[str, Floats], Json]:
    """The further columns and parameters that `load_model` needs."""
    if (browsing := fit.browsing) is None:
        return {}, {}
    columns = {}
    if not np.array_equal(browsing.attraction, fit.score):
        columns["attraction"] = browsing.attraction
    if browsing.satisfaction is not None:
        columns["satisfaction"] = browsing.satisfaction
    parameters = {
        "examination": browsing.examination.tolist(),
        "after_click": browsing.after_click.tolist(),
        "after_skip": float(browsing.after_skip),
    }
    return columns, {"browsing": parameters}


@dataclass(frozen=True)
class SavedModel:
    name: str
    browsing: Browsing
    _scores: Scores

    def score(self, query_id: str, doc_ids: Sequence[str]) -> list[float | None]:
        """Each document's score, or None where the query never showed it."""
        column = self._scores.table["score"]
        return [None if row < 0 else column[row].as_py() for row in self._rows(query_id, doc_ids)]

    def predict_clicks(
        self,
        query_id: str,
        doc_ids: Sequence[str],
        clicks: Sequence[bool] | None = None,
        *,
        first_rank: int = 1,
    ) -> list[float]:
        """Each result's chance of a click, given the `clicks` above it (by default none).

        An unknown document is like the mean one of its rank. As in training, a click belongs to
        a document's first showing, so a second showing gets 0.
        """
        clicks = [False] * len(doc_ids) if clicks is None else clicks
        if len(clicks) != len(doc_ids) or first_rank < 1:
            raise InputError("A ranking needs a click flag per document, and ranks from 1.")
        if not len(doc_ids):
            return []
        first = np.sort(np.unique(doc_ids, return_index=True)[1])
        pair, clicked = self._rows(query_id, doc_ids)[first], np.array(clicks, bool)[first]
        session = Sessions(np.array([len(first)]), np.ones(1), pair, first + first_rank, clicked)
        chance = np.zeros(len(doc_ids))
        chance[first] = self.browsing.predict_any(session, self._scores.column("mean_rank"))
        return [float(value) for value in chance]

    @cached_property
    def _pairs(self) -> Lookup:
        return Lookup(pc.binary_join_element_wise(*(self._scores.table[n] for n in IDS), " "))

    def _rows(self, query_id: str, doc_ids: Sequence[str]) -> Ints:
        return self._pairs.find(pa.array([f"{query_id} {doc}" for doc in doc_ids], pa.string()))


def load_model(path: Path | str) -> SavedModel:
    """The model in a scores file that `train` wrote."""
    scores = read_scores(Path(path))
    if not scores.model or "browsing" not in scores.model:
        raise InputError(f"{path} holds scores, but no model. `longeval-cli train` writes both.")
    saved = scores.model["browsing"]
    browsing = Browsing(
        scores.column("attraction" if scores.has("attraction") else "score"),
        np.array(saved["examination"]),
        scores.column("satisfaction") if scores.has("satisfaction") else None,
        np.array(saved["after_click"]),
        saved["after_skip"],
    )
    return SavedModel(scores.model["name"], browsing, scores)

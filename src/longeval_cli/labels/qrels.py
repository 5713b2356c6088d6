"""From a scores file to TREC qrels, with a count of all that is left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli.config.settings import Settings
from longeval_cli.labels.discretizers import DISCRETIZERS, ROUNDINGS, UNJUDGED, discretize
from longeval_cli.labels.scores import CLICKS_ONLY, IDS, AnyScores, Scores, passes_gate, read_scores
from longeval_cli.labels.shrinkage import CLICK_SCORE
from longeval_cli.support.arrays import Flags, Ints
from longeval_cli.support.columns import Column, among, rows
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, write_text
from longeval_cli.support.terminal import notice

MIN_CLICKS = 30

_HIGHEST_GMAX = 20
_LOWER_FLOORS = (100, 30, 10, 5, 1)
_DEFAULTS: Json = {"thresholds": (0.1, 0.9), "gmax": 2, "rounding": "nearest"}
_OWNERS: dict[str, tuple[str | None, ...]] = {  # the discretizers that take each option
    "thresholds": ("threshold",),
    "gmax": ("chapelle", "posterior"),
    "rounding": ("chapelle",),
    "score_column": ("threshold", "chapelle", "any-click", None),
    "min_clicks": ("threshold", "chapelle", "posterior"),
}
_CLOSE = "The scores lie too close together. Use --discretizer threshold or any-click"
_REMEDIES = {  # if no label is above 0, and if all are one grade above 0
    "threshold": ("Lower --thresholds", "Choose --thresholds that lie among the scores"),
    "chapelle": ("Raise --gmax", _CLOSE),
    "any-click": ("Check --score-column", ""),
    "posterior": ("Use --discretizer any-click",) * 2,
}
_FETCH = "Run `longeval-cli select-documents` and `fetch-documents`, and check the source's ids"


class SettingError(InputError, ValueError):
    """A label setting is wrong. As a `ValueError`, it gets its line in a settings file."""


class LabelSettings(Settings, frozen=True, kw_only=True):
    """An option that is None has its default. With no discretizer, the scores are the labels."""

    discretizer: str | None = "posterior"
    thresholds: tuple[float, ...] | None = None
    gmax: int | None = None
    rounding: str | None = None
    score_column: str | None = None
    keep_all_queries: bool = False
    min_clicks: int | None = None

    def __post_init__(self) -> None:
        for option, choices in (("discretizer", DISCRETIZERS), ("rounding", ROUNDINGS)):
            if (name := getattr(self, option)) not in (None, *choices):
                raise SettingError(f"there is no {option} {name!r}. {one_of(name, choices)[:-1]}")
        chosen = self.discretizer or "none"
        for option, owners in _OWNERS.items():
            if getattr(self, option) is not None and self.discretizer not in owners:
                raise SettingError(
                    f"{option} (--{option.replace('_', '-')}) belongs to the discretizer "
                    f"{' or '.join(filter(None, owners))}, but {chosen} is chosen"
                )
        if self.min_clicks is not None and self.min_clicks < 0:
            raise SettingError(f"min_clicks must be 0 or more, not {self.min_clicks}")
        if self.gmax is not None and not 1 <= self.gmax <= _HIGHEST_GMAX:
            raise SettingError(f"gmax must be from 1 to {_HIGHEST_GMAX}, not {self.gmax}")
        if (cuts := self.thresholds) is not None and not (
            len(cuts) and all(low < high for low, high in pairwise((-math.inf, *cuts, math.inf)))
        ):
            raise SettingError(f"thresholds must be finite and rise strictly, unlike {list(cuts)}")

    def labels(self, scores: Scores) -> Ints:
        """For each row, before the floor and the gate: a grade or `UNJUDGED`, or else its score."""
        if self.discretizer is None:
            return scores.column(self._column(scores) or "")
        return discretize(scores, self._column(scores), self.discretizer, self._options())

    def floor(self, scores: Scores | None = None) -> int | None:
        """The clicks that a query needs, or None if no evidence floor applies."""
        if self.min_clicks is not None or self.discretizer not in _OWNERS["min_clicks"]:
            return self.min_clicks
        return MIN_CLICKS if scores is None or scores.has("clicks") else None

    def describe(self, scores: Scores | None = None) -> Json:
        """For a manifest. Give `scores`, since two defaults depend on its having `clicks`."""
        kind = f"{str(self.discretizer).title().replace('-', '')}Discretizer"
        return {
            "score_column": self._column(scores),
            "discretizer": self.discretizer and {"type": kind, **self._options()},
            "keep_all_queries": self.keep_all_queries,
            "min_clicks": self.floor(scores),
        }

    def _options(self) -> Json:
        own = [name for name in _DEFAULTS if self.discretizer in _OWNERS[name]]
        values = {name: getattr(self, name) or _DEFAULTS[name] for name in own}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def _column(self, scores: Scores | None) -> str | None:
        """The column that is read, or None if the discretizer works from the evidence."""
        if self.score_column is not None or self.discretizer == "posterior":
            return self.score_column
        has = scores.has if scores else lambda *_: False
        if self.discretizer == "any-click" and (has("clicks") or not has("score")):
            return "clicks"
        return CLICK_SCORE if has("score", CLICK_SCORE) else "score"


@dataclass(frozen=True)
class LabelCounts:
    """Each scored query is in one of the counts of queries: kept, or left out and why."""

    scored_pairs: int
    qrels_pairs: int
    queries: int
    queries_below_floor: int
    queries_without_positive_label: int
    qrels_pairs_without_document: int
    grades: dict[int, int]  # empty with no discretizer
    unjudged_pairs: int  # of the kept queries
    queries_at_lower_floor: dict[int, int]  # by a floor: all queries that would reach it
    queries_with_few_clickers: int = 0  # that reach the floor, but not `min_users`
    pairs_shown_to_few: int = 0  # of the kept queries
    queries_held_out: int = 0  # that pass both


@dataclass(frozen=True)
class ClickQrels:
    table: pa.Table  # query_id, doc_id, label; in the order of the scores file
    counts: LabelCounts

    def to_table(self) -> pa.Table:
        """query_id, doc_id and relevance, as `evaluate` and ir_measures take qrels."""
        return self.table.rename_columns({"label": "relevance"})


def export_qrels(
    scores: AnyScores, output: Path | str | None = None, settings: LabelSettings | None = None
) -> ClickQrels:
    """Label the scores, by default with the posterior discretizer, and write any `output` file."""
    qrels = make_qrels(read_scores(scores), settings or LabelSettings())
    if output is not None:
        write_qrels(qrels, Path(output))
    return qrels


def make_qrels(
    scores: Scores,
    settings: LabelSettings,
    *,
    available: Column | None = None,
    held_out: Sequence[str] = (),
) -> ClickQrels:
    """Label the pairs of the queries that reach the evidence floor, within `min_users`.

    The queries `held_out` and pairs whose document is not `available` are then left out, and after
    that the queries with no label above 0. An empty result is an error.
    """
    if (scores.model or {}).get("name") == CLICKS_ONLY and settings.discretizer != "any-click":
        raise InputError(
            f"{scores.path} is of a log without rankings, which does not tell what people passed "
            "over. It can give only any-click labels: use --discretizer any-click."
        )
    discretizer, query, labels = settings.discretizer, scores.query, settings.labels(scores)
    above_floor, at_lower_floor = _apply_floor(scores, settings)
    clicked, shown = passes_gate(scores)
    admitted = above_floor & (np.bincount(query, clicked) > 0)
    held, none = among(scores.table["query_id"], held_out), f"{scores.path} gives no qrels"
    if not (allowed := above_floor[query] & clicked & shown).any():
        raise InputError(
            f"{none}: a query needs clicks from `min_users` users, and a result must have been "
            "shown to as many. Use a longer period, or lower `privacy.min_users` in the filter "
            "and train again."
        )
    if not (allowed := allowed & ~held).any():
        raise InputError(f"{none}: `hold_out` takes all. Lower its `share`.")
    judged = allowed & (labels != UNJUDGED if discretizer else True)
    keep = judged if available is None else judged & among(scores.table["doc_id"], available)
    without_document = int(judged.sum() - keep.sum())
    if discretizer and not settings.keep_all_queries:
        keep = keep & np.isin(query, query[keep & (labels > 0)])
    if not keep.any() and discretizer and not (labels[judged] > 0).any():
        raise InputError(f"{none}: no label is above 0. {_REMEDIES[discretizer][0]}.")
    if not keep.any():
        raise InputError(f"{none}: the collection has none of the relevant documents. {_FETCH}.")
    if discretizer and discretizer != "any-click" and np.ptp(labels[keep]) == 0:
        label = int(labels[keep][0])
        if without_document and np.ptp(labels[judged]):
            raise InputError(
                f"{none}: the collection lacks the documents of {without_document:,} of "
                f"{judged.sum():,} labels, and all the others have the grade {label}. {_FETCH}."
            )
        raise InputError(
            f"{none}: {discretizer} gives every pair the grade {label}, so the labels cannot tell "
            f"documents apart. {_REMEDIES[discretizer][label > 0]}."
        )
    kept = np.bincount(query[keep], minlength=len(above_floor)) > 0
    queries, spared = int(kept.sum()), int((admitted & (np.bincount(query, held) > 0)).sum())
    grades = np.bincount(labels[keep].astype(np.int64)).tolist() if discretizer else []
    counts = LabelCounts(
        scored_pairs=len(keep),
        qrels_pairs=int(keep.sum()),
        queries=queries,
        queries_below_floor=int((~above_floor).sum()),
        queries_without_positive_label=int(admitted.sum()) - queries - spared,
        qrels_pairs_without_document=without_document,
        grades={label: pairs for label, pairs in enumerate(grades) if pairs},
        unjudged_pairs=int((kept[query] & shown & ~judged).sum()),
        queries_at_lower_floor=at_lower_floor,
        queries_with_few_clickers=int(above_floor.sum() - admitted.sum()),
        pairs_shown_to_few=int((kept[query] & ~shown).sum()),
        queries_held_out=spared,
    )
    table = scores.table.select(IDS).replace_schema_metadata().filter(keep)
    return ClickQrels(table.append_column("label", [labels[keep]]), counts)


def write_qrels(qrels: ClickQrels, path: Path) -> None:
    """Write `query_id 0 doc_id label` lines. A score as a label has 8 significant digits."""
    with write_text(path) as stream:
        for query, doc, label in rows(qrels.table):
            stream.write(f"{query} 0 {doc} {label:.8g}\n")


def _apply_floor(scores: Scores, settings: LabelSettings) -> tuple[Flags, dict[int, int]]:
    """Which queries reach the floor, and how many would reach the next lower ones that add any.

    A floor per pair would leave only the logging ranker's top results judged.
    """
    floor = settings.floor(scores)
    if not floor:
        if floor is None and settings.floor():
            notice(f"{scores.path} has no column `clicks`, so no evidence floor applies.")
        return np.ones(scores.query.max() + 1, bool), {}
    if not scores.has("clicks"):
        raise InputError(f"{scores.path} has no column `clicks`. Leave out --min-clicks.")
    clicks = np.bincount(scores.query, scores.column("clicks"))
    if clicks.max() < floor:
        raise InputError(
            f"{scores.path} gives no qrels: a query needs {floor:,} clicks, and the most that one "
            f"has is {clicks.max():,.0f}. Lower --min-clicks, or use --discretizer any-click."
        )
    above = clicks >= floor
    reach: dict[int, int] = {}
    for lower in _LOWER_FLOORS:
        if (queries := int((clicks >= lower).sum())) > max(reach.values(), default=above.sum()):
            reach[lower] = queries
    return above, dict(islice(reach.items(), 2))

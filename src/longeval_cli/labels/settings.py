"""How scores become labels, as the command line and collection files say it."""

from dataclasses import asdict, fields

from msgspec import structs

from longeval_cli.config.reading import Settings
from longeval_cli.labels.discretizers import DISCRETIZERS, Discretizer, SettingError, options_of
from longeval_cli.labels.scores import CLICK_SCORE, Scores
from longeval_cli.support.errors import one_of
from longeval_cli.support.files import Json

MIN_CLICKS = 30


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
        if self.discretizer is not None and self.discretizer not in DISCRETIZERS:
            choices = one_of(self.discretizer, DISCRETIZERS).removesuffix(".")
            raise SettingError(f"there is no discretizer {self.discretizer!r}. {choices}")
        allowed = {"discretizer", "score_column", "keep_all_queries"}
        if self.discretizer:
            allowed = {"discretizer", *options_of(DISCRETIZERS[self.discretizer])}
        for option, value in structs.asdict(self).items():
            if value is not None and option not in allowed:
                owners = (name for name, kind in DISCRETIZERS.items() if option in options_of(kind))
                raise SettingError(
                    f"{option} (--{option.replace('_', '-')}) belongs to the discretizer "
                    f"{' or '.join(owners)}, but {self.discretizer or 'none'} is chosen"
                )
        if self.min_clicks is not None and self.min_clicks < 0:
            raise SettingError(f"min_clicks must be 0 or more, not {self.min_clicks}")
        self.chosen()

    def chosen(self) -> Discretizer | None:
        if self.discretizer is None:
            return None
        kind = DISCRETIZERS[self.discretizer]
        options = {field.name: getattr(self, field.name) for field in fields(kind)}
        return kind(**{name: value for name, value in options.items() if value is not None})

    def column(self, scores: Scores | None = None) -> str | None:
        """The column that is read, or None if the discretizer works from the evidence."""
        if self.score_column is not None:
            return self.score_column
        columns = (self.chosen() or Discretizer).columns
        present = [name for name in columns if scores and scores.has(name)]
        if present[:1] == ["score"] and scores and scores.has(CLICK_SCORE):
            return CLICK_SCORE
        return next(iter(present or columns), None)

    def floor(self, scores: Scores | None = None) -> int | None:
        """The clicks that a query needs, or None if no evidence floor applies."""
        chosen = self.chosen()
        if self.min_clicks is not None or not (chosen and chosen.has_floor):
            return self.min_clicks
        return MIN_CLICKS if scores is None or scores.has("clicks") else None

    def describe(self, scores: Scores | None = None) -> Json:
        """For a manifest. Give `scores`, since two defaults depend on its having `clicks`."""
        chosen = self.chosen()
        options = asdict(chosen) if chosen else {}
        options = {name: list(v) if isinstance(v, tuple) else v for name, v in options.items()}
        return {
            "score_column": self.column(scores),
            "discretizer": {"type": type(chosen).__name__, **options} if chosen else None,
            "keep_all_queries": self.keep_all_queries,
            "min_clicks": self.floor(scores),
        }

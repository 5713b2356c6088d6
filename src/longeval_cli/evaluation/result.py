"""The scores of one run, and trec_eval's way of printing them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from longeval_cli.evaluation.measures.measure import Row, Values


@dataclass(frozen=True, eq=False)
class Result:
    """Scores by row name, such as `map` or `P_10`."""

    run_id: str  # empty for a run given as dicts
    topics: list[str]  # those scored, in byte order
    values: dict[str, Values]  # one for each of `topics`
    mean: dict[str, float]  # over the topics; a sum for counts, and geometric for `gm_map`
    rows: tuple[Row, ...] = field(repr=False)

    @cached_property
    def per_topic(self) -> dict[str, dict[str, float]]:
        """`{topic: {row name: value}}`, without the rows that only make sense as a summary."""
        names = [row.name for row in self.rows if row.measure.per_topic]
        columns = {name: self.values[name].tolist() for name in names}
        return {
            topic: {name: column[place] for name, column in columns.items()}
            for place, topic in enumerate(self.topics)
        }

    def lines(self, *, per_topic: bool = False) -> Iterator[str]:
        """trec_eval's output: each topic's rows if wanted, then the summary."""
        if per_topic:
            for topic, values in self.per_topic.items():
                yield from (_line(name, topic, value) for name, value in values.items())
        for row in self.rows:
            yield _line(row.name, "all", self.mean.get(row.name, self.run_id))


def _line(name: str, topic: str, value: float | str) -> str:
    shown = f"{value:6.4f}" if isinstance(value, float) else value
    return f"{name:<22}\t{topic}\t{shown}\n"

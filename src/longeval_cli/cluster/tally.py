"""What a job read. It is apart from the job, so that it loads without Spark."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tally:
    """What was read, repeats included."""

    records: int
    searches: int
    types: dict[str, int]  # of the interactions
    skipped: dict[str, int]
    rejected: dict[str, int]
    examples: list[str]

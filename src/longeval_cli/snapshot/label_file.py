"""A snapshot's file of query labels: a row for each released query, and a column for each label."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from longeval_cli.errors import shorten
from longeval_cli.files import write_text

QUERY_LABELS = "query-labels.tsv.gz"  # loaders take the first `queries.*` for the queries
FREQUENCY, BANDS = "frequency", ("head", "torso", "tail")

QueryLabels = dict[str, dict[str, str]]  # by name and query id; a query without a value is absent

# What data cards and reports say of a label, by its `made_by`.
MAKERS = {
    "frequency": "by a rule: with the released queries ordered by their searches, head starts in "
    "the first third of those searches, torso in the second and tail in the last",
    "rules": "by built-in rules, which can be wrong. No assessor judged them",
    "publisher": "by the publisher's own classifier or review sheet",
}


class Listed(msgspec.Struct):
    """What verifying and reports need of a label's entry in the manifest."""

    made_by: str
    queries: int
    values: int


def write_labels(path: Path, query_ids: Iterable[str], labels: QueryLabels) -> None:
    with write_text(path) as stream:
        stream.write("\t".join(["query_id", *labels]) + "\n")
        for query in query_ids:
            cells = (values.get(query, "") for values in labels.values())
            stream.write("\t".join([query, *cells]) + "\n")


def parse_labels(lines: Iterable[tuple[int, str]]) -> tuple[set[str], QueryLabels]:
    """The query ids and the labels in numbered lines, or a ValueError."""
    rows = ((number, line.removesuffix("\n").split("\t")) for number, line in lines)
    _, (first, *names) = next(rows, (1, [""]))
    labels: QueryLabels = {name: {} for name in names}
    if first != "query_id" or len(labels) != len(names):
        raise ValueError("line 1 is not query_id and the labels' distinct names")
    seen: set[str] = set()
    for number, (query, *cells) in rows:
        if len(cells) != len(names):
            raise ValueError(f"line {number} does not have a cell for each label")
        if query in seen:
            raise ValueError(f"line {number} repeats the id {shorten(query)}")
        seen.add(query)
        for values, cell in zip(labels.values(), cells, strict=True):
            if cell:
                values[query] = cell
    return seen, labels

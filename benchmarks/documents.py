"""Time selecting, fetching and exporting local documents, then a snapshot that inherits them.

The yardstick is `json.loads` on every line of the documents' file.
"""

import argparse
import json
import random
import string
import sys
import tempfile
from contextlib import chdir
from itertools import accumulate
from pathlib import Path

from timing import CLI, Cost, measure

YARDSTICK = "import json\nfor line in open('documents.jsonl', encoding='utf-8'): json.loads(line)"
FIRST_ID = 10**7  # as in simulate.py, so that the log's documents are among them


def add_documents(path: Path, numbers: list[int]) -> None:
    """Abstracts of 150 words that follow Zipf's law. A fifth of them are not plain ASCII."""
    rng = random.Random(numbers[0])
    words = ["".join(rng.choices(string.ascii_lowercase, k=3 + n % 8)) for n in range(20_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = [" ".join(rng.choices(words, cum_weights=zipf, k=15)) + "." for _ in range(50_000)]
    with open(path, "a", encoding="utf-8") as file:
        for number in numbers:
            document = {
                "id": str(FIRST_ID + number),
                "title": " ".join(rng.choices(words, k=6)),
                "abstract": " ".join(rng.choices(sentences, k=10)) + " Voilà." * (number % 5 == 0),
                "publishedDate": f"{rng.randint(2000, 2024)}-{rng.randint(1, 12):02}-15",
            }
            file.write(json.dumps(document, ensure_ascii=False) + "\n")


def stages(month: int) -> dict[str, Cost]:
    rules, source = f"filter-{month}.yaml", ("--source", "documents.jsonl")
    scores, labels = f"scores-{month}.parquet", ("--discretizer", "posterior")
    measure([CLI, "train", rules, "--output", scores])
    measure([CLI, "export", "qrels", scores, "--output", "qrels", *labels])
    extends = ("--extends", "m1") if month > 1 else ()
    packed = ("--documents", "--drop-missing-documents")
    commands = {
        "select": ["select-documents", rules, "--qrels", "qrels", "--all", *source, *extends],
        "fetch": ["fetch-documents", "--snapshot", f"m{month}", *source],
        "export": ["export", "snapshot", rules, "release", "--scores", scores, *labels, *packed],
    }
    return {name: measure([CLI, *command]) for name, command in commands.items()}


def report(title: str, costs: dict[str, Cost]) -> None:
    yardstick = measure([sys.executable, "-c", YARDSTICK], repeats=2).cpu
    each = costs.values()
    total = Cost(
        sum(c.cpu for c in each), sum(c.wall for c in each), max(c.megabytes for c in each)
    )
    print(f"{title:<44}   CPU s  wall s  peak MB  yardsticks")
    for name, cost in (costs | {"all three": total}).items():
        figures = f"{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:9.0f}"
        print(f"  {name:<42}{figures}{cost.cpu / yardstick:12.1f}", flush=True)


def benchmark(documents: int, share: float, rising: bool) -> None:
    measure([sys.executable, Path(__file__).with_name("simulate.py"), 20_000, ".", 2])
    measure([CLI, "import", "--parser", "longeval", "log-1.jsonl", "log-2.jsonl"])
    new = max(round(documents * share), 1)
    numbers = list(range(documents + new))
    random.Random(0).shuffle(numbers)  # dumps are seldom sorted, and new ids fall between old ones
    if rising:
        numbers.sort(key=lambda number: number >= documents)
    (path := Path("documents.jsonl")).write_text("")
    add_documents(path, numbers[:documents])
    report(f"{documents:,} documents", stages(1))
    add_documents(path, numbers[documents:])
    report(f"{documents:,} inherited, and {new:,} new", stages(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200_000, help="in the first snapshot")
    parser.add_argument("--new", type=float, default=0.05, help="the share that the second adds")
    parser.add_argument("--rising", action="store_true", help="new ids are above the old ones")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        benchmark(options.documents, options.new, options.rising)


if __name__ == "__main__":
    main()

"""Time `compare`'s estimates beside its classic table, on the same snapshot and runs.

Every run ranks a query's 1,000 candidates by their grade plus noise of its own, so the runs share
fewer results than real ones do, and the pool is large.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

from timing import CLI, measure

CANDIDATES, WORDS = 1000, 60


def make_inputs(folder: Path, runs: int, queries: int, depth: int, documents: int) -> None:
    import numpy as np

    from longeval_cli import query_id

    rng = np.random.default_rng(1)
    with (folder / "documents.jsonl").open("w") as stream:
        for number, words in enumerate(rng.zipf(1.2, (documents, WORDS)) % 50_000):
            text = " ".join(f"w{word}" for word in words)
            stream.write(json.dumps({"id": f"d{number}", "abstract": text}) + "\n")
    texts = [f"w{number + 20} w{number + 21}" for number in range(queries)]
    ids = [query_id(text) for text in texts]
    candidates = np.array([rng.choice(documents, CANDIDATES, replace=False) for _ in texts])
    grades = rng.choice(3, candidates.shape, p=(0.94, 0.04, 0.02))
    for number in range(runs):
        order = np.argsort(-grades + rng.normal(0, 0.5 + number / runs / 2, grades.shape))[
            :, :depth
        ]
        with (folder / f"r{number:03}.run").open("w") as stream:
            for query, found in zip(ids, np.take_along_axis(candidates, order, 1), strict=True):
                stream.writelines(f"{query} Q0 d{d} {n} {-n} r\n" for n, d in enumerate(found))
    with (folder / "log.jsonl").open("w") as log, (folder / "judged").open("w") as judged:
        for place, text in enumerate(texts):
            shown, gains = (each[place, order[place, :10]] for each in (candidates, grades))
            for user in range(10):
                search = {"date": 1735776000, "search_id": f"{place}s{user}", "uid": f"u{user}"}
                log.write(
                    json.dumps(search | {"query": text, "serp": [f"d{d}" for d in shown]}) + "\n"
                )
                for clicked in shown[rng.random(len(shown)) < 0.05 + 0.3 * gains]:
                    click = {"trackId": f"{place}s{user}-d{clicked}", "type": "click"}
                    log.write(json.dumps(click | {"date": 1735776005}) + "\n")
            for drawn in rng.choice(order[place], min(20, depth), replace=False):
                judged.write(f"{ids[place]} 0 d{candidates[place, drawn]} {grades[place, drawn]}\n")
    (folder / "filter.yaml").write_text(
        "{snapshot: s, from: 2025-01-01, to: 2025-02-01, click_types: [click]}"
    )
    (folder / "collection.yaml").write_text(
        "{logs: log.jsonl, source: documents.jsonl, snapshots: filter.yaml, baselines: [],"
        " documents: {all: true}, labels: {min_clicks: 5}}"
    )


def benchmark(folder: Path) -> None:
    measure([CLI, "build", folder / "collection.yaml", "--output", folder / "built"])
    command = [CLI, "compare", folder / "built/release/s", *sorted(folder.glob("*.run"))]
    costs = {
        "--holes zero": measure([*command, "--holes", "zero"]),
        "without judgments": measure(command),
        "20 judgments a query": measure([*command, "--judgments", folder / "judged"]),
    }
    print(f"{'':<24}{'CPU s':>8}{'peak MB':>9}{'CPU / classic':>15}")
    for name, cost in costs.items():
        ratio = cost.cpu / costs["--holes zero"].cpu
        print(f"{name:<24}{cost.cpu:8.1f}{cost.megabytes:9.0f}{ratio:15.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 100, "queries": 1000, "depth": 100, "documents": 200_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    sizes = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, since this one's size is the floor of every peak.
        maker = multiprocessing.Process(target=make_inputs, args=[Path(scratch)], kwargs=sizes)
        maker.start()
        maker.join()
        if maker.exitcode:
            sys.exit("Could not write the inputs.")
        benchmark(Path(scratch))


if __name__ == "__main__":
    main()

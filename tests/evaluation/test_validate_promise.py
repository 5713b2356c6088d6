"""A pair that `validate` passes is never refused by the evaluator."""

import gzip
import random
from collections import Counter

from longeval_cli.evaluation import evaluate
from longeval_cli.evaluation.validation import validate
from longeval_cli.support.errors import LongevalError

TOKENS = [
    *b"1 2 7 a b 0 -1 +2 2.0 0.5 1e1 1e9 1e10 1000000000.5 1e400 nan inf 1_0 1,5 # #N/A".split(),
    *(b"", b"a b", b"3 4", b"\0", b"\xe9", b"\r", b"\x0b", b"\x1c", b"\xc2\xa0", b"\xef\xbb\xbf"),
    b"x" * 70_000,
]


def mutated(rng, rows):
    rows = [row.split() for row in rows]
    for _ in range(rng.choice([0, 1, 1, 2])):
        row = rng.choice(rows)
        match rng.randrange(8):
            case 0:
                rows.append(list(row))
            case 1:
                row.insert(rng.randint(0, len(row)), rng.choice(TOKENS))
            case 2:
                rows = [[b"other", *each[1:]] for each in rows]
            case 3:
                rng.shuffle(rows)
            case 4:
                row[-1] = rng.choice(TOKENS)
            case _:
                row[rng.randrange(len(row))] = rng.choice(TOKENS)
    text = rng.choice([b"\n", b"\r\n"]).join(map(rng.choice([b" ", b"\t"]).join, rows))
    text = gzip.compress(text, mtime=0) if rng.random() < 0.1 else text
    return text[: rng.choice([0, rng.randrange(len(text))])] if rng.random() < 0.1 else text


def test_what_passes_is_scored(tmp_path):
    rng = random.Random(0)
    qrels, run = tmp_path / "qrels", tmp_path / "run"
    outcomes = Counter()
    for _ in range(600):
        qrels.write_bytes(mutated(rng, [b"1 0 a 1", b"1 0 b 0", b"2 0 a 2"]))
        run.write_bytes(mutated(rng, [b"1 Q0 a 1 2 t", b"1 Q0 b 2 1 t", b"2 Q0 c 1 1 t"]))
        lenient = rng.random() < 0.5
        report = validate(qrels, run, allow_float_grades=lenient, limit=1)
        try:
            evaluate(qrels, run, ["map", "ndcg"])
            refusal = None
        except LongevalError as error:
            refusal = type(error).__name__
        if report.ok and lenient and "non_integer_relevance" in report.counts:
            assert "`eval` refuses the file" in "".join(report.lines())
            outcomes["warned"] += 1
        else:
            assert not (report.ok and refusal), (qrels.read_bytes(), run.read_bytes())
            outcomes["passed" if report.ok else refusal] += 1
    assert outcomes["passed"] > 100
    assert {"warned", "FormatError", "ScoringError", "NoCommonTopicError"} <= set(outcomes)

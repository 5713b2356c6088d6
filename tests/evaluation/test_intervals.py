import math
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.evaluation import Bootstrap, evaluate, statistics

WORD = 2**64


def splitmix64(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % WORD
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
        z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
        yield z ^ z >> 31


def plain_interval(values, alpha, samples, seed):
    generator, means = splitmix64(seed), []
    for _ in range(samples):
        total = 0.0
        for _ in values:
            total += values[next(generator) % len(values)]
        means.append(total / len(values))
    means.sort()
    upper = min(samples - 1, math.ceil(samples * (1 - alpha / 2)))
    return means[math.floor(samples * alpha / 2)], means[upper]


def scored(ranks, measures=("num_ret", "map", "gm_map")):
    """A result whose topics have their one relevant document at these ranks; 0 is nowhere."""
    topics = [f"{number:04}" for number in range(len(ranks))]
    qrels = {topic: {str(rank): 1} for topic, rank in zip(topics, ranks, strict=True)}
    run = {topic: {str(rank): -rank for rank in range(1, 10)} for topic in topics}
    return evaluate(qrels, run, measures)


def test_the_plain_generator_is_splitmix64():
    assert next(splitmix64(0)) == 0xE220A8397B1DCDAF


@given(
    ranks=st.lists(st.integers(0, 9), min_size=2, max_size=30),
    alpha=st.sampled_from([0.0001, 0.01, 0.05, 0.1, 0.5, 0.9999]),
    samples=st.integers(1, 200),
    seed=st.integers(0, WORD - 1) | st.just(WORD - 1),
    block=st.sampled_from([1, 100, 10_000]),
)
def test_intervals_equal_those_of_a_plain_loop(ranks, alpha, samples, seed, block):
    with patch.multiple(statistics, _DRAWS_AT_ONCE=block, _MEANS_AT_ONCE=200):
        found = Bootstrap(alpha, samples, seed).intervals(scored(ranks))
    precisions = [1 / rank if rank else 0.0 for rank in ranks]
    logarithms = [math.log(max(value, 0.00001)) for value in precisions]
    geometric = [math.exp(end) for end in plain_interval(logarithms, alpha, samples, seed)]
    assert list(found) == ["map", "gm_map"]
    assert found["map"] == plain_interval(precisions, alpha, samples, seed)
    assert list(found["gm_map"]) == pytest.approx(geometric, rel=1e-14)


def test_one_topic_or_no_resample_gives_the_mean_twice():
    assert Bootstrap().intervals(scored([4]))["map"] == (0.25, 0.25)
    assert Bootstrap(samples=0).intervals(scored([1, 2]))["map"] == (0.75, 0.75)


def test_alpha_is_clamped_and_a_missing_seed_is_random():
    assert (Bootstrap(alpha=0).alpha, Bootstrap(alpha=1).alpha) == (0.0001, 0.9999)
    assert len({Bootstrap().seed for _ in range(5)}) > 1


def test_the_draws_are_never_all_in_memory():
    result, samples = scored([1, 2, 3, 4] * 250, ["map"]), 5000
    tracemalloc.start()
    try:
        Bootstrap(samples=samples, seed=1).intervals(result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(result.topics) * samples

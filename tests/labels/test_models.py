"""Each click model recovers the parameters that its users were simulated with."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longeval_cli.labels import trainer
from longeval_cli.labels.browsing import Browsing, Sessions
from longeval_cli.labels.click_models import MODELS
from longeval_cli.labels.scores import load_model
from longeval_cli.labels.trainer import cross_check, fit_scores, split
from longeval_cli.selection.counts import SAMPLE_PER_QUERY, QuerySessions, count_all
from longeval_cli.selection.summary import Summary

LEVELS = np.array([0.05, 0.3, 0.7])
SATISFACTION = np.array([0.2, 0.4, 0.7])
CURVE = np.array([1, 0.8, 0.6, 0.5, 0.35, 0.3])
AFTER_CLICK = np.array([0.7, 0.6, 0.5, 0.4, 0.3, 0.3])
AFTER_DISTANCE = np.array([0.6, 1, 0.8, 0.6, 0.5, 0.4])  # at 0: no click above, below rank 1
PERSEVERANCE = 0.8


def simulate(model, *, queries=40, sessions=1000, noise=1.5):
    """The counts of users who behave as the model says, and the grade of each pair."""
    rng = np.random.default_rng(0)
    grades = rng.choice(3, (queries, 6), p=(0.5, 0.3, 0.2))
    query = np.repeat(np.arange(queries), sessions)
    docs = np.argsort(-grades[query] + noise * rng.normal(size=(len(query), 6)))
    clicked, reading = np.zeros(docs.shape, bool), np.ones(len(query), bool)
    previous = np.zeros(len(query), int)
    for place, grade in enumerate(grades[query[:, None], docs].T):
        distance = np.where(previous, place + 1 - previous, 0)
        looks = {"pbm": CURVE[place], "ubm": AFTER_DISTANCE[distance] if place else 1}.get(model, 1)
        clicked[:, place] = click = reading & (rng.random(len(query)) < looks * LEVELS[grade])
        previous[click] = place + 1
        unsatisfied = 1 - SATISFACTION[grade]
        goes_on = {"cm": 0, "dcm": AFTER_CLICK[place], "sdbn": unsatisfied, "dbn": unsatisfied}
        chance = np.where(click, goes_on.get(model, 1), 1) * (PERSEVERANCE if model == "dbn" else 1)
        reading &= rng.random(len(query)) < chance
    number, ids = np.arange(len(query)), pa.array(docs.ravel()).cast(pa.string())
    ranks, length = np.tile(np.arange(1, 7), len(query)), np.full(len(query), 6)
    shown = QuerySessions(query, number, number, length, ids, ranks, clicked.ravel())
    return count_all([shown]), grades.ravel()


def counts_of(rankings):
    """From (query, first rank, documents, clicks). The first of every ten is held out."""
    query, firsts, docs, clicks = zip(*rankings, strict=True)
    number, length = np.arange(len(query)), np.array([*map(len, docs)])
    ranks = np.concatenate([first + np.arange(n) for first, n in zip(firsts, length, strict=True)])
    ids, clicked = pa.array([*"".join(docs)]), np.concatenate(clicks).astype(bool)
    return count_all([QuerySessions(np.array(query), number, number, length, ids, ranks, clicked)])


@pytest.mark.parametrize("model", [name for name in MODELS if name != "coec"])
def test_attraction_is_recovered_and_lies_in_the_interval(model):
    counts, grades = simulate(model)
    fit = MODELS[model](counts)
    assert np.abs(fit.score - LEVELS[grades]).mean() < 0.02
    low, high = fit.evidence["score_low"], fit.evidence["score_high"]
    assert ((low - 0.01 <= LEVELS[grades]) & (LEVELS[grades] <= high + 0.01)).mean() > 0.85
    assert (high - low).mean() < 0.12


def test_coec_is_attraction_over_the_mean_when_rankings_are_random():
    counts, grades = simulate("pbm", noise=1000)
    fit, truth = MODELS["coec"](counts), LEVELS[grades] / LEVELS[grades].mean()
    assert np.abs(fit.score - truth).mean() < 0.06
    assert fit.parameters["examination"]["curve"] == pytest.approx(CURVE, abs=0.02)
    covered = (fit.evidence["score_low"] <= truth) & (truth <= fit.evidence["score_high"])
    assert 0.85 < covered.mean() < 0.98


def test_dcm_recovers_the_chance_to_go_on_per_rank():
    fit = MODELS["dcm"](simulate("dcm")[0])
    assert fit.browsing.after_click[:5] == pytest.approx(AFTER_CLICK[:5], abs=0.06)


@pytest.mark.parametrize(("model", "onward"), [("sdbn", 1), ("dbn", PERSEVERANCE)])
def test_the_dbns_recover_satisfaction_and_perseverance(model, onward):
    counts, grades = simulate(model)
    browsing = MODELS[model](counts).browsing
    assert browsing.after_skip == pytest.approx(onward, abs=0.01)
    means = [browsing.satisfaction[grades == grade].mean() for grade in (1, 2)]
    assert means == pytest.approx(SATISFACTION[1:], abs=0.05)


def test_ubm_recovers_examination_by_distance():
    table = MODELS["ubm"](simulate("ubm")[0]).browsing.examination
    assert table[4, :5] == pytest.approx(AFTER_DISTANCE[:5], abs=0.06)


def test_evidence_is_of_the_whole_log_and_not_of_the_sample():
    counts, grades = simulate("dbn", queries=6, sessions=3 * SAMPLE_PER_QUERY)
    evidence = MODELS["dbn"](counts).evidence
    assert set(evidence["query_sessions"]) == {3 * SAMPLE_PER_QUERY}
    assert evidence["clicks"] / evidence["examinations"] == pytest.approx(LEVELS[grades], abs=0.06)


def test_dbn_says_what_it_assumes_of_a_tiny_log(caplog):
    fit = MODELS["dbn"](counts_of([(0, 1, "ab", [1, 0])] * 3))
    assert fit.parameters["perseverance"] == {"value": pytest.approx(0.9), "source": "assumed"}
    assert "assumed to read on with a chance of 0.90" in caplog.text


@pytest.mark.parametrize("users", ["pbm", "ubm", "dbn"])
def test_held_out_likelihood_finds_the_users_model(users):
    names = {users, "pbm", "dctr", "cm", "dcm"}
    found = cross_check(simulate(users, sessions=600)[0], {name: MODELS[name] for name in names})
    checked = [*found.models, found.baseline]
    assert max(checked, key=lambda each: each.log_likelihood).model == users


def test_held_out_sessions_do_not_reach_the_fit():
    def log(docs, clicks):
        return counts_of([(0, 1, docs, clicks)] + [(0, 1, "bd", [1, 0])] * 9)

    one, (training, held_out) = log("bd", [1, 0]), split(log("adc", [1, 1, 1]))
    assert split(one)[0] == training
    assert list(held_out.pair) == [-1, 1, -1]
    # Each rank's rate, with one more impression at the smoothed overall rate of 1/2.
    assert cross_check(one, {}).baseline.perplexity == pytest.approx(1 / (9.5 / 10))


def test_a_cascade_predicts_by_bayes_rule():
    browsing = Browsing(
        np.array([0.5, 0.4]), satisfaction=np.array([0.25, 0]), after_click=np.full(1, 0.8),
        after_skip=0.8,
    )  # fmt: skip
    pair, rank = np.array([0, 1, 0, 1, 0]), np.array([1, 2, 11, 12, 13])
    clicked = np.array([1, 0, 0, 0, 0], bool)
    chance = browsing.predict(Sessions(np.array([2, 3]), np.ones(2), pair, rank, clicked))
    third = 0.8 * (0.8 * 0.6) / (1 - 0.8 * 0.4) * 0.5
    assert chance == pytest.approx([0.5, 0.8 * 0.75 * 0.4, 0.5, 0.8 * 0.4, third])


RANKING = st.text("abcdef", min_size=1, max_size=14).flatmap(
    lambda docs: st.tuples(
        st.integers(0, 2),
        st.sampled_from([1, 1, 11, 300]),
        st.just(docs),
        st.lists(st.booleans(), min_size=len(docs), max_size=len(docs)),
    )
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15)
@given(st.lists(RANKING, max_size=12))
def test_any_log_gives_finite_scores_and_evidence(model, rankings):
    counts = counts_of([*rankings, (0, 11, "a", [True])])
    fit = MODELS[model](counts)
    evidence = fit.evidence
    assert all(np.isfinite(column).all() for column in (fit.score, *evidence.values()))
    assert ((evidence["score_low"] >= 0) & (evidence["score_low"] <= evidence["score_high"])).all()
    seen = evidence["examinations"]
    assert ((seen > 0) & (seen <= evidence["query_sessions"] + 1e-9)).all()
    if found := cross_check(counts, {model: MODELS[model]}):
        assert 1 <= found.models[0].perplexity < np.inf


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_model_predicts_as_the_fitted_one(model, tmp_path):
    counts = simulate("dbn", queries=3, sessions=200)[0]
    summary = Summary({}, (), pa.table({"query_id": ["q0", "q1", "q2"]}), counts)
    (tmp_path / "scores").write_bytes(fit_scores(summary, model)[1])
    saved, fit = load_model(tmp_path / "scores"), MODELS[model](counts)
    assert saved.score("q1", ["2", "new"]) == [fit.score[8], None]
    clicks = np.array([False, True, False])
    session = Sessions(np.array([3]), np.ones(1), np.array([8, 6, 11]), np.arange(1, 4), clicks)
    chance = saved.predict_clicks("q1", ["2", "0", "5", "2"], [*clicks, False])
    assert chance == [*fit.browsing.predict(session), 0]
    assert 0 < saved.predict_clicks("new", ["0"])[0] < 1


def test_a_large_log_is_checked_on_whole_queries():
    counts = simulate("pbm", queries=7, sessions=50)[0]
    fewer = trainer.thinned(counts, counts.cells.num_rows // 2)
    assert fewer.sample["query"].to_pylist() == [0] * 50 + [3] * 50 + [6] * 50
    assert fewer.cells["impressions"].to_numpy().sum() == 3 * 50 * 6

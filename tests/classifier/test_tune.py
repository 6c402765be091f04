"""The search, on made-up losses and a made-up clock, and then on real fits."""

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosError
from dvcos_jax.classifier import tune


@pytest.fixture
def run(monkeypatch):
    """Searches where a trial takes a millisecond a text, and returns the changes and the time."""
    now = [0.0]
    monkeypatch.setattr(tune.time, "perf_counter", lambda: now[0])
    defaults, rng = DocClassifier().get_params(), np.random.default_rng(0)

    def run(loss, texts=1000, seconds=100, noise=0.1, **start):
        def trial(changes, size, check_time):
            now[0] += size / 1000
            check_time()
            return loss(changes) + noise * rng.normal(size=size)

        now[0] = 0
        chosen = tune.search(DocClassifier(**start), trial, texts, seconds)
        return {name: x for name, x in chosen.items() if x != defaults[name]}, now[0]

    return run


def test_it_finds_the_best_of_several_settings(run):
    def loss(x):
        return 1 + abs(np.log(x["C"] / 10)) + 0.2 * (x["max_ngram"] != 2)

    assert run(loss, noise=0.01)[0] == {"C": 10, "max_ngram": 2}


def test_luck_seldom_beats_the_defaults(run):
    assert sum(bool(run(lambda _: 1, noise=1)[0]) for _ in range(100)) <= 10


def test_a_setting_that_was_given_is_not_searched(run):
    def loss(x):
        return 4 - (x["C"] == 3) - (x.get("max_ngram") == 4) - (x.get("features") == "bag")

    assert run(loss, noise=0)[0] == {"C": 3, "max_ngram": 4, "features": "bag"}
    assert run(loss, noise=0, max_ngram=2, alpha=5)[0] == {"C": 3}
    assert tune.searchable(DocClassifier(features="bag"), stated=["C"]) == ["max_ngram"]


@pytest.mark.parametrize("texts", [100, 5000, 1_000_000])
def test_it_keeps_to_its_time_and_still_gains(run, texts):
    chosen, seconds = run(lambda x: 2 - (x["C"] == 3), texts, seconds=20)
    assert chosen["C"] == 3
    assert seconds <= 20


def test_too_little_time_is_refused(run):
    with pytest.raises(DvcosError, match="Give the search more time"):
        run(lambda _: 1, seconds=0.1)


def test_a_real_search_keeps_what_was_set(topics, monkeypatch):
    monkeypatch.setattr(tune, "_FIRST_SAMPLE", 20)
    rows = topics(60)
    model = DocClassifier(features="bag", max_ngram=1)
    chosen = model.tune(rows.texts, rows.labels, topics(20, 1).texts, seconds=600)
    assert (model.features, model.max_ngram) == ("bag", 1)
    assert model.C == chosen["C"] > 1

"""The parts of the few-label benchmark that decide what its figures mean."""

from collections import Counter

import pytest

from dvcos_jax.data.tables import Labelled
from experiments import few_shot
from experiments.reporting import few_label_tables
from experiments.shared.results import record


def test_a_draw_of_few_labels_has_its_size_no_copy_and_two_of_each_class():
    labels = ["common"] * 97 + ["rare"] * 3
    rows = Labelled([f"text {number}" for number in range(100)], labels)
    draws = [few_shot.few_labels(rows, 10, seed) for seed in range(20)]
    for drawn in draws:
        assert len(set(drawn.texts)) == 10
        assert Counter(drawn.labels)["rare"] >= 2
    assert len({tuple(drawn.texts) for drawn in draws}) == 20


def test_three_long_words_in_ten_lose_one_letter():
    words = " ".join(few_shot.with_typos(["set my alarm"] * 2000, seed=0)).split()
    assert set(words) == {"set", "my", "alarm", "larm", "aarm", "alrm", "alam", "alar"}
    assert 1 - words.count("alarm") / 2000 == pytest.approx(0.3, abs=0.03)


def test_the_lead_is_over_the_better_peer(tmp_path):
    run = {"accuracy": 0.8, "default": 0.6, "regression": 0.75, "labels": 300, "documents": 400}
    record(tmp_path / "few_shot-test.json", "frozen all-MiniLM-L6-v2 yelp 300/0", run)
    _, row, _ = few_label_tables.frozen_encoder(tmp_path)
    assert row == ["Yelp", "300", "60.0", "75.0", "80.0", "+5.0", "2.0"]

"""The multitask report's scripts, on toy data."""

from types import SimpleNamespace

import numpy as np
import pytest

from dvcos_jax.multitask import Task
from dvcos_jax.runtime.run_record import read_results
from dvcos_jax.settings.multitask import settings_from
from experiments import ablations, untrained
from experiments.reporting import multitask_tables
from experiments.shared import multitask_runs


def test_a_sample_keeps_each_text_with_its_label():
    examples = [f"text {n}" for n in range(50)], list(range(50))
    task = Task("a", "classification", examples, examples)
    smaller = multitask_runs.sampled(task, {"a train": 10, "b dev": 5})
    assert smaller.train[0] == [f"text {n}" for n in smaller.train[1]]
    assert (len(set(smaller.train[1])), smaller.dev, smaller.first) == (10, examples, None)


def test_each_table_changes_one_thing_of_the_last():
    def changed(first, second):
        a, b = (vars(settings_from("report", ablations.RUNS[name])) for name in (first, second))
        return {name for name in a if a[name] != b[name]}

    assert changed("table1", "interleaved") == {"schedule"}
    assert changed("interleaved", "table2") == {"surgery"}
    assert changed("table2", "table3") == {"cosine"}


def test_a_gain_pairs_the_seeds():
    scores = {"sum/0": 10, "sum/1": 50, "sum/2": 90, "mgda/2": 93, "mgda/0": 11, "mgda/1": 52}
    runs = {name: {"mean": score / 100} for name, score in (scores | {"mgda/7": 0}).items()}
    trial = runs | {"sum/0/trial": {"mean": 0, "settings": {"steps": 1}}}
    assert multitask_tables.gain(trial, "mgda") == ["", ""]
    # 2 ± 4.303 / sqrt(3), by the table of Student's t
    assert multitask_tables.gain(runs, "mgda") == ["+2.00", "-0.48 to +4.48"]


def test_an_untrained_encoder_is_scored_by_its_cosines_and_a_threshold_from_training():
    def on_a_circle(cosines):
        cosines = np.array(cosines, float)
        return np.stack([cosines, np.sqrt(1 - cosines**2)], axis=1)

    def pairs(cosines, labels):
        return [("1", str(cosine)) for cosine in cosines], labels

    moods = ["0.9", "-0.9"] * 3, [1, 0] * 3
    same = pairs([0.2, 0.4, 0.6, 0.8], [0, 0, 1, 1]), pairs([0.3, 0.5, 0.7, 0.9], [0, 1, 1, 1])
    tasks = [
        Task("sst", "classification", moods, (["0.8", "-0.8"], [1, 1])),
        Task("quora", "pair_classification", *same),
        Task("sts", "scored_pairs", None, pairs([0.1, 0.2, 0.3], [1, 3, 2])),
    ]
    assert untrained.measure(SimpleNamespace(encode=on_a_circle), tasks) == pytest.approx(
        {"threshold": 0.6, "quora": 0.75, "quora_sample": 0.75, "sts": 0.5, "sst": 0.5}
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are in its dev set too")
def test_an_ablation_is_recorded_and_repeated_only_if_it_changed(
    tmp_path, course_data, flat_bert, monkeypatch
):
    path, small = tmp_path / "results.json", {"encoder": str(flat_bert), "epochs": 1}
    ablations.run(path, "frozen", "table4", 0, tmp_path / "checkpoints", **small)
    assert not list((tmp_path / "checkpoints").iterdir())
    (result,) = read_results(path).values()
    assert result["mean"] == pytest.approx((result["sst"] + result["quora"] + result["sts"]) / 3)
    assert result["examples"]["sst first"] == 8

    monkeypatch.setattr(multitask_runs, "train", lambda *_, **__: 1 / 0)
    ablations.run(path, "frozen", "table4", 0, **small)
    with pytest.raises(ZeroDivisionError):
        ablations.run(path, "frozen", "table4", 0, **small, dropout=0)

"""A sweep's rows differ only in what is swept, and a run is known by its weights."""

import shutil

import pytest

from dvcos_jax import DocClassifier, DvcosError, compare
from dvcos_jax.bert import Bert
from dvcos_jax.multitask import Task
from dvcos_jax.multitask.schedule import ExampleSource, plan_steps
from dvcos_jax.runtime.run_record import read_results
from dvcos_jax.settings.multitask import settings_from
from experiments import sweep
from experiments.shared import multitask_runs


def examples_drawn(changes):
    settings = settings_from("cpu", changes)
    steps = plan_steps({ExampleSource(0): 640, ExampleSource(1): 1280}, settings)
    return settings.batch_size * sum(len(step.draws) for step in steps)


@pytest.mark.parametrize(
    "flags",
    [
        {"surgery": ["sum", "famo"], "steps": ["40"]},
        {"surgery": ["famo", "sum"]},
        {"schedule": ["annealed", "interleaved"], "steps": ["40"]},
        {"batch_size": ["16", "64"], "steps": ["40"]},
        {"batch_size": ["16", "64"], "epochs": ["2"]},
    ],
)
def test_every_row_draws_as_many_examples(flags):
    first, second = sweep.with_equal_data(sweep.variants_of("multitask", flags), "cpu", 2).values()
    assert examples_drawn(first) == examples_drawn(second)
    if "surgery" in flags:
        assert first["schedule"] == second["schedule"]


def test_steps_of_different_sizes_need_a_length():
    with pytest.raises(DvcosError, match="Add --epochs or --steps"):
        sweep.with_equal_data(sweep.variants_of("multitask", {"batch_size": ["8", "16"]}), "cpu", 2)


def test_the_table_shows_each_rows_data():
    header, row = sweep.table({"a": [0.5]}, {"Tokens": {"a": 12345}}).splitlines()
    assert (header.split()[2], row.split()[2]) == ("Tokens", "12,345")


def refuse(model, flags):
    variants = sweep.variants_of(model, flags)
    tasks = [Task("pet", "classification", (["a", "b"], [0, 1]))]
    idle = [
        sweep.idle_in_multitask(settings_from("cpu", changes), tasks)
        if model == "multitask"
        else sweep.idle_in_estimator(DocClassifier(**changes))
        for changes in variants.values()
    ]
    sweep.refuse_idle(variants, idle)


@pytest.mark.parametrize(
    ("model", "swept", "others", "cure"),
    [
        (
            "classifier",
            {"alpha": ["3", "4"]},
            {"objective": ["dot"]},
            {"objective": ["dot", "cosine"]},
        ),
        ("classifier", {"dimensions": ["8", "16"]}, {"features": ["bag"]}, {}),
        ("classifier", {"batch_size": ["8", "16"]}, {}, {"solver": ["sgd"]}),
        ("multitask", {"learning_rate": ["1e-4", "1e-5"]}, {"frozen": ["true"]}, {}),
        ("multitask", {"surgery": ["sum", "famo"]}, {}, {"surgery": ["famo"]}),
        ("multitask", {"pairs": ["joint", "towers"]}, {}, {"pairs": ["joint"]}),
    ],
)
def test_a_swept_setting_that_no_row_reads_is_refused(model, swept, others, cure):
    with pytest.raises(DvcosError, match=f"--{next(iter(swept))} has no effect"):
        refuse(model, swept | others)
    refuse(model, swept | cure)


@pytest.mark.slow
def test_new_weights_in_the_same_folder_make_a_new_run(flat_bert, toy_examples, tmp_path):
    folder, path = shutil.copytree(flat_bert, tmp_path / "encoder"), tmp_path / "results.json"
    rows, dev = (toy_examples(24, seed)["classification"] for seed in (0, 1))
    variants = {"b": DocClassifier(encoder=folder, features="bag")}

    def count_runs():
        tasks = [Task("pet", "classification", rows, dev)]
        multitask_runs.run_once(path, "a", tasks, "cpu", 0, encoder=folder, frozen=True, steps=2)
        compare(variants, rows, test=dev, seeds=1, results=path, verbose=False)
        return len(read_results(path))

    assert (count_runs(), count_runs()) == (2, 2)
    bert = Bert.from_pretrained(folder)
    bert.layers[0].expand.bias[...] += 1
    bert.save_pretrained(folder)
    assert count_runs() == 4

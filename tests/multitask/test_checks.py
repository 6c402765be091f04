"""A task's options, and its labels, which follow the estimators' rules from a file or Python."""

import json
import warnings
from dataclasses import replace

import jax.numpy as jnp
import pytest
from flax import nnx

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.multitask import Task, benchmark_tasks, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.task_file import read_task_file
from dvcos_jax.settings.multitask import settings_from

PAIRS = [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("number", "changes", "message"),
    [
        (0, {"kind": "ranking"}, "Task 'pet': `kind` must be one of"),
        (0, {"weight": 0}, "`weight` must be a positive number"),
        (0, {"range": (0, 5)}, "Only scores have"),
        (0, {"train": ["a", "b", "c"]}, r"must be \(texts, labels\)"),
        (0, {"train": ([], [])}, "no examples"),
        (0, {"train": (["a", "b"], [1])}, "2 texts and 1 labels"),
        (0, {"train": (["a", "b"], [1, 1])}, "every training label is 1"),
        (0, {"train": (["a", "b"], [1, "x"])}, "mix strings and numbers"),
        (0, {"train": (["a", "b"], [1, {}])}, r"labels\[1\] is {}"),
        (0, {"groups": [1, 2]}, "96 texts and 2 groups"),
        (0, {"loss": lambda logits, label: 0}, "`loss` has no gradient"),
        (0, {"loss": lambda logits, label: (logits - logits).sum()}, "`loss` has no gradient"),
        (0, {"loss": lambda logits, label: logits.argmax() != label}, "`loss` has no gradient"),
        (2, {"loss": lambda score, truth: truth}, "Task 'near': its `loss` has no gradient"),
        (0, {"dev": (["a", 3], [1, 0])}, r"dev texts\[1\] is int"),
        (0, {"first": (["a"], ["cow"])}, "`first` has the labels 'cow'"),
        (0, {"head": lambda *_: len}, "must make an nnx.Module"),
        (0, {"head": lambda w, o, rngs: nnx.Dropout(0.1, rngs=rngs)}, "only variables are param"),
        (0, {"loss": lambda logits, label: logits}, r"gives the shape \(2,\)"),
        (1, {"train": (["ab", "cd"], [0, 1])}, r"texts\[0\] is 'ab', and this task takes pairs"),
        (2, {"range": (5, 0)}, "the lowest score and the highest"),
        (2, {"train": (PAIRS, [1, 7]), "range": (0, 5)}, r"labels\[1\].* 7 is outside.*0 to 5"),
        (2, {"train": (PAIRS, [1, "two"])}, "not a finite number"),
    ],
)
def test_a_bad_task_is_named(tasks, flat_bert, number, changes, message):
    with pytest.raises(DvcosError, match=message):
        train([replace(tasks[number], **changes)], encoder=flat_bert, frozen=True)


def test_bad_lists_and_settings_are_named(tasks, flat_bert, monkeypatch):
    monkeypatch.setattr("dvcos_jax.runtime.resources.available_memory", lambda: 10**5)
    for arguments, settings, message in [
        ([tasks[0]], {}, "must be a list of Task"),
        ([tasks * 2], {}, "a name of its own"),
        ([tasks, "fast"], {}, "`preset` must be one of"),
        ([tasks], {"lr": 1}, "no setting 'lr'"),
        ([tasks], {"epochs": 0}, "`epochs` must be a whole number"),
        ([tasks], {"out": flat_bert}, "that `encoder` names"),
        ([tasks], {"steps": 1}, "gets none of the 1 steps"),
        ([tasks], {}, "Training needs about.*`micro_batch_tokens`"),
    ]:
        with pytest.raises(DvcosError, match=message):
            train(*arguments, encoder=flat_bert, **settings)


def test_a_dev_label_that_training_lacks_is_named(tasks):
    with pytest.warns(DvcosWarning, match="never saw these labels.*'cow'"):
        check_tasks([replace(tasks[0], dev=(["a"], ["cow"]))], "joint")


def test_pairs_by_kind_joins_classes_and_parts_scores_unless_a_task_says_otherwise():
    classes, scores = (PAIRS, ["same", "other"]), (PAIRS, [1.0, 4.0])
    tasks = [
        Task("a", "pair_classification", classes, classes),
        Task("b", "scored_pairs", scores, scores),
        Task("c", "scored_pairs", scores, scores, pairs="joint"),
    ]
    checked = check_tasks(tasks, "by-kind")
    assert [task.spec.pairs for task in checked] == ["joint", "ordered", "joint"]


def test_a_loss_that_is_flat_only_where_it_is_right_is_taken(tasks):
    def hinge(logits, label):
        return jnp.maximum(0.1 + logits[1 - label] - logits[label], 0)

    check_tasks([replace(tasks[0], loss=hinge)], "joint")


@pytest.mark.parametrize(
    ("setting", "pairs", "metric"),
    [
        (settings_from("cpu", {}).pairs, ["towers", "towers", "ordered"], "mae"),
        (settings_from("cpu-best", {}).pairs, ["towers", "towers", "ordered"], "mae"),
        ("by-kind", ["joint", "towers", "ordered"], "mae"),
        (settings_from("report", {}).pairs, ["report"] * 3, "pearson"),
    ],
)
def test_the_benchmarks_stay_symmetric_and_sts_is_judged_by_pearson(
    course_data, tasks, setting, pairs, metric
):
    with warnings.catch_warnings(action="ignore"):
        both = benchmark_tasks()[1:]
    specs = [task.spec for task in check_tasks([*both, tasks[2]], setting)]
    assert [spec.pairs for spec in specs] == pairs
    assert [spec.metric for spec in specs] == ["accuracy", "pearson", metric]


def test_frozen_refuses_only_the_frozen_layers_that_the_user_set():
    assert settings_from("cpu-best", {"frozen": True}).frozen
    with pytest.raises(DvcosError, match="`frozen_layers` has no use"):
        settings_from("cpu-best", {"frozen": True, "frozen_layers": 6})


def test_a_texts_number_is_judged_by_its_error_under_the_reports_preset_too():
    prices = [f"item {n}" for n in range(200)], [*range(199), 1e6]
    (task,) = check_tasks([Task("price", "regression", prices)], "report")
    assert task.spec.metric == "mae"
    assert task.spec.range[1] < 1e3


def test_tags_that_look_like_probabilities_may_be_taken_as_typed():
    task = Task("release", "multilabel", (["a", "b", "c"], [["0.1"], ["0.2"], ["0.1", "0.3"]]))
    with pytest.raises(DvcosError, match=r"probabilities.*exact_labels"):
        check_tasks([task], "joint")
    (checked,) = check_tasks([replace(task, exact_labels=True)], "joint")
    assert checked.spec.classes == ("0.1", "0.2", "0.3")


STARS = [1, 2, 3, 4, 5] * 6


@pytest.fixture(params=["file", "python"])
def check(request, tmp_path):
    """Returns a checked task whose `train` and `dev` have these labels."""

    def run(kind, labels, dev=None, **options):
        splits = {}
        for split, rows in {"train": labels, "dev": dev or labels}.items():
            texts = [(f"{split}{n}", "b") for n in range(len(rows))]
            splits[split] = texts if "pair" in kind else list(map(" ".join, texts)), rows
            keys = ("text1", "text2") if "pair" in kind else ("text",)
            lines = (
                dict(zip(keys, text if "pair" in kind else [text], strict=True)) | {"label": label}
                for text, label in zip(*splits[split], strict=True)
            )
            (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        if request.param == "python":
            return check_tasks([Task("a", kind, **splits, **options)], "joint")[0]
        keys = {"kind": kind, "train": "train.jsonl", "dev": "dev.jsonl"} | options
        lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items())
        (tmp_path / "a.toml").write_text("\n".join(["[tasks.a]", *lines]))
        return check_tasks(read_task_file(tmp_path / "a.toml").tasks, "joint")[0]

    return run


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("classification", lambda label: label),
        ("pair_classification", lambda label: label),
        ("multilabel", lambda label: (label,)),
        ("token_classification", lambda label: (label, label)),
    ],
)
def test_spellings_are_one_class_and_placeholders_none(check, kind, row):
    labels = list(map(row, ["pos", "pos", "Pos", "pos.", "neg", "neg", "n/a"]))
    with pytest.warns(DvcosWarning) as told:
        task = check(kind, [*labels, None], dev=list(map(row, ["POS", "NA", "neg"])))
    assert sum("as 'pos'" in str(warning.message) for warning in told) == 1
    assert task.spec.classes == ("neg", "pos")
    assert task.train.labels == [row("pos")] * 4 + [row("neg")] * 2
    assert task.dev.labels == [row("pos"), row("neg")]
    assert "dev2" in task.dev.texts[1]
    assert len(check(kind, labels, exact_labels=True).spec.classes) == 5


@pytest.mark.parametrize("kind", ["regression", "scored_pairs"])
def test_a_code_among_numbers_stops_the_run_until_it_is_named(check, kind):
    with pytest.raises(DvcosError, match=r"missing_label='-999'.*exact_labels"):
        check(kind, [-999, *STARS, -999])
    with pytest.warns(DvcosWarning, match="2 of 32 rows have no label"):
        task = check(kind, [-999, *STARS, -999], missing_label=-999)
    assert task.train.labels == task.dev.labels == STARS
    assert check(kind, [-999, *STARS, -999], exact_labels=True).train.labels[0] == -999


def test_a_closing_total_is_left_out(check):
    with pytest.warns(DvcosWarning, match="left out as a total|1 of 31 rows"):
        task = check("regression", [*STARS, sum(STARS)], dev=STARS)
    assert (task.train.labels, task.spec.range) == (STARS, (1, 5))


def test_a_label_with_two_readings_stops_the_run(check):
    regions = ["NA", "EU", "ASIA"] * 3
    with pytest.raises(DvcosError, match="'NA' may mean that there is no label, or be a class"):
        check("classification", regions)
    assert check("classification", regions, exact_labels=True).dev.labels == regions


@pytest.mark.slow
def test_a_model_does_not_score_the_rows_that_its_training_marked(flat_bert):
    rows = ["a", "b", "c", "d"], ["x", "y", "skip", "x"]
    task = Task("a", "classification", rows, rows, missing_label="skip")
    with pytest.warns(DvcosWarning):
        model = train([task], encoder=flat_bert, frozen=True, steps=2)
    with pytest.warns(DvcosWarning, match="2 of 4 rows have no label"):
        scores = model.evaluate(["e", "f", "g", "h"], ["skip", "x", None, "Y"])
    assert (scores["documents"], list(scores["per_class"])) == (2, ["x", "y"])

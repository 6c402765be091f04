"""Each kind of task reads its labels by the estimators' rules, from a file and from Python."""

import json

import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.task_file import read_task_file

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

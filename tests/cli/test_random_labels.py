"""Random labels cannot be predicted, so a route that scores above chance on them has a leak.

Every route to a printed score belongs here. The source models have learnt `old.csv`, which is half
of `mixed.csv`. A tiny encoder learns little by heart, so the scored texts are counted too.
"""

import csv
import io
import json
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, compare, load
from dvcos_jax.cli.main import main
from dvcos_jax.cli.options import COMMANDS
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.settings.estimators import PRESET_NAMES
from dvcos_jax.settings.multitask import PRESETS

OLD = NEW = 100
SMALL = "--dimensions 8 --epochs 4"
SOURCES = {
    "vectorizer": f"train old.csv --no-labels {SMALL}",
    "weighted": f"train old.csv --label-weights --no-validation {SMALL}",
    "regressor": f"train old.csv --numeric --label-weights --no-validation {SMALL}",
    "shrunk": "shrink {weighted} --megabytes 0.03",
    "tiny": "train third.csv --features bag --no-validation",
    "student": "shrink {weighted} --unlabeled mixed.csv --megabytes 0.1",
    "refit": "train third.csv --vectors {weighted} --no-validation",
    "tuned": f"train old.csv --encoder bert --fine-tune --no-validation {SMALL}",
    "frozen-on-tuned": "train third.csv --encoder {tuned} --features bag --no-validation",
    "multitask": "multitask all-of-old.toml --encoder bert --steps 4",
    "for-transformers": "export {multitask} --to transformers",
}
ENCODERS = ["tuned", "frozen-on-tuned", "multitask", "export"]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def dvcos(tmp_path_factory, flat_bert):
    """Returns a function from a command to its JSON. `{name}` is one of the `SOURCES`."""
    folder, rng = tmp_path_factory.mktemp("random"), np.random.default_rng(0)
    (folder / "bert").symlink_to(flat_bert)
    words = ["".join(rng.choice(list("abcdefgh"), 3)) for _ in range(300)]
    rows = [(" ".join(rng.choice(words, 30)), rng.integers(2)) for _ in range(OLD + NEW + 40)]
    old = rows[:OLD]
    files = {
        "old": old,
        "mixed": rows[: OLD + NEW],
        "third": rows[OLD + NEW :],
        "copies": [(form(text), y) for text, y in old for form in (str, str.upper, "{} !".format)],
        "tickets": [(f"{t[:31]} [ticket #{rng.integers(1e5, 1e6)}]", y) for t, y in old * 3],
        "near": [(f"{rng.choice(words)} {t} {rng.choice(words)}", y) for t, y in old * 3],
        "repeated": [(f"{t} {rng.choice(words)}", y) for t, y in old[:25] * 40],
        "unlabelled": [(" ".join(rng.choice(words, 30)), "") for _ in range(4 * OLD)],
    }
    files["pool"] = [(text, "") for text, _ in files["near"] + files["unlabelled"]]
    (folder / "classes.txt").write_text("0\tabc bcd\n1\tefg fgh\n")
    for name, own in files.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *own])
        task = f'[tasks.coin]\nkind = "classification"\ntrain = "{name}.csv"\n'
        (folder / f"{name}.toml").write_text(task)
    wide = {
        "soft": [
            ("text", "a", "b"),
            *((t, y * 0.8 + 0.1, 0.9 - y * 0.8) for t, y in files["near"]),
        ],
        "pairs": [("question", "answer"), *((t[:39], t[40:79]) for t, _ in old * 3)],
    }
    for name, own in wide.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(own)
    for name, lines in {
        "soft": 'kind = "classification"\nlabel = ["a", "b"]',
        "pairs": 'kind = "positive_pairs"\ntext = ["question", "answer"]',
    }.items():
        (folder / f"{name}.toml").write_text(f'[tasks.coin]\ntrain = "{name}.csv"\n{lines}')
    (folder / "all-of-old.toml").write_text((folder / "old.toml").read_text() + 'dev = "third.csv"')

    def run(command, out="out"):
        needed = {name: source(name) for name in [*SOURCES, "export"] if f"{{{name}}}" in command}
        command = command.format(**needed) + f" --out {out}" * (not command.startswith("evaluate"))
        printed, warned = io.StringIO(), io.StringIO()
        with chdir(folder), redirect_stdout(printed), redirect_stderr(warned):
            assert main([*shlex.split(command), "--json"]) == 0, warned.getvalue()
        found = json.loads(printed.getvalue())
        return found.get("tasks", {}).get("coin", found) | {"warned": warned.getvalue()}

    @cache
    def source(name):
        if name == "export":
            model = load(folder / source("multitask"))
            model.bert.save_pretrained(folder / name)
            model.tokenizer.save_pretrained(folder / name)
        else:
            run(SOURCES[name], name)
        return name

    run.folder = folder
    return run


def assert_chance(scores, most, copies=1):
    """Allows three standard errors, and `most` scored rows."""
    assert scores["protocol"] in ("inductive", "transductive")
    assert 0 < scores["documents"] <= most
    margin = 3 / np.sqrt(scores["documents"] / copies)
    if "accuracy" in scores:
        assert scores["accuracy"] < 0.5 + margin / 2
    else:
        assert scores["pearson"] < margin


def test_every_command_that_prints_a_score_is_here():
    scoring = {"train", "multitask", "evaluate", "shrink", "audit"}
    others = {"predict", "embed", "similar", "explain", "plot", "export", "select", "serve"}
    assert COMMANDS.keys() == scoring | others


@slow
@pytest.mark.parametrize("preset", PRESET_NAMES)
def test_each_preset(dvcos, preset, usual_promotion):
    own = {"few-shot": "--encoder bert", "accurate": "--sequence-epochs 2"}.get(preset, "")
    assert_chance(dvcos(f"train near.csv --preset {preset} {own} {SMALL}"), 3 * OLD, copies=3)


@pytest.mark.parametrize("name", ["copies", "tickets", "near"])
def test_copies_and_near_copies(dvcos, name):
    assert_chance(dvcos(f"train {name}.csv --features bag"), 3 * OLD, copies=3)
    assert dvcos(f"audit {name}.csv --features bag", "suspects.csv")["disputed"] > 0.35 * 3 * OLD


def test_a_few_texts_that_are_repeated_very_often(dvcos):
    assert_chance(dvcos("train repeated.csv --features bag"), 1000, copies=40)


@slow
@pytest.mark.parametrize(
    "flags",
    [
        *("--numeric", "--label-weights", "--tune 5"),
        "--sequence-epochs 2 --adversarial 1 --unlabeled unlabelled.csv",
    ],
)
def test_other_ways_to_train(dvcos, flags, usual_promotion):
    assert_chance(dvcos(f"train near.csv {flags} {SMALL}"), 3 * OLD, copies=3)


@pytest.mark.parametrize(
    "flags",
    [
        "--encoder none",
        pytest.param("--encoder bert", marks=slow),
        pytest.param("--encoder bert --fine-tune", marks=slow),
    ],
)
def test_rounds_of_labelling_beside_a_pool(dvcos, flags, usual_promotion):
    """The pool holds near copies of the labelled texts, whose guesses would carry their labels."""
    usual = f"--classes classes.txt --features bag {flags}"
    assert "accuracy" not in dvcos(f"train pool.csv {usual}", "names")
    assert_chance(dvcos(f"train pool.csv old.csv {usual}"), OLD)

    dvcos("select names pool.csv --count 300", name := f"round{flags.replace(' ', '')}.csv")
    with (dvcos.folder / name).open(newline="", encoding="utf-8-sig") as file:
        rows, rng = list(csv.DictReader(file)), np.random.default_rng(0)
    with (dvcos.folder / name).open("w", newline="") as file:
        filled = ((row | {"label": rng.integers(2)}).values() for row in rows)
        csv.writer(file).writerows([rows[0], *filled])
    assert_chance(dvcos(f"train pool.csv {name} {usual}"), 30)


def test_the_route_of_many_labels(dvcos, monkeypatch):
    """Guesses for the unlabelled texts weight compact vectors, and one regression reads all."""
    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", OLD)
    monkeypatch.setattr("dvcos_jax.classifier.fit._COMPACT_NGRAMS", 500)
    scores = dvcos("train near.csv --unlabeled unlabelled.csv", "compact")
    assert_chance(scores, 3 * OLD, copies=3)
    model = load(dvcos.folder / "compact")
    assert vector_model_of(model).embedding.ngrams.shape == (500, 64)
    assert vector_model_of(model).embedding.weights.min() < 1 / 3  # which only guesses allow

    # One text at a time takes the light predictor.
    with (dvcos.folder / "mixed.csv").open(newline="") as file:
        new = list(csv.DictReader(file))[OLD:]
    right = [str(model.predict([row["text"]])[0]) == row["label"] for row in new]
    assert np.mean(right) < 0.5 + 1.5 / np.sqrt(NEW)


def test_vectors_that_learnt_no_label_leave_every_text_to_score(dvcos):
    scores = dvcos("train old.csv --vectors {vectorizer}")
    assert (scores["protocol"], scores["documents"]) == ("transductive", OLD)
    assert_chance(scores, OLD)


@pytest.mark.parametrize(
    "flags",
    [
        "--vectors {weighted}",
        *(pytest.param(f"--vectors {{{name}}}", marks=slow) for name in ("regressor", "shrunk")),
        *(pytest.param(f"--vectors {{{name}}}", marks=slow) for name in ("refit", "tuned")),
        *(pytest.param(f"--encoder {{{name}}} --features bag", marks=slow) for name in ENCODERS),
    ],
)
def test_a_model_built_on_another(dvcos, flags):
    assert_chance(dvcos(f"train mixed.csv {flags}"), NEW)
    for files in ("near.csv", "third.csv --test old.csv"):
        scores = dvcos(f"train {files} {flags}")
        assert "accuracy" not in scores
        assert "learnt the labels" in scores["warned"]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate {weighted} mixed.csv",
        "evaluate {regressor} mixed.csv",
        "evaluate {shrunk} mixed.csv",
        "evaluate {refit} mixed.csv",
        "evaluate {student} mixed.csv",
        "evaluate {tiny} mixed.csv --against {weighted}",
        "shrink {weighted} --megabytes 0.03 --test mixed.csv",
        "train old.csv --test mixed.csv --features bag",
        pytest.param("evaluate {multitask} mixed.csv", marks=slow),
        pytest.param("evaluate {for-transformers} mixed.csv", marks=slow),
    ],
)
def test_a_test_file_that_holds_training_rows(dvcos, command):
    assert_chance(dvcos(command), NEW)


@slow
@pytest.mark.parametrize("preset", PRESETS)
def test_each_multitask_preset(dvcos, preset):
    scores = dvcos(f"multitask near.toml --preset {preset} --encoder bert --frozen --steps 200")
    assert_chance(scores, OLD, copies=3)
    assert scores["documents"] % 3 == scores["seen_with_label"] == 0


@slow
def test_soft_labels(dvcos):
    scores = dvcos("multitask soft.toml --encoder bert --frozen --steps 200")
    assert_chance(scores, OLD, copies=3)
    assert scores["documents"] % 3 == scores["seen_with_label"] == 0


@slow
def test_positive_pairs_of_unrelated_texts(dvcos):
    """Each pair is there three times. By chance, a text's rank is uniform among the distinct."""
    scores = dvcos("multitask pairs.toml --encoder bert --steps 40 --learning-rate 0.003")
    assert scores["documents"] % 3 == scores["seen_with_label"] == 0
    chance = 1 / np.arange(1, scores["documents"] // 3 + 1)
    assert scores["mrr"] < chance.mean() + 3 * chance.std() / np.sqrt(len(chance))


@slow
@pytest.mark.parametrize("encoder", ENCODERS)
def test_multitask_on_another_models_encoder(dvcos, encoder):
    flags = f"--encoder {{{encoder}}} --frozen --steps 20"
    assert_chance(dvcos(f"multitask mixed.toml {flags}"), NEW)
    assert "accuracy" not in dvcos(f"multitask old.toml {flags}")


@pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")
@pytest.mark.parametrize("model", [DocClassifier(features="bag"), DocVectorizer(epochs=4)], ids=str)
def test_compare(dvcos, model):
    near, old, mixed = (dvcos.folder / f"{name}.csv" for name in ("near", "old", "mixed"))
    (run,) = compare({"one": model}, near, seeds=1, verbose=False).runs
    assert_chance(run, 3 * OLD, copies=3)
    (run,) = compare({"one": model}, old, test=mixed, seeds=1, verbose=False).runs
    assert_chance(run, NEW)

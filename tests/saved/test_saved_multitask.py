"""As test_saved_models.py, for a multitask model."""

import json
import pickle
import pickletools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dvcos_jax import load
from dvcos_jax.bert import Bert, BertConfig, BertTokenizer
from dvcos_jax.bert.quantization import round_to_int8
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.model_folder import FORMAT_VERSION
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask import model as saved
from dvcos_jax.multitask.heads import DifferenceHead

HERE = Path(__file__).parent
TEXTS = ["A good film", "a bad film", "good", "Bad, bad story"]
PAIRS = list(zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True))


def outputs(model):
    found = {"vectors": model.embed(TEXTS).tolist()}
    for task in model.tasks:
        predict = model.predict_proba if model.classes(task) else model.predict
        found[task] = predict(TEXTS if task == "single" else PAIRS, task).tolist()
    return found


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_model_gives_its_recorded_outputs(version):
    folder = HERE / f"format-{version}" / "multitask"
    model, recorded = load(folder), json.loads((folder / "outputs.json").read_text())
    found = outputs(model)
    assert (found.keys(), model.classes("single")) == (recorded.keys(), ["neg", "pos"])
    for name in recorded:
        np.testing.assert_allclose(found[name], recorded[name], atol=1e-4)


def test_the_reports_head_for_scores_keeps_its_stored_names_and_shapes():
    """At half a megabyte whatever the encoder, it is too large for the saved model."""
    stored = saved._head_arrays(DifferenceHead(4, 0.1, True, nnx.Rngs(0)), 0)
    assert {name: array.shape for name, array in stored.items()} == {
        "head/0/first.kernel": (5, 512),
        "head/0/first.bias": (512,),
        "head/0/second.kernel": (512, 256),
        "head/0/second.bias": (256,),
        "head/0/output.kernel": (256, 1),
        "head/0/output.bias": (1,),
    }


class Doubled(nnx.Module):
    def __init__(self, width, outputs):
        self.weights = nnx.Param(jnp.ones((width, outputs)))

    def __call__(self, vectors, key):
        return 2 * vectors[0] @ self.weights[...]


def test_a_pickle_names_no_inner_class_and_carries_a_users_head():
    model = load(HERE / "format-2" / "multitask")
    pickled = pickle.dumps(model)
    names = {str(value) for _, value, _ in pickletools.genops(pickled)}
    ours = {name for name in names if name.startswith(("dvcos_jax.", "flax", "jax"))}
    assert ours == {"dvcos_jax.multitask.model"}
    assert outputs(pickle.loads(pickled)) == outputs(model)

    moods = TEXTS, ["pos", "neg"] * 2
    task = Task("t", "classification", moods, moods, head=lambda w, o, _: Doubled(w, o))
    model = train([task], encoder=model.bert, frozen=True, steps=5, head_learning_rate=0.1)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert (again.scores, again.history) == (model.scores, model.history)


def assert_as_recorded(found, folder):
    for name, recorded in json.loads((folder / "outputs.json").read_text()).items():
        np.testing.assert_allclose(found[name], recorded, atol=1e-4)


def later_outputs(model):
    return {
        "tags": model.predict_proba(TEXTS, "tags").tolist(),
        "words": np.concatenate(model.predict_proba(TEXTS, "words")).tolist(),
        "stars": model.predict(TEXTS, "stars").tolist(),
    }


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_the_calibrated_tasks_of_format_2_give_their_recorded_outputs(version):
    folder = HERE / f"format-{version}" / "multitask-kinds"
    assert_as_recorded(later_outputs(load(folder)), folder)


def newest_outputs(model):
    """The last text is longer than a window, and has a word behind a mark."""
    texts = [*TEXTS, "a (good film " * 8]
    return {
        "order": model.predict_proba(PAIRS, "order").tolist(),
        "tags": [[tag in tags for tag in ("bad", "good")] for tags in model.predict(TEXTS, "tags")],
        "words": np.concatenate(model.predict_proba(texts, "words")).tolist(),
        "seen": model.evaluate([*TEXTS, "film"], [["good"]] * 5, "tags")["documents"],
    }


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_the_ordered_head_the_threshold_and_the_windows_give_their_recorded_outputs(version):
    folder = HERE / f"format-{version}" / "multitask-ordered"
    assert_as_recorded(newest_outputs(load(folder)), folder)


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_an_encoder_in_int8_gives_its_recorded_outputs(version):
    folder = HERE / f"format-{version}" / "multitask-int8"
    assert any(array.dtype == np.int8 for array in model_folder.load(folder).arrays.values())
    assert_as_recorded(outputs(load(folder)), folder)


def research_outputs(model):
    """The long text is read in windows."""
    long = "a good film " * 9 + "bad"
    return {
        "search": model.predict([*PAIRS, (long, "film")], "search").tolist(),
        "domain": model.evaluate(["good good film bad a"], task="domain")["perplexity"],
        "words": np.concatenate(model.predict_proba(TEXTS, "words")).tolist(),
    }


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_modernbert_with_the_heads_of_transformers_gives_its_recorded_outputs(version):
    folder = HERE / f"format-{version}" / "multitask-modern"
    assert_as_recorded(research_outputs(load(folder)), folder)


def run_of_defaults(folder, **options):
    """Leaves to the release all that has changed since: the split, the length, heads and ranges."""
    Bert(BertConfig(11, 4, 1, 2, 8, 16, initializer_range=0.5), rngs=nnx.Rngs(0)).save_pretrained(
        "encoder"
    )
    Path("encoder/vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"])
    )
    texts = [f"{a} {b}" for a in "abcdef" for b in "abcdef"]
    pairs = list(zip(texts, texts[7:] + texts[:7], strict=True))
    tasks = [
        Task("order", "pair_classification", (pairs, [a < b for a, b in pairs])),
        Task("price", "regression", (texts, [5000.0, *map(float, range(35))])),
        Task("tags", "multilabel", (texts, [sorted(set(text) & set("ab")) for text in texts])),
    ]
    model = train(tasks, encoder="encoder", out=folder, head_learning_rate=0.03, **options)
    return {
        "order": model.predict_proba(pairs[:4], "order").tolist(),
        "price": (model.predict(texts[:4], "price") / 100).tolist(),
        "tags": model.predict_proba(texts[:4], "tags").tolist(),
        "steps": [model.history[-1]["step"], model.scores["tags"]["epoch"]],
    }


@pytest.mark.slow
def test_a_run_of_format_2_ends_by_its_own_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = HERE / "format-2" / "cut-defaults"
    shutil.copytree(folder / "unfinished-run", "run/unfinished-run")
    found = run_of_defaults("run")
    for name, recorded in json.loads((folder / "outputs.json").read_text()).items():
        np.testing.assert_allclose(found[name], recorded, atol=0.01)


def run_of_cpu_best(folder, **options):
    """That preset had another rate, froze six layers and read these pairs as one sequence."""
    Bert(BertConfig(9, 4, 7, 2, 8, 16, initializer_range=0.5), rngs=nnx.Rngs(0)).save_pretrained(
        "encoder"
    )
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film"
    Path("encoder/vocab.txt").write_text(words.replace(" ", "\n"))
    task = Task("same", "pair_classification", (PAIRS, [0, 1] * 2), (PAIRS, [0, 1] * 2))
    model = train([task], "cpu-best", encoder="encoder", out=folder, steps=20, epochs=1, **options)
    return {"same": model.predict_proba(PAIRS).tolist(), "vectors": model.embed(TEXTS).tolist()}


@pytest.mark.slow
def test_a_run_of_format_2_keeps_its_own_preset(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = HERE / "format-2" / "cut-preset"
    shutil.copytree(folder / "unfinished-run", "run/unfinished-run")
    assert_as_recorded(run_of_cpu_best("run", verbose=True), folder)
    assert "Resuming after" in capsys.readouterr().err


def run_of_odd_labels(folder, **options):
    """Has labels that today's rules refuse, merge, drop or respell, and format 2 took as typed."""
    Bert(BertConfig(9, 4, 1, 2, 8, 16, initializer_range=0.5), rngs=nnx.Rngs(0)).save_pretrained(
        "encoder"
    )
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film"
    Path("encoder/vocab.txt").write_text(words.replace(" ", "\n"))
    shares = TEXTS, [["0.5"], ["0.25"], ["0.5", "0.25"], ["0.25"]]
    moods = TEXTS, ["pos", "Pos", "neg", "n/a"]
    numbers, spelled = (TEXTS, [0, 1] * 2), (TEXTS, ["0", "1.0"] * 2)
    tasks = [
        Task("shares", "multilabel", shares, shares),
        Task("moods", "classification", moods, (TEXTS, ["NEG", "pos", "Pos", "n/a"])),
        Task("numbers", "classification", numbers, spelled),
    ]
    settings = {"frozen": True, "steps": 30, "epochs": 1, "head_learning_rate": 0.03}
    model = train(tasks, encoder="encoder", out=folder, **settings, **options)
    found = {task: model.predict_proba(TEXTS, task).tolist() for task in model.tasks}
    return found | {"dev": [model.scores[task]["accuracy"] for task in model.tasks]}


@pytest.mark.slow
def test_a_run_of_format_2_keeps_its_labels_as_they_were_typed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = HERE / "format-2" / "cut-labels"
    shutil.copytree(folder / "unfinished-run", "run/unfinished-run")
    with pytest.warns(DvcosWarning, match="never saw these labels.*'NEG'"):
        found = run_of_odd_labels("run", verbose=True)
    assert "Resuming after" in capsys.readouterr().err
    for name, recorded in json.loads((folder / "outputs.json").read_text()).items():
        np.testing.assert_allclose(found[name], recorded, atol=0.01)


def record(name, tasks, outputs, int8=False, modern=False):
    if (folder := HERE / f"format-{FORMAT_VERSION}" / name).exists():
        return
    with tempfile.TemporaryDirectory() as encoder:
        words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film"
        Path(encoder, "vocab.txt").write_text(words.replace(" ", "\n"))
        config = BertConfig(9, 4, 1, 2, 8, 16, initializer_range=0.5)
        if modern:
            BertTokenizer.from_pretrained(encoder, max_length=16).save_pretrained(encoder)
            config = replace(
                config, model_type="modernbert", num_hidden_layers=2, local_attention=4
            )
        Bert(config, rngs=nnx.Rngs(0)).save_pretrained(encoder)
        model = train(tasks, encoder=encoder, frozen=not modern, steps=60, head_learning_rate=0.03)
    model.settings["encoder"] = "random"
    if int8:
        model.bert = round_to_int8(model.bert).astype("bfloat16")  # which is stored as auto
    model.save(folder)
    (folder / "outputs.json").write_text(json.dumps(outputs(load(folder))) + "\n")


if __name__ == "__main__":
    moods, labels, scores = (TEXTS, ["pos", "neg"] * 2), (PAIRS, [0, 1] * 2), (PAIRS, [0, 1, 2, 5])
    tasks = [
        Task("single", "classification", moods, moods),
        Task("joint", "scored_pairs", scores, scores, pairs="joint"),
        Task("towers", "pair_classification", labels, labels, pairs="towers"),
        Task("report", "pair_classification", labels, labels, pairs="report"),
    ]
    record("multitask", tasks, outputs)
    record("multitask-int8", tasks, outputs, int8=True)
    later = {
        "tags": ("multilabel", [["good", "film"], ["film"], ["good"], []]),
        "words": ("token_classification", ["O B-good O", "O B-bad O", "B-good", "B-bad I-bad O"]),
        "stars": ("regression", [4, 2, 5, 1]),
    }
    tasks = [Task(name, kind, (TEXTS, y), (TEXTS, y)) for name, (kind, y) in later.items()]
    record("multitask-kinds", tasks, later_outputs)
    dev = ["good good", "bad", "film a good", "bad film film"]
    tags, words = [["good"], ["bad"]] * 2, later["words"][1]
    tasks = [
        Task(
            "order", "pair_classification", labels, (list(zip(dev, TEXTS, strict=True)), labels[1])
        ),
        Task("tags", "multilabel", (TEXTS, tags), (dev, tags)),
        Task("words", "token_classification", (TEXTS, words), (TEXTS, words)),
    ]
    record("multitask-ordered", tasks, newest_outputs)
    tasks = [Task("search", "positive_pairs", PAIRS), Task("domain", "masked_lm", TEXTS), tasks[2]]
    record("multitask-modern", tasks, research_outputs, modern=True)

import csv
import io
import json
import os
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from dvcos_jax import DvcosError, load
from dvcos_jax.cli.main import main

pytestmark = pytest.mark.slow

TOML = """
[settings]
steps = 1000
frozen = true
dropout = 0
pooling = "max"

[tasks.pet]
kind = "classification"
train = "pet.csv"
text = "says"
label = "animal"

[tasks.near]
kind = "scored_pairs"
train = "near.csv"
dev = "near.csv"
range = [0, 100]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_examples, flat_bert):
    folder, examples = tmp_path_factory.mktemp("run"), toy_examples(200)
    (folder / "tasks.toml").write_text(TOML)
    pets = zip(*examples["classification"], strict=True)
    pairs = ((*pair, score) for pair, score in zip(*examples["scored_pairs"], strict=True))
    files = {"pet": [("says", "animal"), *pets], "near": [("text1", "text2", "score"), *pairs]}
    for name, rows in files.items():
        (folder / f"{name}.csv").write_text("".join(f"{','.join(map(str, r))}\n" for r in rows))
    flags = f"--json --encoder {flat_bert} --steps 300 --head-learning-rate 0.1 --weight pet=2"
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
        assert not main(f"multitask {folder}/tasks.toml --out {folder}/bert {flags}".split())
    return folder, json.loads(output.getvalue())


@pytest.fixture
def dvcos(dvcos, run, monkeypatch):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    for path in run[0].iterdir():
        os.symlink(path, path.name)  # noqa: PTH211
    return dvcos


def test_shrink_rounds_the_encoder(dvcos, run):
    whole = sum(path.stat().st_size for path in Path("bert").glob("*.safetensors"))
    assert not main(f"shrink bert --out small --megabytes {whole / 1e6}".split())
    before, after = (load(name) for name in ("bert", "small"))
    texts = ["cats cats a", "dogs dogs b c"]
    assert 0 < np.abs(before.embed(texts) - after.embed(texts)).max() < 0.1
    assert after.predict(texts, "pet").tolist() == ["cat", "dog"]
    with pytest.raises(DvcosError, match=r"takes 0\.0\d+ MB\. Raise `megabytes`"):
        before.shrink(0.001)


def test_evaluate_repeats_the_runs_score(dvcos, run):
    result = run[1]
    assert (result["steps"], result["tasks"]["pet"]["accuracy"] > 0.9) == (300, True)
    scores = json.loads(dvcos("evaluate bert near.csv --task near --json").out)
    assert scores["pearson"] == result["tasks"]["near"]["pearson"] > 0.5
    assert (scores["documents"], scores["protocol"]) == (200, "training set")
    assert "Pearson    0." in dvcos("evaluate bert near.csv --task near").out
    assert "protocol   inductive" in dvcos("evaluate bert pet.csv --task pet").out


def test_predict_embed_and_plot_agree_with_the_library(dvcos, tmp_path):
    model = load("bert")
    pets = list(csv.DictReader(io.StringIO(dvcos("predict bert pet.csv --task pet --top 2").out)))
    texts = [row["says"] for row in pets]
    assert [row["prediction"] for row in pets] == model.predict(texts, "pet").tolist()
    found = [float(row["probability_2"]) for row in pets]
    np.testing.assert_allclose(found, model.predict_proba(texts, "pet").min(axis=1), atol=1e-6)
    assert "200 of 200 texts" in dvcos("predict bert pet.csv --task pet --min-confidence 1").err
    rows = json.loads(dvcos("predict bert near.csv --task near --json").out)["predictions"]
    scores = model.predict([(row["text1"], row["text2"]) for row in rows], "near")
    np.testing.assert_allclose([row["prediction"] for row in rows], scores, atol=1e-5)
    dvcos("embed bert pet.csv --out v.npy")
    np.testing.assert_array_equal(np.load("v.npy"), model.embed(texts))
    dvcos("plot bert --out curves.svg")
    assert "Training loss" in (tmp_path / "curves.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate bert pet.csv", "Set --task to one of 'pet', 'near'"),
        ("evaluate bert pet.csv --task near", "no two columns for a pair"),
        ("predict bert near.csv --task near --top 2", "gives scores"),
        ("embed bert near.csv --task near --out v.npy", "Name one with --text"),
        ("explain bert cats", "is a multitask model"),
        ("predict model test.csv --task pet", "not a multitask model"),
        ("multitask gone.toml --out new", "no file gone.toml"),
        ("multitask tasks.toml --out .", "is not a whole model"),
        ("multitask tasks.toml --out new --weight dog=2", "A flag names 'dog'"),
        ("multitask tasks.toml --out new --warmup 2", "--warmup must be at least 0 and under 1"),
        ("multitask sts --out new --yelp", "--yelp is a first stage for SST-5"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(dvcos, model, tmp_path, command, message):
    assert message in dvcos(command, 1).err.splitlines()[-1]
    assert not (tmp_path / "new").exists()

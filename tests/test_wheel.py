"""An exported wheel installs, and answers as the command does with nothing of ours beside it."""

import csv
import hashlib
import io
import json
import subprocess
import sys
import tomllib
from base64 import urlsafe_b64decode
from copy import copy
from pathlib import Path
from zipfile import ZipFile

import pytest

from dvcos_jax import DocClassifier, DvcosError, export
from dvcos_jax.cli.main import main
from dvcos_jax.wheel import REQUIREMENTS

SAVED = Path(__file__).parent / "saved"
TEXTS = ["catsx1 catsx2 w1", " a goodly flim ", "", "好 naïve film", "w1 w2"]
# It may import only what the wheel requires. Each of two forks then answers.
PROGRAM = """
import importlib, json, os, sys

class Bare:
    def find_spec(self, name, *_):
        known = *sys.stdlib_module_names, *sys.argv[3:], "numpy", "regex", "safetensors"
        if name.partition(".")[0] not in known and "sysconfigdata" not in name:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Bare())
sys.path.insert(0, sys.argv[1])
for name in sys.argv[3:]:
    model = importlib.import_module(name)
    model.predict(["warm"])
    if not os.fork():
        print(json.dumps(model.predict(json.loads(sys.argv[2]))), flush=True)
        os._exit(0)
    os.wait()
"""


def test_wheels_install_and_answer_as_predict_does(classifier, topics, tmp_path, capsys):
    new, router = topics(20, 1), copy(classifier)
    router.coverage(new.texts, new.labels, min_confidence=0.9, save=True)
    router.save(tmp_path / "router")
    models = {"dvcos_model": tmp_path / "router", "old": SAVED / "format-1" / "classifier"}
    models |= {kind: SAVED / "format-3" / kind for kind in ("tagger", "regressor", "shrunk")}
    wheels = [
        export(path, tmp_path / f"dist-{name}", "wheel", name=name) for name, path in models.items()
    ]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*pip, "--target", tmp_path / "site", *wheels], check=True, capture_output=True)
    command = [sys.executable, "-I", "-c", PROGRAM, tmp_path / "site", json.dumps(TEXTS), *models]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()

    (tmp_path / "new.jsonl").write_text(
        "\n".join(json.dumps({"text": text, "id": 1}) for text in TEXTS)
    )
    for line, path in zip(lines, models.values(), strict=True):
        assert main(["predict", str(path), str(tmp_path / "new.jsonl"), "--json"]) == 0
        rows = json.loads(capsys.readouterr().out)["predictions"]
        for found, row in zip(json.loads(line), rows, strict=True):
            expected = {key: row[key] for key in list(row)[2:]}
            assert list(found) == list(expected)
            assert all(found[key] == pytest.approx(x, abs=1e-4) for key, x in expected.items())
    assert [row["prediction"] for row in json.loads(lines[0])][2:] == [None] * 3


def test_a_wheel_lists_its_files_and_holds_no_training_text(tmp_path):
    texts = ["a good film by Zanzibar", "a good story", "a bad film", "a bad story"]
    model = DocClassifier(keep_texts=True, dimensions=4).fit(texts, [1, 1, 0, 0], ids=["id-77"] * 4)
    with ZipFile(export(model, tmp_path / "dist", "wheel")) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    assert not [name for name, x in files.items() if b"good film by" in x or b"id-77" in x]
    record = next(data for name, data in files.items() if name.endswith("RECORD"))
    *rows, _ = csv.reader(io.StringIO(record.decode()))
    assert len(rows) == len(files) - 1
    for name, digest, size in rows:
        assert urlsafe_b64decode(f"{digest[7:]}=") == hashlib.sha256(files[name]).digest()
        assert int(size) == len(files[name])


def test_a_wheel_asks_for_the_versions_that_we_do():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert set(REQUIREMENTS) <= set(project["dependencies"])


@pytest.mark.parametrize("kind", ["sequence", "encoder", "multitask"])
def test_a_model_that_needs_jax_is_refused_with_the_way_to_make_one(kind, tmp_path):
    with pytest.raises(DvcosError, match=r"dvcos shrink DIR --unlabeled FILE"):
        export(SAVED / "format-3" / kind, tmp_path / "dist", "wheel")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["my-model", "class", "json", "numpy", "../x", "", "_x"])
def test_a_name_that_could_not_be_imported_is_refused(classifier, name, tmp_path):
    with pytest.raises(DvcosError, match="could not import"):
        export(classifier, tmp_path / "dist", "wheel", name=name)

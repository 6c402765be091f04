import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run(script, results, *flags):
    command = [sys.executable, "-m", f"experiments.{script}", "--results", results, *flags]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], capture_output=True)
    return json.loads(results.read_text())


def test_the_benchmark_records_a_run(tmp_path):
    result = run("benchmark", tmp_path / "results.json", "--run", "demo", "--seed", "1")["demo/1"]
    assert (result["protocol"], result["seed"]) == ("inductive", 1)
    assert result["accuracy"] > 0.82
    assert 0.05 < result["peak_gib"] < 4


def test_the_accelerator_check_runs_on_any_device(tmp_path):
    result, sgd, bert = run("accelerator", tmp_path / "r.json", "--quick").values()
    assert min(sgd["pairs_a_second"], bert["tokens_a_second"]["pcgrad"]) > 0
    assert result["xla"]["compiling_seconds"] > 0
    assert result["mean_cosine"] > 0.99
    assert abs(result["cpu"]["accuracy"] - result["xla"]["accuracy"]) < 0.01


def test_a_sweep_runs_in_the_users_folder_resumes_and_ends_in_a_table(tmp_path, topics, write_csv):
    data = "--data", write_csv("a.csv", topics(40)), "--test", write_csv("b.csv", topics(20, 1))

    def sweep(*flags):
        command = [sys.executable, "-m", "experiments.sweep", *data, "--dimensions=16", *flags]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    sweep("--alpha=3", "--seeds=2")
    again = sweep("--alpha=3,4", "--seeds=2")
    assert again.stderr.count("finished before") == 2
    assert len(json.loads((tmp_path / "results" / "sweep.json").read_text())) == 4
    header, first, second = again.stdout.splitlines()[-3:]
    assert "95% interval" in header
    assert (first.count(" to "), second.count(" to ")) == (1, 2)
    assert "`alpha` must be a positive number, not 'x'" in sweep("--alpha=x").stderr


def test_a_settings_flag_reaches_the_model_and_gives_the_run_its_own_identity(tmp_path):
    flags = "--quick", "--features=bag", "--nolabel_weights", "--max_vocabulary=none"
    ((key, result),) = run("validate", tmp_path / "r.json", *flags).items()
    expected = {"features": "bag", "label_weights": False, "max_vocabulary": None}
    assert expected.items() <= result["settings"].items()
    assert (key.startswith("demo {}//"), result["flags"]) == (True, expected | {"quick": True})

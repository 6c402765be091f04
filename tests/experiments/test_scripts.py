import json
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
    flags = "--source=demo", "--epochs=4", "--bert=tiny", "--steps=2", "--dimensions=8"
    result, sgd, bert = run("accelerator", tmp_path / "r.json", *flags).values()
    assert min(sgd["pairs_a_second"], bert["tokens_a_second"]["pcgrad"]) > 0
    assert result["xla"]["compiling_seconds"] > 0
    assert result["mean_cosine"] > 0.99
    assert abs(result["cpu"]["accuracy"] - result["xla"]["accuracy"]) < 0.01

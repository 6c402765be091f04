"""Several CPU devices, and real processes that talk over the loopback interface."""

import json
import subprocess
import time

import numpy as np
import pytest

from dvcos_jax import load
from experiments import devices

pytestmark = pytest.mark.slow
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def start(command, outs, *extras):
    """One process for each of `outs`, which stand for the disks of different hosts."""
    extras = extras or [""] * len(outs)
    lines = [
        f"-m dvcos_jax {command} --json --out {o} {e}" for o, e in zip(outs, extras, strict=True)
    ]
    return devices.launch([line.split() for line in lines], 2 // len(outs), **PIPES)


def finish(processes, status=0):
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert processes[0].returncode == status, outputs
    assert all(bool(process.returncode) == bool(status) for process in processes), outputs
    return outputs


def kill_at(processes, folder, checkpoint):
    while not any(folder.glob(checkpoint)) and processes[0].poll() is None:
        time.sleep(0.01)
    for process in processes:
        process.kill()
    outputs = [process.communicate() for process in processes]
    assert not (folder / "manifest.json").exists(), outputs


@pytest.fixture(autouse=True)
def shared_compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


@pytest.fixture
def train(topics, write_csv):
    files = write_csv("train.csv", topics(80)), write_csv("test.csv", topics(40, seed=1))
    return "train {} --test {} --dimensions 16 --max-ngram 1".format(*files)


def test_killed_processes_resume_to_the_same_model_and_only_the_first_writes(tmp_path, train):
    command = f"{train} --epochs 30"
    whole, cut, other = (tmp_path / name for name in ("whole", "cut", "other"))
    finish(start(command, [whole, other]))
    kill_at(start(f"{command} --checkpoint-minutes 1e-9", [cut, other]), cut, "*/*/step-[2-9]")
    (printed, told), (silence, _) = finish(start(command, [cut, other]))
    assert "xla back end on 2 x cpu in 2 processes" in told
    assert "Resuming after epoch" in told
    assert (json.loads(printed)["accuracy"] > 0.8, silence, other.exists()) == (True, "", False)
    # The arrays' file is named by its checksum.
    assert {path.name for path in cut.iterdir()} == {path.name for path in whole.iterdir()}


def test_every_process_resumes_the_sequence_network_from_the_first(tmp_path, train):
    command = f"{train} --epochs 2 --sequence-epochs 8"
    whole, cut, other = (tmp_path / name for name in ("whole", "cut", "other"))
    finish(start(command, [whole, other]))
    saving = start(f"{command} --checkpoint-minutes 1e-9", [cut, other])
    kill_at(saving, cut, "*/sequence-*/step-[2-9]")
    (_, told), _ = finish(start(command, [cut, other]))
    assert ("Resuming after step" in told, other.exists()) == (True, False)
    assert {path.name for path in cut.iterdir()} == {path.name for path in whole.iterdir()}


def test_a_batchs_negatives_come_from_every_device(tmp_path, flat_bert, toy_examples):
    """With no dropout, two devices that each take several passes follow one that takes one."""
    pairs = toy_examples(64)["scored_pairs"][0]
    (tmp_path / "pairs.csv").write_text("\n".join(map(",".join, [("anchor", "positive"), *pairs])))
    (tmp_path / "tasks.toml").write_text('[tasks.a]\nkind = "positive_pairs"\ntrain = "pairs.csv"')
    command = f"multitask {tmp_path}/tasks.toml --encoder {flat_bert} --encoder-dropout 0"
    command += " --steps 10 --epochs 1 --batch-size 8 --learning-rate 0.01"
    finish(start(f"{command} --micro-batch-tokens 30", [tmp_path / "two"]))
    finish(devices.launch([f"-m dvcos_jax {command} --out {tmp_path}/one".split()], 1, **PIPES))
    (one,), (two,) = (load(tmp_path / name).history for name in ("one", "two"))
    assert one["losses"]["a"] == pytest.approx(two["losses"]["a"], rel=1e-3)
    assert one["gradient_norm"] == pytest.approx(two["gradient_norm"], rel=1e-3)


def test_processes_that_differ_are_refused(tmp_path, train):
    started = start(train, [tmp_path / "model"] * 2, "--seed 0", "--seed 1")
    (_, told), _ = finish(started, status=1)
    assert "Processes 0 and 1 differ in their seed" in told


def test_bert_resumes_in_two_processes_to_the_model_of_two_devices(
    tmp_path, flat_bert, toy_examples
):
    tasks = ""
    for kind, (inputs, labels) in list(toy_examples(64).items())[:2]:
        names = ["text"] if kind == "classification" else ["sentence1", "sentence2"]
        rows = np.column_stack([np.array(inputs), labels]).tolist()
        (tmp_path / f"{kind}.csv").write_text("\n".join(map(",".join, [[*names, "label"], *rows])))
        tasks += f'[tasks.{kind}]\nkind = "{kind}"\ntrain = "{kind}.csv"\n'
    (tmp_path / "tasks.toml").write_text(tasks)
    command = f"multitask {tmp_path}/tasks.toml --encoder {flat_bert} --surgery pcgrad"
    command += " --steps 80 --epochs 1 --batch-size 8 --dtype bfloat16"
    whole, cut, other = (tmp_path / name for name in ("whole", "cut", "other"))
    finish(start(command, [whole]))
    kill_at(start(f"{command} --checkpoint-minutes 1e-9", [cut, other]), cut, "*/step-?0")
    (printed, told), (silence, _) = finish(start(command, [cut, other]))
    assert "2 x cpu in 2 processes, in bfloat16" in told
    assert "Resuming after step" in told
    assert (json.loads(printed)["steps"], silence, other.exists()) == (80, "", False)
    vectors = [load(out).embed(["cats a b", "dogs c"]) for out in (whole, cut)]
    np.testing.assert_allclose(*vectors, atol=1e-5)

"""How the command ends when it is stopped, or cannot go on."""

import os
import signal
import subprocess
import sys
import time

import jax
import pyarrow as pa
import pyarrow.parquet
import pytest

from dvcos_jax.common import model_folder

RECORD = b'{"text": "catsx1 catsx2"}\n'
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
# The command as a plain install has it, with no pandas. A test runner in the background may ignore
# Ctrl-C, and its children would too.
COMMAND = """
import signal, sys
from dvcos_jax.cli.main import main

class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoPandas())
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""


def start(*arguments):
    return subprocess.Popen([sys.executable, "-c", COMMAND, *arguments], bufsize=0, **PIPES)


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("ctrl-c", 130), ("closed", 141), ("bad", 1)])
def test_a_pipe_that_stays_open_ends_with_its_status(dvcos, model, ending, status):
    with start("predict", "model") as process:
        process.stdin.write(RECORD)
        assert b'"prediction": "cats"' in process.stdout.readline()
        if ending == "ctrl-c":
            process.send_signal(signal.SIGINT)
        elif ending == "closed":
            process.stdout.close()
            process.stdin.write(RECORD)
        else:
            process.stdin.write(b'{"other": 1}\n')
        assert process.wait(60) == status
        assert len(process.stderr.read().splitlines()) == (ending != "closed")


@pytest.mark.slow
def test_sigterm_leaves_no_half_written_file(dvcos, model, tmp_path):
    before = set(tmp_path.iterdir())
    with start("predict", "model", "--out", "o.csv") as process:
        process.stdin.write(RECORD)
        while set(tmp_path.iterdir()) == before and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 143
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_nanoseconds_in_parquet_need_no_pandas(dvcos, model):
    table = pa.table({"text": ["catsx1"], "at": pa.array([1_000_000_001], pa.timestamp("ns"))})
    pyarrow.parquet.write_table(table, "a.parquet")
    printed, told = start("predict", "model", "a.parquet").communicate()
    assert b"catsx1,1970-01-01 00:00:01.000000001,cats," in printed, told


@pytest.mark.parametrize(
    ("command", "place", "remedy"),
    [
        ("train train.csv --out new", "solvers.alternating.train", "Lower --dimensions"),
        ("predict model test.csv", "backends.cpu_kernels.embed", "--backend cpu"),
    ],
)
def test_memory_that_runs_out_in_xla_is_one_line(dvcos, model, monkeypatch, command, place, remedy):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(f"dvcos_jax.docvec.{place}", exhausted)
    monkeypatch.setattr("dvcos_jax.cli.predict.FEW_WHEN_COLD", 0)
    last = dvcos(command, 1).err.splitlines()[-1]
    assert last.startswith("dvcos: error: Out of memory.")
    assert remedy in last


@pytest.mark.parametrize("command", ["train", "multitask"])
def test_a_second_run_on_one_folder_is_refused_at_its_start(dvcos, monkeypatch, tmp_path, command):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    with model_folder.claim_folder("busy"):
        told = dvcos(f"{command} no-such-file --out busy", 1).err
    assert told.startswith("dvcos: error: Another run is training into busy.")
    assert not (tmp_path / "busy").exists()


def test_a_tilde_is_the_home_folder(dvcos, monkeypatch, tmp_path, write_csv, topics):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    write_csv("home/a.csv", topics(40))
    dvcos("train ~/a.csv --features bag --no-validation --out=~/model")
    dvcos("predict ~/model ~/a.csv --out=~/o.csv")
    assert sorted(path.name for path in home.iterdir()) == ["a.csv", "model", "o.csv"]
    assert not os.path.lexists("~")
    dvcos("train ~/a.csv --features bag --no-validation --out ./~/model")
    assert (tmp_path / "~/model/manifest.json").exists()

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.runtime import startup

RUN = """
import collections, json, sys, jax
from dvcos_jax.multitask import Task, train

events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
examples, settings = json.loads(sys.argv[1])
tasks = [Task(kind, kind, tuple(rows)) for kind, rows in examples.items()]
train(tasks, steps=330, epochs=2, batch_size=8, **settings)
print(json.dumps(events))
"""
START = "import jax; from dvcos_jax.runtime.startup import start_jax; start_jax()"
TELL = f"{START}; print(jax.config.jax_compilation_cache_dir)"


def python(code, *arguments, **variables):
    environment = {name: x for name, x in os.environ.items() if "CACHE" not in name} | variables
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("surgery", ["sum", "pcgrad"])
def test_three_tasks_compile_eight_programs_and_then_none(
    flat_bert, toy_examples, tmp_path, surgery
):
    given = json.dumps([toy_examples(600), {"encoder": str(flat_bert), "surgery": surgery}])
    first, again = (python(RUN, given, DVCOS_CACHE=str(tmp_path)) for _ in range(2))
    assert 0 < json.loads(first.stdout)["cache_misses"] <= 8
    events = json.loads(again.stdout)
    assert events["cache_hits"] == events["compile_requests_use_cache"] <= 8


@pytest.mark.slow
def test_the_cache_is_private_is_pruned_and_gives_way_to_the_users_choice(tmp_path):
    ours = {"DVCOS_CACHE": str(tmp_path)}
    folder = tmp_path / python(TELL, **ours).stdout.strip()
    assert folder.parent == tmp_path / "compiled"
    assert folder.parent.stat().st_mode & 0o077 == 0
    for name in ("old-cache", "new-cache", "notes.txt"):
        (folder / name).touch()
        if name != "new-cache":
            os.utime(folder / name, (0, 0))
    python(START, **ours)
    assert {path.name for path in folder.iterdir()} == {"new-cache", "notes.txt"}

    assert python(TELL, **ours, JAX_COMPILATION_CACHE_DIR="own").stdout == "own\n"
    assert python(TELL, **ours, JAX_ENABLE_COMPILATION_CACHE="false").stdout == "None\n"
    assert python(TELL, DVCOS_CACHE=str(folder / "notes.txt")).stdout == "None\n"
    folder.parent.chmod(0o777)
    assert python(TELL, **ours).stdout == "None\n"


def test_a_busy_device_is_explained(monkeypatch):
    def busy():
        raise RuntimeError(
            "Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process "
            "with pid 7. (set JAX_PLATFORMS='' to automatically choose an available backend)"
        )

    monkeypatch.setattr(jax, "default_backend", busy)
    with pytest.raises(DvcosError, match=r"with pid 7\)\. .* set JAX_PLATFORMS=cpu"):
        startup.start_jax()


def test_a_jaxlib_that_scatters_slowly_on_a_gpu_is_named(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform="gpu")])
    monkeypatch.setattr(startup, "version", lambda _: "0.11.1")
    startup._prepare.__wrapped__()
    monkeypatch.setattr(startup, "version", lambda _: "0.11.0")
    with pytest.warns(DvcosWarning, match=r"0\.11\.0 adds up repeated rows"):
        startup._prepare.__wrapped__()

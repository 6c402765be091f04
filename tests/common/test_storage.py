import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dvcos_jax import DvcosError, load
from dvcos_jax.common import model_folder


def save(folder, value):
    model_folder.save(folder, "test", {"value": value}, {"array": np.full(3, value)})


def stored(folder):
    _, manifest, arrays = model_folder.load(folder)
    assert arrays["array"].tolist() == [manifest["value"]] * 3
    return manifest["value"]


def test_a_view_is_saved_as_it_reads(tmp_path):
    view = np.arange(12).reshape(3, 4).T
    model_folder.save(tmp_path / "new" / "model", "test", {}, {"view": view})
    np.testing.assert_array_equal(
        model_folder.load(tmp_path / "new" / "model").arrays["view"], view
    )


def test_a_second_save_replaces_the_model_and_keeps_the_users_files(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "notes.txt").write_text("mine")
    save(tmp_path, 2)
    assert stored(tmp_path) == 2
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


@pytest.mark.parametrize("name", ["thesis.tex", "dvcos-original.safetensors", "manifest.json"])
def test_what_is_not_a_model_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(DvcosError, match="is not a whole model, so it will not be replaced"):
            save(target, 1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_dangling_link_is_refused_before_any_work(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    for target in (tmp_path / "link", tmp_path / "link" / "model"):
        with pytest.raises(DvcosError, match="link"):
            model_folder.check_destination(target)


def test_a_full_disk_leaves_the_old_model(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(tmp_path, 1)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DvcosError, match="No space left"):
        save(tmp_path, 2)
    assert (stored(tmp_path), sorted(tmp_path.iterdir())) == (1, before)


KILLED_SAVE = """
import os, sys, numpy
from dvcos_jax.common import model_folder
renames = iter(range(int(sys.argv[2])))
sys.addaudithook(lambda event, _: event == "os.rename" and next(renames, -1) < 0 and os._exit(9))
model_folder.save(sys.argv[1], "test", {"value": 2}, {"array": numpy.full(3, 2)})
"""


@pytest.mark.parametrize("renames", [0, 1])
def test_a_kill_in_mid_save_leaves_the_old_model(tmp_path, renames):
    save(tmp_path, 1)
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path, str(renames)])
    assert (killed.returncode, stored(tmp_path)) == (9, 1)
    save(tmp_path, 3)
    assert (stored(tmp_path), len(list(tmp_path.iterdir()))) == (3, 2)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_truncated_file_is_damage(classifier, tmp_path, pattern):
    classifier.save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DvcosError, match="is damaged"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "in format 99.*Upgrade dvcos_jax"),
        ({"kind": "other"}, "damaged: manifest.json has changed since it was saved"),
        ({"settings": None}, "damaged"),
        ({"library": "other"}, "is not a model"),
    ],
)
def test_a_manifest_that_we_cannot_read_is_refused(classifier, tmp_path, change, message):
    classifier.save(tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DvcosError, match=message):
        load(tmp_path)

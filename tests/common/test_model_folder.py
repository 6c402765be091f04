import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dvcos_jax import DocVectorizer, DvcosError, load
from dvcos_jax.common import model_folder


def save(folder, value):
    model_folder.save(folder, "test", {"value": value}, {"array": np.full(3, value)})


def stored(folder):
    _, manifest, arrays = model_folder.load(folder)
    assert set(arrays["array"].tolist()) == {manifest["value"]}
    assert len(arrays["array"]) in (3, 50_000)  # as `save` and `SAVER` write it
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


SAVER = """
import sys, numpy
from dvcos_jax.common import model_folder
print(flush=True)
sys.stdin.read()
for value in range(int(sys.argv[2]), 200, 4):
    model_folder.save(sys.argv[1], "test", {"value": value}, {"array": numpy.full(50_000, value)})
"""


@pytest.mark.slow
def test_200_simultaneous_saves_always_show_a_reader_one_whole_model(tmp_path):
    save(tmp_path, -1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [subprocess.Popen([sys.executable, "-c", SAVER, tmp_path, n], **pipes) for n in "0123"]
    for saver in savers:
        with saver.stdout:
            saver.stdout.readline()
    for saver in savers:
        saver.stdin.close()
    seen = set()
    while any(saver.poll() is None for saver in savers):
        seen.add(stored(tmp_path))
    assert [saver.wait() for saver in savers] == [0] * 4
    assert len(seen) > 10
    assert (stored(tmp_path) >= 196, len(list(tmp_path.iterdir()))) == (True, 2)


def test_threads_that_save_to_a_new_folder_leave_one_whole_model(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for folder in (tmp_path / str(n) / "model" for n in range(10)):
            list(pool.map(save, [folder] * 4, range(4)))
            assert (stored(folder) in range(4), len(list(folder.iterdir()))) == (True, 2)


def test_a_reader_that_a_save_overtakes_starts_again(tmp_path, monkeypatch):
    def overtaken(path, map_arrays=model_folder.map_arrays):
        monkeypatch.undo()
        save(tmp_path, 2)
        return map_arrays(path)

    save(tmp_path, 1)
    monkeypatch.setattr(model_folder, "map_arrays", overtaken)
    assert stored(tmp_path) == 2


def test_a_running_fit_keeps_its_checkpoints_and_refuses_only_its_twin(
    tmp_path, topics, classifier
):
    texts, model = topics(60).texts, DocVectorizer(dimensions=16, epochs=3)

    def meddle(epoch):
        classifier.save(tmp_path)
        assert any(tmp_path.glob(f"*/*/step-{epoch.number}"))
        with pytest.raises(DvcosError, match="Another run is training"):
            DocVectorizer(dimensions=16, epochs=3).fit(texts, checkpoints=tmp_path)

    model.fit(texts, checkpoints=tmp_path, checkpoint_minutes=1e-9, callback=meddle)
    assert len(model.loss_curve_) == 3

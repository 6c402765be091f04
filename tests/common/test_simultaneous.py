"""Several processes and one folder."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dvcos_jax import DocVectorizer, DvcosError
from dvcos_jax.common import model_folder
from dvcos_jax.runtime import process

SAVER = """
import sys, numpy
from dvcos_jax.common import model_folder
print(flush=True)
sys.stdin.read()
for value in range(int(sys.argv[2]), 200, 4):
    model_folder.save(sys.argv[1], "test", {"value": value}, {"array": numpy.full(50_000, value)})
"""


def stored(folder):
    _, manifest, arrays = model_folder.load(folder)
    assert (arrays["array"] == manifest["value"]).all()
    return manifest["value"]


def save(folder, value):
    model_folder.save(folder, "test", {"value": value}, {"array": np.full(3, value)})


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


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_predicts_and_is_told_to_spawn_for_training(classifier, topics):
    texts = topics(20).texts
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(classifier.predict, [texts]).get(60).tolist() == topics(20).labels
        with pytest.raises(DvcosError, match="'spawn'"):
            pool.apply_async(DocVectorizer().fit, [texts]).get(60)


def test_the_first_process_is_the_one_that_the_user_numbered_0(monkeypatch):
    """On a TPU pod, the chips' layout decides `jax.process_index()`. Here that stays 0."""
    monkeypatch.setattr(process, "several", lambda: True)
    assert process.is_first()
    monkeypatch.setattr("jax._src.distributed.global_state.process_id", 1)
    assert not process.is_first()

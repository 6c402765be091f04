"""How runs are measured, published and found again."""

import pytest

from dvcos_jax.runtime.run_record import read_results
from experiments.shared import options, timing
from experiments.shared.results import record


@pytest.mark.parametrize(
    ("key", "parts"),
    [
        ("10", ("10", "", "")),
        ("athr/ours/3", ("athr/ours", "3", "")),
        ("2670 0.3/1/0a1b", ("2670 0.3", "1", "0a1b")),
        ("owner/encoder sum//0a1b", ("owner/encoder sum", "", "0a1b")),
    ],
)
def test_a_key_has_a_name_a_seed_and_an_identity(key, parts):
    assert options.split_key(key) == parts


def test_a_name_keeps_only_its_latest_run_with_that_runs_other_seeds(tmp_path):
    path = tmp_path / "results.json"
    kept = ["imdb-fast/0", "imdb/0/new", "imdb/2/new", "fit//new"]
    for place, key in enumerate(["imdb/0", "imdb/1/old", "fit", *kept]):
        record(path, key, {"place": place / 3})
    lines = path.read_text().splitlines()
    options.drop_superseded(path)
    assert list(read_results(path)) == kept
    assert path.read_text().splitlines() == [lines[0], *lines[4:]]


def test_no_published_run_is_superseded():
    for path in options.RESULTS.glob("*.json"):
        parts = [options.split_key(key) for key in read_results(path)]
        assert len({(name, identity) for name, _, identity in parts}) == len({p[0] for p in parts})


def test_a_measured_command_compiles_its_kernels_anew(tmp_path, monkeypatch):
    source = "import os; print('{\"files\": %d}' % len(os.listdir(os.environ['NUMBA_CACHE_DIR'])))"
    (tmp_path / "probe.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    assert timing.measure_command("probe", 0)["files"] == 0

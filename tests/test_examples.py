"""Each example runs as it is written. `parity/` runs `own_loop.py` on its real encoder."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name))


def test_no_example_is_left_out():
    tested = re.findall(r'run\(monkeypatch, "(\w+\.py)"', Path(__file__).read_text("utf-8"))
    assert set(tested) == {path.name for path in EXAMPLES.glob("*.py")}


def test_the_own_loop_lowers_both_losses(monkeypatch, capsys, tiny_bert, usual_promotion):
    run(monkeypatch, "own_loop.py", tiny_bert)
    losses = np.array([line.split()[1:3] for line in capsys.readouterr().out.splitlines()], float)
    assert (losses[-10:].mean(axis=0) < 0.9 * losses[:10].mean(axis=0)).all()


@pytest.fixture
def optimised():
    """For an example that takes longer to run than to compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def test_the_own_vectors_learn_from_public_names_alone(monkeypatch, usual_promotion, optimised):
    # The largest class has a fifth of the texts.
    assert run(monkeypatch, "own_vectors.py")["scores"].mean() > 0.55
    source = (EXAMPLES / "own_vectors.py").read_text()
    assert len(source.splitlines()) <= 40
    for module, names in re.findall(r"from (dvcos_jax\S*) import (.*)", source):
        assert set(names.split(", ")) <= set(import_module(module).__all__)


def test_every_toy_path_ends_at_a_best_compromise(monkeypatch, tmp_path):
    names = run(monkeypatch, "toy_paths.py", tmp_path / "paths.png")
    assert (tmp_path / "paths.png").read_bytes().startswith(b"\x89PNG")
    for paths in names["travelled"].values():
        distances = np.linalg.norm(paths[:, -1, None] - names["front"], axis=-1)
        assert distances.min(axis=1).max() < 0.02
    ends = names["travelled"]["Plain sum"][:, -1]
    np.testing.assert_allclose(ends, [names["best_compromise"](0.5)] * 4, atol=1e-4)

"""The examples in the package's docstrings run, and give what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("dvcos_jax/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_the_examples_hold(name, usual_promotion, tmp_path, monkeypatch, flat_bert):
    monkeypatch.chdir(tmp_path)
    module = import_module(name)
    # doctest looks into functions and classes, and a jitted function is neither.
    jitted = {
        key: value.__doc__
        for key, value in vars(module).items()
        if hasattr(value, "lower") and getattr(value, "__module__", None) == name
    }
    monkeypatch.setattr(module, "__test__", jitted, raising=False)
    failed, attempted = doctest.testmod(module, extraglobs={"checkpoint": flat_bert})
    assert (failed, attempted > 0) == (0, True)

"""The examples in the docstrings of `bert`, `surgery` and `multitask` run as they are written."""

import doctest
import pkgutil
from importlib import import_module

import pytest


@pytest.mark.parametrize("name", ["bert", "surgery", "multitask"])
def test_the_examples_run(name, flat_bert):
    package = import_module(f"dvcos_jax.{name}")
    results = [
        doctest.testmod(import_module(found.name), extraglobs={"checkpoint": flat_bert})
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    assert sum(result.attempted for result in results)
    assert not sum(result.failed for result in results)

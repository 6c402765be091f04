"""A named method is one module, one export and one name in the settings."""

import inspect
import pkgutil

import jax
import jax.numpy as jnp
import pytest

from dvcos_jax import surgery
from dvcos_jax.settings.multitask import SURGERIES
from dvcos_jax.surgery import methods


def test_the_modules_the_exports_and_the_settings_name_the_same_methods():
    modules = {module.name for module in pkgutil.iter_modules(methods.__path__)}
    exported = {
        name
        for name in surgery.__all__
        if getattr(surgery, name).__module__ == f"{methods.__name__}.{name}"
    }
    settings = {"plain_sum" if name == "sum" else name for name in SURGERIES}
    assert modules == exported == settings


@pytest.mark.parametrize("name", [name for name in SURGERIES if name != "sum"])
def test_every_named_method_is_finite_for_zero_parallel_and_opposite_gradients(name):
    factory = getattr(surgery, name)
    takes_key = "key" in inspect.signature(factory).parameters
    tx = factory(jax.random.key(0)) if takes_key else factory()
    update = jax.jit(tx.update)
    for other in ([0.0, 0.0], [6.0, 8.0], [-3.0, -4.0]):
        combined, _ = update(jnp.array([[3.0, 4.0], other]), tx.init(jnp.zeros(2)))
        assert jnp.isfinite(combined).all()

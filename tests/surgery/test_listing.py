"""A named method is one module, one export and one name in the settings."""

import pkgutil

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

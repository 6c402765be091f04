"""Document vectors and text classifiers in JAX."""

from typing import TYPE_CHECKING, Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.version import VERSION
from dvcos_jax.migrations import pickles
from dvcos_jax.runtime import process
from dvcos_jax.runtime.process import import_quickly

if TYPE_CHECKING:
    from dvcos_jax.data.benchmarks import benchmark_texts
    from dvcos_jax.estimators.classifier import DocClassifier
    from dvcos_jax.estimators.regressor import DocRegressor
    from dvcos_jax.estimators.vectorizer import DocVectorizer
    from dvcos_jax.evaluation.comparison import compare
    from dvcos_jax.exporting import export
    from dvcos_jax.loading import load
    from dvcos_jax.teaching import teach

__version__ = VERSION
__all__ = [
    "DocClassifier",
    "DocRegressor",
    "DocVectorizer",
    "DvcosError",
    "DvcosWarning",
    "benchmark_texts",
    "compare",
    "export",
    "load",
    "teach",
]

# JAX and scikit-learn are slow to import, so the names that need them load on first use.
_LAZY = {
    "DocClassifier": "dvcos_jax.estimators.classifier",
    "DocRegressor": "dvcos_jax.estimators.regressor",
    "DocVectorizer": "dvcos_jax.estimators.vectorizer",
    "benchmark_texts": "dvcos_jax.data.benchmarks",
    "compare": "dvcos_jax.evaluation.comparison",
    "export": "dvcos_jax.exporting",
    "load": "dvcos_jax.loading",
    "teach": "dvcos_jax.teaching",
}

pickles.install()
process.watch_forks()


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_quickly(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Lets a pickle from an earlier release find the classes that have since moved.

A pickle names each class by its module. When Python cannot find such a module, the finder here
makes a stand-in for it, which imports a class from its new place only when a pickle asks for it.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each old module, the classes that a pickle may name, with their modules and names today.
_MOVED = {
    "docvec.classifier": {"DocClassifier": "estimators.classifier.DocClassifier"},
    "docvec.comparing": {"compare": "evaluation.comparing.compare"},
    "docvec.comparison": {"Comparison": "evaluation.comparison.Comparison"},
    "docvec.documents": {
        "Documents": "docvec.vectors.documents.Documents",
        "Neighbour": "docvec.vectors.documents.Neighbour",
    },
    "docvec.embedding": {"Embedding": "docvec.vectors.embedding.Embedding"},
    "docvec.encoder": {"Encoder": "docvec.vectors.model.VectorModel"},
    "docvec.epochs": {"Epoch": "docvec.vectors.epochs.Epoch"},
    "docvec.labels": {"Labels": "supervised.labels.Labels"},
    "docvec.linear": {},
    "docvec.linear.scorer": {"Scorer": "supervised.linear.scorer.Scorer"},
    "docvec.linear.views": {"Viewer": "supervised.views.table.Format1Viewer"},
    "docvec.predictor": {
        "Explanation": "supervised.predictor.Explanation",
        "Prediction": "supervised.predictor.Prediction",
        "Predictor": "supervised.predictor.Predictor",
    },
    "docvec.sequence": {},
    "docvec.sequence.reader": {"Reader": "supervised.sequence.reader.Reader"},
    "docvec.vectorizer": {"DocVectorizer": "estimators.vectorizer.DocVectorizer"},
}
_PACKAGE = "dvcos_jax."


class _OldPaths:
    """A finder and loader of modules, in the sense of `importlib`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if not (name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in _MOVED):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        """Asks Python for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_class, module.__name__)


def install() -> None:
    """Adds the finder after Python's own, so that it never hides a real module."""
    sys.meta_path.append(_OldPaths())  # type: ignore[arg-type]


def _moved_class(old_module: str, name: str) -> Any:
    place = _MOVED[old_module.removeprefix(_PACKAGE)].get(name)
    if place is None:
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    module, _, new_name = place.rpartition(".")
    return getattr(import_module(_PACKAGE + module), new_name)

"""Lets a pickle from an earlier release find the classes that have since moved.

A pickle names each class by its module. When Python cannot find such a module, the finder here
makes a stand-in for it, which imports a class from its new place only when a pickle asks for it.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

# For each old module, the classes that a pickle may name, with their modules and names today.
_MOVED = {
    "bert.batching": {"Tokens": "bert.inputs.Tokens", "Sequences": "bert.inputs.Sequences"},
    "bert.text_encoder": {"TextEncoder": "bert.encoder.TextEncoder"},
    "common.seen": {"Seen": "data.seen.Seen"},
    "common.strings": {"Strings": "common.arrays.Strings"},
    "docvec.classifier": {"DocClassifier": "estimators.classifier.DocClassifier"},
    "docvec.comparing": {"compare": "evaluation.comparison.compare"},
    "docvec.comparison": {"Comparison": "evaluation.comparison.Comparison"},
    "docvec.core.inputs": {"Ngrams": "docvec.core.pairs.Ngrams"},
    "docvec.core.noise": {
        "Moments": "docvec.core.steps.Moments",
        "Sample": "docvec.core.steps.Sample",
    },
    "docvec.core.rows": {
        "Weights": "docvec.core.steps.Weights",
        "State": "docvec.core.steps.State",
        "Loss": "docvec.core.steps.Loss",
    },
    "docvec.core.sgd": {
        "Tables": "docvec.core.steps.Tables",
        "PairBatch": "docvec.core.steps.PairBatch",
    },
    "docvec.documents": {
        "Documents": "docvec.model.Documents",
        "Neighbour": "docvec.model.Neighbour",
    },
    "docvec.embedding": {"Embedding": "docvec.model.Embedding"},
    "docvec.encoder": {"Encoder": "docvec.model.VectorModel"},
    "docvec.epochs": {"Epoch": "docvec.callback.Epoch"},
    "docvec.sequence.reader": {"Reader": "classifier.sequence.model.SequenceModel"},
    "docvec.vectorizer": {"DocVectorizer": "estimators.vectorizer.DocVectorizer"},
    "docvec.vectors.documents": {
        "Neighbour": "docvec.model.Neighbour",
        "Documents": "docvec.model.Documents",
    },
    "docvec.vectors.embedding": {"Embedding": "docvec.model.Embedding"},
    "docvec.vectors.epochs": {"Epoch": "docvec.callback.Epoch"},
    "docvec.vectors.model": {"VectorModel": "docvec.model.VectorModel"},
    "evaluation.comparing": {"compare": "evaluation.comparison.compare"},
    "supervised.sequence.reader": {"Reader": "classifier.sequence.model.SequenceModel"},
    "surgery.state": {
        "SurgeryState": "surgery.transformation.SurgeryState",
        "TaskStatistics": "surgery.transformation.TaskStatistics",
    },
}
_PACKAGE = "dvcos_jax."


class _OldPaths:
    """A finder and loader of modules, in the sense of `importlib`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        old = name.removeprefix(_PACKAGE) + "."
        if not (name.startswith(_PACKAGE) and any(f"{m}.".startswith(old) for m in _moved())):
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
    place = _moved().get(old_module.removeprefix(_PACKAGE), {}).get(name)
    if place is None:
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    module, _, new_name = place.rpartition(".")
    return getattr(import_module(_PACKAGE + module), new_name)


def _moved() -> dict[str, dict[str, str]]:
    moved = {module: dict(classes) for module, classes in _MOVED.items()}
    for found in iter_modules(import_module(_PACKAGE + "migrations").__path__):
        half = import_module(f"{_PACKAGE}migrations.{found.name}")
        for module, classes in getattr(half, "MOVED", {}).items():
            moved.setdefault(module, {}).update(classes)
    return moved

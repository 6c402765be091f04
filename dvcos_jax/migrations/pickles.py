"""Lets a pickle from an earlier release find the classes that have since moved.

A pickle names each class by its module. When Python cannot find such a module, the finder here
makes a stand-in for it, which imports a class from its new place only when a pickle asks for it.
"""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# What an earlier pickle may name, and what opens it today. No module may take an old one's name,
# since a real module hides the finder.
MOVED = {
    "bert.batching.Sequences": "bert.inputs.Sequences",
    "bert.batching.Tokens": "bert.inputs.Tokens",
    "bert.initializers.Initializer": "bert.layers.Initializer",
    "bert.text_encoder.TextEncoder": "bert.encoder.TextEncoder",
    "common.strings.Strings": "common.arrays.Strings",
    "docvec.classifier.DocClassifier": "estimators.classifier.DocClassifier",
    "docvec.comparing.compare": "evaluation.comparison.compare",
    "docvec.comparison.Comparison": "evaluation.comparison.Comparison",
    "docvec.core.inputs.Ngrams": "docvec.core.pairs.Ngrams",
    "docvec.core.noise.Moments": "docvec.core.steps.Moments",
    "docvec.core.noise.Sample": "docvec.core.steps.Sample",
    "docvec.core.rows.Loss": "docvec.core.steps.Loss",
    "docvec.core.rows.State": "docvec.core.steps.State",
    "docvec.core.rows.Weights": "docvec.core.steps.Weights",
    "docvec.core.sgd.PairBatch": "docvec.core.steps.PairBatch",
    "docvec.core.sgd.Tables": "docvec.core.steps.Tables",
    "docvec.documents.Documents": "docvec.model.Documents",
    "docvec.documents.Neighbour": "docvec.model.Neighbour",
    "docvec.embedding.Embedding": "docvec.model.Embedding",
    "docvec.encoder.Encoder": "docvec.model.VectorModel",
    "docvec.epochs.Epoch": "docvec.callback.Epoch",
    "docvec.labels.Labels": "migrations.classifier.PickledAttributes",
    "docvec.linear.scorer.Scorer": "classifier.stack.LinearModel",
    "docvec.linear.views.Viewer": "migrations.features.Format1Viewer",
    "docvec.predictor.Explanation": "classifier.model.Explanation",
    "docvec.predictor.Prediction": "predictor.decoders.Prediction",
    "docvec.predictor.Predictor": "migrations.classifier.PickledAttributes",
    "docvec.sequence.reader.Reader": "classifier.sequence.model.SequenceModel",
    "docvec.similarity.Similarity": "docvec.objective_spec.Similarity",
    "docvec.vectorizer.DocVectorizer": "estimators.vectorizer.DocVectorizer",
    "docvec.vectors.documents.Documents": "docvec.model.Documents",
    "docvec.vectors.documents.Neighbour": "docvec.model.Neighbour",
    "docvec.vectors.embedding.Embedding": "docvec.model.Embedding",
    "docvec.vectors.epochs.Epoch": "docvec.callback.Epoch",
    "docvec.vectors.model.VectorModel": "docvec.model.VectorModel",
    "evaluation.comparing.compare": "evaluation.comparison.compare",
    "multitask.saved.TrainedTask": "migrations.multitask.PickledTask",
    "supervised.coverage.Coverage": "classifier.thresholds.Coverage",
    "supervised.familiarity.Familiarity": "classifier.familiarity.Familiarity",
    "supervised.labels.Labels": "migrations.classifier.PickledAttributes",
    "supervised.linear.scorer.Scorer": "migrations.features.Format2Scorer",
    "supervised.numbers.Scale": "predictor.decoders.Scale",
    "supervised.predictor.Explanation": "classifier.model.Explanation",
    "supervised.predictor.Prediction": "predictor.decoders.Prediction",
    "supervised.predictor.Predictor": "migrations.classifier.PickledAttributes",
    "supervised.search.SearchIndex": "classifier.familiarity.SearchIndex",
    "supervised.sequence.reader.Reader": "classifier.sequence.model.SequenceModel",
    "supervised.suspects.Suspect": "classifier.audit.Suspect",
    "supervised.views.bag.BagView": "classifier.features.ngrams.BagFeatures",
    "supervised.views.dense.DenseView": "classifier.features.dense.VectorFeatures",
    "supervised.views.encoded.EncoderView": "classifier.features.dense.EncoderFeatures",
    "supervised.views.encoded.MeansView": "classifier.features.dense.ClassMeanFeatures",
    "supervised.views.encoded.NamesView": "classifier.features.dense.ClassNameFeatures",
    "supervised.views.letters.LettersView": "migrations.features.Format2LettersView",
    "supervised.views.words.WordsView": "classifier.features.ngrams.WordFeatures",
    "surgery.methods.dwa.LossWindows": "surgery.methods.loss_weights.LossWindows",
    "surgery.methods.famo.FamoState": "surgery.methods.loss_weights.FamoState",
    "surgery.methods.grad_norm.GradNormState": "surgery.methods.loss_weights.GradNormState",
    "surgery.state.Known": "surgery.transformation._Shapes",
    "surgery.state.SurgeryState": "surgery.transformation.SurgeryState",
    "surgery.state.TaskStatistics": "surgery.transformation.TaskStatistics",
    "text.folding.Folding": "text.tokenizer.Folding",
    "text.letters.RunWeights": "migrations.features.Format2RunWeights",
    "text.typos.Speller": "migrations.features.Format2Speller",
}
_PACKAGE = "dvcos_jax."


class _OldPaths:
    """A finder and loader of modules, in the sense of `importlib`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        old = name.removeprefix(_PACKAGE) + "."
        if not (name.startswith(_PACKAGE) and any(path.startswith(old) for path in MOVED)):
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
    place = MOVED.get(f"{old_module.removeprefix(_PACKAGE)}.{name}")
    if place is None:
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    return resolve_name(_PACKAGE + place)

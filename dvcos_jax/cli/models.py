"""Opens the model that a command names, and the labelled texts to score it on."""

from argparse import Namespace
from dataclasses import replace

from dvcos_jax.cli.file_flags import given_layout
from dvcos_jax.common import storage
from dvcos_jax.data.label_rules import LabelRules
from dvcos_jax.data.records import Labelled
from dvcos_jax.data.sources import read_test
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.reopening import open_estimator
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.saved import no_classifier


def open_model(options: Namespace) -> DocClassifier | DocRegressor | DocVectorizer:
    return open_estimator(storage.load(options.model)).set_params(backend=options.backend)


def open_supervised(options: Namespace) -> DocClassifier | DocRegressor:
    if isinstance(model := open_model(options), DocVectorizer):
        raise no_classifier(options.model)
    return model


def read_scored(source: str, options: Namespace, model: DocClassifier | DocRegressor) -> Labelled:
    """Reads the labelled texts to score, with the columns and the kind of labels of training."""
    rules = LabelRules.of(model, model._vector_model.columns)
    layout = given_layout(options, {**rules.remembered, **rules.to_remember()})
    labels, scale = model._predictor.labels, model._predictor.scale
    if scale is None:
        layout = replace(layout, tagged=not labels.exclusive)
        return read_test(source, layout, labels.classes.tolist())
    remembered = {"range": scale.knots[[0, -1]].tolist(), **layout.remembered}
    return read_test(source, replace(layout, numeric=True, remembered=remembered))

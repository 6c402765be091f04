"""Opens the model that a command names, and the labelled texts to score it on."""

from argparse import Namespace
from dataclasses import replace

from dvcos_jax.cli.file_flags import given_layout
from dvcos_jax.common import storage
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
    layout = given_layout(options, model._vector_model.columns)
    tagged, numeric = not model._predictor.labels.exclusive, isinstance(model, DocRegressor)
    return read_test(source, replace(layout, tagged=tagged, numeric=numeric))

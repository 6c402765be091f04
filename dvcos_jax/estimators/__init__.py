"""The scikit-learn estimators. Each checks its arguments, calls one fit and keeps the result."""

from collections.abc import Callable
from typing import Any

from dvcos_jax.classifier.saved import open_saved
from dvcos_jax.common import model_folder
from dvcos_jax.estimators.base import restore
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.text.tokenizer import Tokenizer

KINDS = {"classifier": DocClassifier, "regressor": DocRegressor, "vectorizer": DocVectorizer}


def open_estimator(
    contents: model_folder.Contents,
    tokenizer: Tokenizer | None = None,
    objective: Callable[..., Any] | None = None,
) -> DocClassifier | DocRegressor | DocVectorizer:
    """Returns the estimator that was saved, fitted, with its settings."""
    saved = open_saved(contents, tokenizer, objective)
    with model_folder.report_damage(contents.folder), model_folder.as_damage():
        return restore(KINDS[contents.fields["kind"]], saved)

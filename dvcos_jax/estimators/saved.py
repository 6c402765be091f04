"""Opens a saved model as its estimator."""

from collections.abc import Callable
from typing import Any

from dvcos_jax.classifier.saved import open_saved
from dvcos_jax.common import model_folder
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.text.tokenizer import Tokenizer


def open_estimator(
    contents: model_folder.Contents,
    tokenizer: Tokenizer | None = None,
    objective: Callable[..., Any] | None = None,
) -> DocClassifier | DocRegressor | DocVectorizer:
    """Returns the estimator that was saved, fitted, with its settings."""
    settings, vector_model, predictor = open_saved(contents, tokenizer, objective)
    with model_folder.interpreting(contents.folder), model_folder.as_damage():
        model: DocClassifier | DocRegressor | DocVectorizer
        if predictor is None:
            model = DocVectorizer(**settings)._with_vector_model(vector_model)
        elif predictor.scale is not None:
            model = DocRegressor(**settings)._with_predictor(predictor)
        else:
            model = DocClassifier(**settings)._with_predictor(predictor)
        model._check_settings()
        return model

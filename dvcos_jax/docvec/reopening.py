"""Opens a saved model as its estimator."""

from collections.abc import Callable
from typing import Any

from dvcos_jax.common import storage
from dvcos_jax.docvec.classifier import DocClassifier
from dvcos_jax.docvec.saved import open_saved
from dvcos_jax.docvec.vectorizer import DocVectorizer
from dvcos_jax.text.tokenizer import Tokenizer


def open_estimator(
    folder: storage.Folder,
    tokenizer: Tokenizer | None = None,
    objective: Callable[..., Any] | None = None,
) -> DocClassifier | DocVectorizer:
    settings, encoder, predictor = open_saved(folder, tokenizer, objective)
    with storage.interpreting(folder):
        if predictor is None:
            return DocVectorizer(**settings)._with_encoder(encoder)
        return DocClassifier(**settings)._with_predictor(predictor)

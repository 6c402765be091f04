"""`DocVectorizer`: texts to vectors."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.classifier.dataset import as_training_texts, width_of
from dvcos_jax.common.model_folder import Folder
from dvcos_jax.data.arguments import Texts, column_names
from dvcos_jax.data.copies import Hashes, order_of
from dvcos_jax.docvec.callback import Callback
from dvcos_jax.docvec.checkpoints import choose_folding
from dvcos_jax.docvec.model import Documents, VectorModel, document_ids
from dvcos_jax.docvec.training import train_vectors
from dvcos_jax.docvec.training_set import (
    build_training_set,
    count_corpus,
    vector_threshold,
)
from dvcos_jax.estimators import base, plots
from dvcos_jax.predictor.decoders import warn_of_unknown
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.settings.fields import documented
from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW, word_frequencies

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@documented
class DocVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, base.DocEstimator):
    """Turns texts into vectors, which are trained by predicting each document's n-grams.

    A document's vector `d` and its n-grams' vectors `w` are drawn together, and noise n-grams `n`
    are pushed away (Thongtan and Phienthrakul 2019). For the cosine, `z = alpha * cos`:

        loss = -log sig(z(d, w)) - sum_n log sig(-z(d, n))

    Example:
      >>> texts = ["a good film", "a good story", "a bad film", "a bad story"]
      >>> DocVectorizer(dimensions=16).fit(texts).transform(["a good film"]).shape
      (1, 16)

    Args:
      {settings}

    Attributes:
      loss_curve_: the loss at each epoch, for each unit of weighted count.
      feature_names_in_, n_features_in_: the text columns, where training had names for them.
    """

    _KIND = "vectorizer"

    @base.fitting()
    def fit(
        self,
        X: Texts,
        y: Any = None,
        *,
        ids: Iterable[Any] | None = None,
        callback: Callback | None = None,
        checkpoints: Folder | None = None,
        checkpoint_minutes: float = 5,
    ) -> Self:
        """Trains on the texts `X`. Labels are ignored.

        Args:
          ids: names for `similar`.
          callback: is given an `Epoch` after each one.
          checkpoints: a folder for the solver's checkpoints, such as the model's. The same call
            resumes from them, and `save` to that folder removes them.
          checkpoint_minutes: the time between them.
        """
        checkpointing = Checkpointing(checkpoints, checkpoint_minutes)
        settings = base.training_settings(self, checkpointing)
        texts = as_training_texts(X)
        ids = document_ids(ids, len(texts))

        threshold = vector_threshold(len(texts), settings)
        folding = choose_folding(checkpointing)
        vocabulary, counts = count_corpus(texts, settings, threshold, threshold, folding)
        training = build_training_set(counts, order_of(texts), folding, settings)
        hashes = Hashes.of(texts)
        if not settings.keep_texts:
            frequencies = word_frequencies(vocabulary, counts, hashes.families())
            vocabulary = vocabulary.hide_words(frequencies < FEWEST_TO_SHOW)
        del counts  # The solver needs the room.
        seed = base.draw_seed(settings)
        embedding, vectors = train_vectors(training, settings, seed, callback, checkpointing)

        documents = Documents.of(ids, vectors, texts if settings.keep_texts else None)
        described = column_names(X), width_of(texts), hashes.keys
        return self._keep(VectorModel(vocabulary, embedding, documents, *described))

    def fit_transform(
        self,
        X: Texts,
        y: Any = None,
        *,
        ids: Iterable[Any] | None = None,
        callback: Callback | None = None,
        checkpoints: Folder | None = None,
        checkpoint_minutes: float = 5,
    ) -> np.ndarray:
        """Does `fit` and then `transform`. `X` is read once, so it may be a generator."""
        self.fit(
            X,
            ids=ids,
            callback=callback,
            checkpoints=checkpoints,
            checkpoint_minutes=checkpoint_minutes,
        )
        vectors = self._vector_model.documents.vectors.copy()
        warn_of_unknown(int((~vectors.any(axis=1)).sum()), len(vectors), "zeros")
        return vectors

    def transform(self, X: Texts) -> np.ndarray:
        """Returns vectors `[texts, dimensions]` in float32. Each depends on no other text."""
        return super().transform(X)  # `set_output` wraps only a method of the class itself

    def plot(self) -> "Figure":
        """Draws the training documents' vectors, and the loss curve."""
        check_is_fitted(self)
        return plots.draw_vectorizer(self._vector_model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # The mixin has set its own.
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._vector_model.documents.vectors.shape[1])

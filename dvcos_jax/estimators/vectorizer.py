"""`DocVectorizer`: texts to vectors."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.common.storage import Folder
from dvcos_jax.data.frames import column_names
from dvcos_jax.data.inputs import Texts
from dvcos_jax.docvec.vectors.documents import Documents
from dvcos_jax.docvec.vectors.epochs import Callback
from dvcos_jax.docvec.vectors.model import Encoder, warn_of_unknown
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.estimators import base as estimator
from dvcos_jax.estimators import figures
from dvcos_jax.text.ordering import order_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DocVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, estimator.DocEstimator):
    """Document vectors, trained by predicting each document's n-grams.

    Args:
      objective: `"cosine"`, `"dot"`, `"l2r"` (the dot product with an L2 penalty), or a JAX
        function from a document's vector and an n-gram's to their score.
      solver: `"alternating"`, which is fast, or the paper's `"sgd"`.
      dimensions: the length of a vector.
      max_ngram: n-grams have from 1 to this many words.
      min_documents: an n-gram gets a vector if this many texts hold it. `"auto"` is 2 under 5,000
        texts, 3 under 20,000, and 5 from there on.
      max_vocabulary: the most n-grams, or `None`. Past it the rarest stay out, with a warning.
      tokenizer: a function from a text to its tokens, in place of ours.
      epochs: passes over the corpus. `"auto"` is 10 for a cosine and 32 for other objectives, or
        for `"sgd"` follows the corpus's size.
      learning_rate: a factor on the alternating solver's step lengths, or the rate of `"sgd"`.
        `"auto"` follows the solver and the objective.
      annealing: whether the rate falls during the run. `"auto"` is on, but for a cosine in `"sgd"`.
      batch_size: pairs in a step of `"sgd"`.
      alpha: the scale of the cosine. Only `"cosine"` uses it.
      l2: the strength of the penalty. Only `"l2r"` uses it.
      negatives: noise n-grams for each true one. `"auto"` is 2, or 5 for `"sgd"`.
      noise: the noise term in closed form (`"moments"`) or `"sampled"`. `"auto"` takes the closed
        form for the cosine alone, since it can be far off for dot products.
      keep_texts: whether the model keeps its training texts, for `similar` to show.
      backend: `"cpu"` (numba), `"xla"`, or `"auto"`: XLA where JAX has an accelerator.
      random_state: the seed, or a NumPy generator to draw it from. `None` is NumPy's global one.
      verbose: whether to show progress on standard error.

    Attributes:
      loss_curve_: the loss at each epoch, for each unit of weighted count.
      feature_names_in_, n_features_in_: the text columns, where training had names for them.
    """

    _KIND = "vectorizer"

    @estimator.fitting()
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
        texts = self._training_texts(X, checkpointing)
        ids, threshold = estimator.document_ids(ids, len(texts)), self._threshold(texts)
        vocabulary, counts = self._count(texts, threshold, threshold, checkpointing.folding())
        weights = np.ones(len(vocabulary), np.float32)
        training = self._training_set(texts, order_of(texts), counts, weights, vocabulary.folding)
        del counts
        embedding, vectors = self._fit_embedding(training, self._seed(), callback, checkpointing)
        kept = texts if self.keep_texts else None
        documents, columns = Documents.of(ids, vectors, kept), column_names(X)
        width = estimator.width_of(texts)
        return self._with_encoder(Encoder(vocabulary, embedding, documents, columns, width))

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
        """The same as `fit`, then `transform`. `X` is read once, so it may be a generator."""
        self.fit(
            X,
            ids=ids,
            callback=callback,
            checkpoints=checkpoints,
            checkpoint_minutes=checkpoint_minutes,
        )
        vectors = self._encoder.documents.vectors.copy()
        warn_of_unknown(int((~vectors.any(axis=1)).sum()), len(vectors), "zeros")
        return vectors

    def transform(self, X: Texts) -> np.ndarray:
        """Vectors `[texts, dimensions]` in float32. A text's vector depends on no other text."""
        return super().transform(X)  # `set_output` wraps only a method of the class itself

    def plot(self) -> "Figure":
        """The training documents' vectors, and the loss curve."""
        check_is_fitted(self)
        return figures.draw_vectorizer(self._encoder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # The mixin has set its own.
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._encoder.documents.vectors.shape[1])

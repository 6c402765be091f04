"""What the two estimators share: the vectors' settings, and the steps from texts to vectors."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import TransformerTags
from sklearn.utils.validation import check_is_fitted, check_random_state

from dvcos_jax.common import processes, storage
from dvcos_jax.common.allocator import return_freed_memory
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.memory import explaining_exhaustion, require_memory
from dvcos_jax.common.progress import say
from dvcos_jax.common.threads import one_blas_thread
from dvcos_jax.data.frames import remembered_columns
from dvcos_jax.data.inputs import Texts, as_column, as_many_texts
from dvcos_jax.data.records import COLUMN_BREAK
from dvcos_jax.docvec.vectors.documents import Neighbour
from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.docvec.vectors.epochs import Callback, watcher
from dvcos_jax.docvec.vectors.model import Stored, VectorModel, warn_of_unknown
from dvcos_jax.docvec.vectors.training_set import TrainingSet
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.presets import preset_settings
from dvcos_jax.settings.rules import POSITIVE, whole
from dvcos_jax.settings.vectors import VectorSettings
from dvcos_jax.text.folding import Folding
from dvcos_jax.text.ordering import Order
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary, document_frequencies

if TYPE_CHECKING:
    from dvcos_jax.docvec.objectives import Objective

_COUNTING_BYTES_PER_CHARACTER = 3  # for each order of n-grams
_GENERATORS = (np.random.RandomState, np.random.Generator)
# What a solver chooses, where it is left at "auto".
_AUTOMATIC = {
    "epochs": int,
    "learning_rate": float,
    "annealing": bool,
    "negatives": float,
    "batch_size": int,
}


class DocEstimator(VectorSettings, BaseEstimator):
    _stage = None  # See `Checkpointing`. Validation names its own.
    _KIND: ClassVar[str]

    @classmethod
    def from_preset(cls, preset: str, **settings: Any) -> Self:
        """An estimator with a named set of settings, which `settings` change.

        `"fast"` has shorter vectors and fewer epochs. `"accurate"` adds a classifier's sequence
        network. `"paper"` is the column of the paper's Table 2 for `objective`.
        """
        chosen = preset_settings(preset, settings)
        return cls(**{name: chosen[name] for name in chosen if name in declared(cls)} | settings)

    def transform(self, X: Texts) -> np.ndarray:
        """Vectors `[texts, dimensions]` in float32. A text's vector depends on no other text."""
        texts = self._new_texts(X)
        vectors = self._encoder.embed(texts, self.backend)
        warn_of_unknown(int((~vectors.any(axis=1)).sum()), len(vectors), "zeros")
        return vectors

    def similar(self, text: str, k: int = 5) -> list[Neighbour]:
        """The `k` training documents whose vectors are nearest to the text's, by cosine."""
        whole(1).check("k", k)
        text = self._one_text(text)
        (vector,) = self._encoder.embed([text], self.backend)
        if not vector.any():
            raise DvcosError(
                "No n-gram of the text has a vector. Try a longer text, or train with a lower "
                "`min_documents`."
            )
        nearest = self._encoder.documents.nearest(vector, k)
        return [found._replace(label=self._label_of(row)) for row, found in nearest.items()]

    def save(self, folder: storage.Folder) -> None:
        """Writes the model to a new or empty folder, or over a saved model, all or nothing.

        Under `jax.distributed`, only process 0 writes.
        """
        check_is_fitted(self)
        self._check_settings()
        if processes.is_first():
            storage.save(folder, self._KIND, *self._to_stored())
            storage.discard_vector_checkpoints(folder)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the text columns, where training had names."""
        if not (names := self._encoder.columns.get("text")):
            raise AttributeError("This model was not trained on named columns.")
        return np.array(names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of text columns, where training had names for them."""
        return len(self.feature_names_in_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=[])  # Texts go in, float32 out.
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _label_of(self, row: int) -> Any:
        return None

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        if isinstance(self.random_state, np.random.RandomState | None):
            return int(check_random_state(self.random_state).randint(2**31))
        return int(self.random_state)

    def _training_texts(self, X: Texts, checkpointing: Checkpointing) -> Sequence[str]:
        self._check_settings()
        POSITIVE.check("checkpoint_minutes", checkpointing.minutes)
        if checkpointing.folder is not None and processes.is_first():
            storage.check_destination(checkpointing.folder)
        if callable(self.objective):
            self._objective()  # a faulty one is refused before the long work
        texts = as_many_texts(X, "X")
        if not texts:
            raise DvcosError("The corpus is empty: X has no texts. Give some texts to train on.")
        return texts

    def _threshold(self, texts: Sequence[str]) -> int:
        """How many texts an n-gram must occur in to get a vector."""
        if self.min_documents != "auto":
            return int(self.min_documents)
        return 2 if len(texts) < 5000 else 3 if len(texts) < 20_000 else 5

    def _count(
        self, texts: Sequence[str], for_words: int, for_longer: int, folding: Folding
    ) -> tuple[Vocabulary, sparse.csr_array]:
        """Keeps the words, and the longer n-grams, that occur in so many texts."""
        if not any(map(str.strip, texts)):
            raise DvcosError(
                "The corpus is empty: every text is blank. Check that these are the texts."
            )
        require_memory(
            _COUNTING_BYTES_PER_CHARACTER * self.max_ngram * sum(map(len, texts)),
            f"Counting the n-grams of {len(texts):,} texts",
            "Lower `max_ngram`, or use fewer texts.",
        )
        say(f"Counting the n-grams of {len(texts):,} texts", self.verbose)
        order, most = int(self.max_ngram), self.max_vocabulary
        vocabulary, counts = build_vocabulary(
            texts, order, for_longer, for_words, self.tokenizer, most, folding
        )
        return_freed_memory()
        if vocabulary.raised_threshold:
            outcome = (
                f"{len(vocabulary):,} that are in {vocabulary.raised_threshold:,} texts or more"
            )
            message = (
                f"There are more n-grams than `max_vocabulary`. The model takes the {outcome}."
            )
            if not len(vocabulary):
                raise DvcosError(f"{message} Raise it.")
            warnings.warn(message, DvcosWarning, stacklevel=3)
        if not len(vocabulary):
            raise _nothing_above(for_words, texts)
        return vocabulary, counts

    def _objective(self) -> "Objective":
        # These import JAX, which a model that is only loaded does not need.
        from dvcos_jax.docvec.objectives import Objective
        from dvcos_jax.docvec.similarity import Similarity

        if callable(self.objective):
            return Objective(False, similarity=Similarity.of(self.objective, int(self.dimensions)))
        return Objective.named(self.objective, alpha=self.alpha, l2=self.l2)

    def _training_set(
        self,
        texts: Sequence[str],
        order: Order,
        counts: sparse.csr_array,
        weights: np.ndarray,
        folding: Folding,
    ) -> TrainingSet:
        frequencies, threshold = document_frequencies(counts), self._threshold(texts)
        columns = np.flatnonzero(frequencies >= threshold)
        if not len(columns):
            raise _nothing_above(threshold, texts)
        columns = columns[np.argsort(-frequencies[columns], kind="stable")]
        return TrainingSet.of(counts, order, columns, weights[columns], self.solver, folding)

    def _fit_embedding(
        self,
        training: TrainingSet,
        seed: int,
        callback: Callback | None,
        checkpointing: Checkpointing,
    ) -> tuple[Embedding, np.ndarray]:
        """With the training texts' vectors, found as those of new texts will be."""
        from dvcos_jax.docvec.vectors.training import fit_embedding

        settings = {
            "solver": self.solver,
            "objective": self._objective(),
            "dimensions": int(self.dimensions),
            "sampled_noise": self.noise == "sampled"
            or (self.noise == "auto" and self.objective != "cosine"),
            "seed": seed,
            **{
                n: kind(getattr(self, n))
                for n, kind in _AUTOMATIC.items()
                if getattr(self, n) != "auto"
            },
        }
        watch = watcher(callback, training.places)
        embedding = fit_embedding(
            training, settings, self.backend, self.verbose, watch, checkpointing
        )
        return embedding, embedding.embed_weighted(training.counts, self.backend)[training.places]

    def _new_texts(self, X: Texts) -> Sequence[str]:
        check_is_fitted(self)
        self._check_settings()
        texts = as_many_texts(
            remembered_columns(X, self._encoder.columns.get("text", ()), "X"), "X"
        )
        trained, given = self._text_width(), width_of(texts)
        if given > 1 and trained not in (given, None):
            message = (
                f"Each row of X has {given} columns, which are joined into one text, and training "
                f"had {trained}. Give only the columns of the texts."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
        return texts

    def _one_text(self, text: Any) -> str:
        """Takes a string, or one row of as many columns as training had."""
        check_is_fitted(self)
        trained, given = self._text_width(), len(text) if isinstance(text, list | tuple) else 1
        if given > 1 and trained is None:
            message = f"The {given} strings are joined, as the columns of one text."
            warnings.warn(message, DvcosWarning, stacklevel=3)
        elif given not in (1, trained):
            row = f", or a row of {trained} columns" if trained and trained > 1 else ""
            raise DvcosError(
                f"`text` is a list of {given}, and must be one string{row}. Make a call for each "
                f"text."
            )
        return self._new_texts([text])[0]

    def _text_width(self) -> int | None:
        return self._encoder.width or len(self._encoder.columns.get("text", ())) or None

    def _with_encoder(self, encoder: VectorModel) -> Self:
        self._encoder, self.loss_curve_ = encoder, encoder.losses
        return self

    def _plain_settings(self) -> dict[str, Any]:
        """Those that are data, and not functions."""
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params(deep=False).items()
            if name != "tokenizer" and not callable(value)
        }
        if isinstance(self.random_state, _GENERATORS):  # The vectors' settings keep the drawn seed.
            settings["random_state"] = None
        return settings

    def _to_stored(self) -> Stored:
        fields, arrays = self._encoder.to_stored()
        return {"settings": self._plain_settings(), **fields}, arrays


def document_ids(ids: Iterable[Any] | None, size: int) -> list[Any]:
    return list(range(size)) if ids is None else as_column(ids, "ids", size)


def width_of(texts: Sequence[str]) -> int:
    """Returns how many columns each text joins. A few texts may hold the joining mark by chance."""
    return 1 + min((text.count(COLUMN_BREAK) for text in texts[:20]), default=0)


@contextmanager
def fitting() -> Iterator[None]:
    """Surrounds every fit."""
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`, or use fewer texts."
    with one_blas_thread(), explaining_exhaustion(remedy):
        yield


def _nothing_above(threshold: int, texts: Sequence[str]) -> DvcosError:
    return DvcosError(
        f"No n-gram occurs in at least {threshold:,} of the {len(texts):,} texts. "
        f"Lower `min_documents`, or add texts."
    )

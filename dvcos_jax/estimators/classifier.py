"""`DocClassifier`: texts to labels."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.common.memory import require_memory
from dvcos_jax.common.progress import say
from dvcos_jax.common.storage import Folder
from dvcos_jax.data.frames import column_names
from dvcos_jax.data.inputs import Texts
from dvcos_jax.docvec.vectors.documents import Documents
from dvcos_jax.docvec.vectors.epochs import Callback
from dvcos_jax.docvec.vectors.model import Stored, VectorModel
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.estimators import base, figures
from dvcos_jax.estimators.base import DocEstimator
from dvcos_jax.settings.classifier import ClassifierSettings
from dvcos_jax.settings.declaring import documented
from dvcos_jax.settings.rules import Rule, whole
from dvcos_jax.supervised.folds import stack_folds
from dvcos_jax.supervised.given import Given, as_weights, read_given
from dvcos_jax.supervised.label_weights import label_weights, labels_checksum, unlabelled_rows
from dvcos_jax.supervised.linear import regressions
from dvcos_jax.supervised.linear.scorer import class_sizes, fit_scorer, weights_of
from dvcos_jax.supervised.predictor import Explanation, Prediction, Predictor
from dvcos_jax.supervised.sequence.batches import NgramSequences
from dvcos_jax.supervised.sequence.reader import Reader
from dvcos_jax.text.folding import Folding
from dvcos_jax.text.ordering import order_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From here on, one held-out fold is enough, which label weights need. For two classes, one
# regression on all the views then does better than a stack of three.
_MANY_LABELS = 10_000
_SEQUENCE_EPOCHS = 4
_TO_STACK, _TO_CALIBRATE = 5000, 1000  # held-out texts, for three regressions and for one


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DocClassifier(ClassifierMixin, ClassifierSettings, DocEstimator):
    """Regressions on document vectors, an NB-weighted bag of n-grams and TF-IDF, stacked.

    Args:
      {settings}

    Attributes:
      classes_: the labels in the order of `predict_proba`'s columns: sorted, or as in a matrix.
      loss_curve_: the vectors' loss at each epoch.
    """

    _KIND = "classifier"

    @base.fitting()
    def fit(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None = None,
        *,
        groups: Iterable[Any] | None = None,
        ids: Iterable[Any] | None = None,
        callback: Callback | None = None,
        checkpoints: Folder | None = None,
        checkpoint_minutes: float = 5,
        sample_weight: Any = None,
    ) -> Self:
        """Trains on the texts `X`.

        Args:
          y: a label for each text, a list of tags for each, or a matrix of zeros and ones. A text
            whose label is `None` or NaN only trains the vectors. `[]` says that no tag applies.
          unlabeled: more such texts.
          groups: rows of `X` that are held out together when the probabilities are calibrated.
          ids: names for `similar`, for `X` and then `unlabeled`. By default, their places.
          callback: is given an `Epoch` after each one, with vectors for `X` and then `unlabeled`.
          checkpoints, checkpoint_minutes: as for `DocVectorizer.fit`.
          sample_weight: how much each text's label counts, relative to the others'. A text of
            weight 0 is left out altogether.
        """
        checkpointing = Checkpointing(checkpoints, checkpoint_minutes, self._stage)
        labelled_texts = self._training_texts(X, checkpointing)
        given = read_given(labelled_texts, X, y, unlabeled, groups, ids, sample_weight)
        texts, labels, all_members, groups = given.texts, given.labels, given.members, given.groups
        seed, order, prints = self._seed(), order_of(texts), fingerprints(texts)
        rows = given.sorted_labelled_rows(order)
        members, row_weights = all_members[rows], weights_of(given.weights, rows)
        shifts = labels.log_weights(self.class_weight, class_sizes(members, row_weights), len(rows))
        many, classes = len(rows) >= _MANY_LABELS, len(labels.classes)
        joined = many and labels.exclusive and classes == 2
        weighted = many if self.label_weights == "auto" else self.label_weights
        wanted, groups = _TO_CALIBRATE if joined else _TO_STACK, [groups[row] for row in rows]
        folds = stack_folds(prints[rows], members, groups, labels.classes, wanted, seed)
        weighted = weighted and self.features != "bag"
        passes = self._sequence_passes(many)
        folds = folds[:1] if weighted or passes else folds
        held = np.concatenate([np.empty(0, int), *folds])

        threshold = self._threshold(texts)
        folding = Folding.PLAIN_FORMS if self.features == "bag" else checkpointing.folding()
        if self.features == "vectors":
            vocabulary, counts = self._count(texts, threshold, threshold, folding)
        else:
            for_longer = min(threshold, regressions.BAG_MIN_DOCUMENTS)
            vocabulary, counts = self._count(texts, 1, for_longer, folding)
        self._require_memory(counts, rows, classes)

        recipe = regressions.RegressionRecipe(
            counts[rows], vocabulary.words, self.features != "vectors", joined, self.C
        )
        # A held-out label would flatter the vectors or the network when the stack is fitted.
        rest, embedding, reader, in_order = np.delete(rows, held), None, None, None
        if self.features != "bag":
            weights, checksum = np.ones(len(vocabulary), np.float32), None
            if weighted:
                spare, known = unlabelled_rows(order, prints, rows), all_members[rest]
                counted = weights_of(given.weights, rest)
                weights = label_weights(
                    counts, rest, known, labels.exclusive, spare, recipe, counted
                )
                checksum = labels_checksum(order.places[rest], known, counted, self.C)
            training = self._training_set(texts, order, counts, weights, folding)
            training = training._replace(labels_checksum=checksum)
            counts = counts[rows]  # which frees the rest, before the solver needs the room
            embedding, vectors = self._fit_embedding(training, seed, callback, checkpointing)
            del training
        else:
            counts, vectors = counts[rows], np.empty((len(texts), 0), np.float32)
        if embedding and passes:
            sequences = NgramSequences(
                vocabulary.positions(texts[: all_members.shape[0]]), embedding
            )
            reader = self._fit_reader(sequences, rest, given, passes, seed)
            in_order = reader.scores(sequences, rows[held], self.backend)

        say(f"Fitting the classifier: {len(rows):,} texts, {classes:,} classes", self.verbose)
        scorer, held_out, on_reader = fit_scorer(
            counts, vectors[rows], members, labels.exclusive, folds, recipe, in_order, row_weights
        )
        reader = None if reader is None or on_reader is None else reader.times(on_reader)

        found = scorer.probabilities(held_out, labels.exclusive) * np.exp(shifts)
        confusion = figures.confusion(members[held], found)
        documents = Documents.of(given.ids, vectors, texts if self.keep_texts else None)
        columns, width = column_names(X, y), base.width_of(texts)
        encoder = VectorModel(vocabulary, embedding, documents, columns, width)
        seen = prints[rows], np.delete(prints, rows)
        return self._with_predictor(
            Predictor(
                encoder, labels, scorer.shifted(shifts), reader, all_members, confusion, *seen
            )
        )

    def decision_function(self, X: Texts) -> np.ndarray:
        """Scores `[texts, classes]`; for two exclusive classes, the log odds of the second."""
        texts = self._new_texts(X)
        scores = self._predictor.scores(texts, self.backend)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Probabilities `[texts, classes]`. A text with no known n-gram gets the class prior."""
        texts = self._new_texts(X)
        return self._predictor.probabilities(self._predictor.scores(texts, self.backend))

    def predict(self, X: Texts) -> np.ndarray:
        """The likeliest label of each text; or its tags, in the form that `fit` was given."""
        found, labels = self.predict_proba(X), self._predictor.labels
        return labels.decode(labels.choose(found))

    def predict_top(
        self, X: Texts, k: int | None = None, *, min_confidence: float = 0
    ) -> list[Prediction]:
        """Each text's `k` likeliest labels, or by default those of `predict`.

        A label below `min_confidence` is left out, so a text may get none. For tags without `k`,
        every tag that reaches it is given.
        """
        whole(1).or_else(None).check("k", k)
        Rule(lambda x: 0 <= x <= 1, "from 0 to 1").check("min_confidence", min_confidence)
        texts = self._new_texts(X)
        return self._predictor.top(texts, k, min_confidence, self.backend)

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled texts whose label, or whole set of tags, is right.

        Labels are matched as the command matches them, so 2 is right where the model has "2".
        """
        found, labels = self.predict_proba(X), self._predictor.labels
        truth = labels.truth(y, len(found))
        scored = [row for row, tags in enumerate(truth) if tags is not None]
        if not scored:
            raise DvcosError("No text has a label. Score some labelled texts.")
        if skipped := len(truth) - len(scored):
            message = f"{skipped:,} of {len(truth):,} texts have no label, and are not scored."
            warnings.warn(message, DvcosWarning, stacklevel=2)
        classes, chosen = self.classes_.tolist(), labels.choose(found)
        right = [set(truth[row] or ()) == set(compress(classes, chosen[row])) for row in scored]
        weights = None if sample_weight is None else as_weights(sample_weight, len(truth))[scored]
        return float(np.average(right, weights=weights))

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Splits the text's score for `label`, by default the likeliest, into its parts."""
        text = self._one_text(text)
        return self._predictor.explain(text, label, self.backend)

    def plot(self, X: Texts | None = None, y: Any = None) -> "Figure":
        """The vectors by class, the loss curve, and the confusion matrix of `X` and `y`.

        Without them, the matrix is that of the texts that `fit` held out.
        """
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise DvcosError("Give `plot` both texts and labels, or neither.")
        return figures.draw_classifier(
            self._predictor, None if X is None else self.predict_proba(X), y
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _sequence_passes(self, many: bool) -> int:
        if self.sequence_epochs != "auto":
            return int(self.sequence_epochs)
        if not many:
            say(f"No sequence network: it helps from {_MANY_LABELS:,} labelled texts", self.verbose)
        return _SEQUENCE_EPOCHS if many else 0

    def _fit_reader(
        self,
        sequences: NgramSequences,
        rows: np.ndarray,
        given: Given,
        epochs: int,
        seed: int,
    ) -> Reader:
        from dvcos_jax.supervised.sequence.training import train_reader  # which imports JAX

        say("Training the sequence network", self.verbose)
        members, exclusive = given.members, given.labels.exclusive
        backend, verbose = self.backend, self.verbose
        return train_reader(
            sequences, rows, members, exclusive, epochs, seed, backend, verbose, given.weights
        )

    def _require_memory(self, counts: sparse.csr_array, rows: np.ndarray, classes: int) -> None:
        weights = min(classes * counts.shape[1], 2 * regressions.MOST_WEIGHTS)
        entries = np.diff(counts.indptr)[rows].sum(dtype=np.int64) + len(rows) * self.dimensions
        require_memory(
            8 * weights + 32 * entries,
            f"A classifier of {len(rows):,} texts into {classes:,} classes",
            "Lower `max_ngram`, set `features` to 'vectors', or use fewer texts.",
        )

    def _label_of(self, row: int) -> Any:
        return self._predictor.label_of(row)

    def _with_predictor(self, predictor: Predictor) -> Self:
        self._predictor, self.classes_ = predictor, predictor.labels.classes
        return self._with_encoder(predictor.encoder)

    def _to_stored(self) -> Stored:
        (fields, arrays), (labels, more) = super()._to_stored(), self._predictor.to_stored()
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are all strings
            meant_by = self._predictor.labels.meant_by
            given = {meant_by(label): float(w) for label, w in self.class_weight.items()}
            pairs = [[label, given[label]] for label in labels["labels"] if label in given]
            fields["settings"]["class_weight"] = pairs
        return fields | labels, arrays | more

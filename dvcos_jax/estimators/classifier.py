"""`DocClassifier`: texts to labels."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.common.storage import Folder
from dvcos_jax.data.frames import column_names
from dvcos_jax.data.inputs import Texts
from dvcos_jax.docvec.vectors.documents import Documents
from dvcos_jax.docvec.vectors.epochs import Callback
from dvcos_jax.docvec.vectors.model import Stored, VectorModel
from dvcos_jax.docvec.vectors.training import train_vectors
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.estimators import base, figures
from dvcos_jax.estimators.base import DocEstimator
from dvcos_jax.settings.classifier import ClassifierSettings
from dvcos_jax.settings.declaring import documented
from dvcos_jax.settings.rules import Rule, whole
from dvcos_jax.supervised import training
from dvcos_jax.supervised.encoding import encode_training
from dvcos_jax.supervised.given import as_weights, read_given
from dvcos_jax.supervised.planning import plan_fit
from dvcos_jax.supervised.predictor import Explanation, Prediction, Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DocClassifier(ClassifierMixin, ClassifierSettings, DocEstimator):
    """Classifies or tags texts. It needs no pretrained weights, and can use them.

    It sees a text in three ways: as a bag of n-grams weighted by Naive Bayes, as the TF-IDF of its
    words and their letters, and as a document vector (see `DocVectorizer`). An `encoder` is a
    fourth. A logistic regression reads each view, and a stack that is fitted to held-out texts
    weighs and calibrates their scores.

    Example:
      >>> texts = ["a good film", "a good story", "a bad film", "a bad story"]
      >>> model = DocClassifier(dimensions=16).fit(texts, ["pos", "pos", "neg", "neg"])
      >>> model.predict(["good acting"]).tolist()
      ['pos']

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
        texts = self._training_texts(X, checkpointing)
        given = read_given(texts, X, y, unlabeled, groups, ids, sample_weight)
        seed = self._seed()
        class_shifts = given.class_shifts(self.class_weight)

        # 1. Choose the model's parts, and the texts to hold out for the stack.
        plan = plan_fit(given, self, seed)
        encoder = training.open_pretrained(plan, self, hint=self._stage is None)

        # 2. Count the n-grams, and spell out the words.
        vocabulary, counts = training.count_ngrams(given, plan, self, checkpointing)
        spelling = training.spell_words(counts, vocabulary, plan, self)
        recipe = training.regression_recipe(vocabulary, plan, self)

        # 3. Weight the n-grams by the labels, and train the vectors on all the texts.
        embedding, vectors = None, np.empty((len(given.texts), 0), np.float32)
        if self.features == "bag":
            counts = counts[plan.labelled]
        else:
            weighted = training.weigh_ngrams(
                counts, vocabulary, spelling, given, plan, recipe, self
            )
            counts = counts[plan.labelled]  # This frees the rest before the solver needs the room.
            embedding, vectors = train_vectors(weighted, self, seed, callback, checkpointing)
            del weighted
        documents = Documents.of(given.ids, vectors, given.texts if self.keep_texts else None)
        columns, width = column_names(X, y), base.width_of(given.texts)
        model = VectorModel(vocabulary, embedding, documents, columns, width)

        # 4. Train the sequence network on those vectors, if the plan has one.
        network = training.train_sequence_network(model, given, plan, self, seed, checkpointing)

        # 5. Run the encoder, if there is one, after any fine-tuning.
        encoding = None
        if encoder is not None:
            encoding = encode_training(encoder, given, plan, self, seed, checkpointing)

        # 6. Fit a regression to each view of the texts, and stack them on the held-out texts.
        sizes = f"{len(plan.labelled):,} texts, {len(given.labels.classes):,} classes"
        say(f"Fitting the classifier: {sizes}", self.verbose)
        predictor = training.stack_regressions(
            model,
            counts,
            spelling,
            encoding,
            network,
            given,
            plan,
            recipe,
            class_shifts,
            self.verbose,
        )
        return self._with_predictor(predictor)

    def decision_function(self, X: Texts) -> np.ndarray:
        """Returns scores `[texts, classes]`; for two exclusive classes, the second's log odds."""
        texts = self._new_texts(X)
        scores = self._predictor.scores(texts, self.backend, self.verbose)
        two_classes = self._predictor.labels.exclusive and scores.shape[1] == 1
        return scores[:, 0] if two_classes else scores

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Returns probabilities `[texts, classes]`. A text with nothing known gets the prior."""
        texts = self._new_texts(X)
        scores = self._predictor.scores(texts, self.backend, self.verbose)
        return self._predictor.probabilities(scores)

    def predict(self, X: Texts) -> np.ndarray:
        """Returns each text's likeliest label, or its tags in the form that `fit` was given."""
        found, labels = self.predict_proba(X), self._predictor.labels
        return labels.decode(labels.choose(found))

    def predict_top(
        self, X: Texts, k: int | None = None, *, min_confidence: float = 0
    ) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, or by default those of `predict`.

        A label below `min_confidence` is left out, so a text may get none. For tags without `k`,
        every tag that reaches it is given.
        """
        whole(1).or_else(None).check("k", k)
        Rule(lambda x: 0 <= x <= 1, "from 0 to 1").check("min_confidence", min_confidence)
        texts = self._new_texts(X)
        scored = self._predictor.scores_and_shares(texts, self.backend, self.verbose)
        return self._predictor.top(*scored, k, min_confidence)

    def familiarity(self, X: Texts) -> np.ndarray:
        """Returns a number from 0 to 1 for each text, which is low where it is unlike every class.

        It is the share of held-out training texts that were less familiar. So about 5% of the
        texts that are like the training texts fall below 0.05.
        """
        texts = self._new_texts(X)
        return self._predictor.familiarities(
            self._predictor.read(texts, self.backend, self.verbose)
        )

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of labelled texts whose label, or whole set of tags, is right.

        Labels are matched as the command matches them, so 2 is right where the model has "2".
        """
        found, labels = self.predict_proba(X), self._predictor.labels
        truth = labels.truth(y, len(found), self._vector_model.columns)
        scored = [row for row, tags in enumerate(truth) if tags is not None]
        if not scored:
            raise DvcosError("No text has a label. Score some labelled texts.")
        if skipped := len(truth) - len(scored):
            message = f"{skipped:,} of {len(truth):,} texts have no label, and are not scored."
            warnings.warn(message, DvcosWarning, stacklevel=2)
        classes, chosen = self.classes_.tolist(), labels.choose(found)
        right = [set(truth[row] or ()) == set(compress(classes, chosen[row])) for row in scored]
        weights = None if sample_weight is None else as_weights(sample_weight, len(truth))[scored]
        if weights is not None and not weights.any():
            raise DvcosError("Every labelled text has a sample_weight of zero. Raise some.")
        return float(np.average(right, weights=weights))

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Splits the text's score for `label`, by default the likeliest, into its parts."""
        text = self._one_text(text)
        return self._predictor.explain(text, label, self.backend)

    def plot(self, X: Texts | None = None, y: Any = None) -> "Figure":
        """Draws the vectors by class, the loss curve, and the confusion matrix of `X` and `y`.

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

    def _similarities(self, text: str) -> np.ndarray:
        if self._predictor.index is None:
            return super()._similarities(text)
        return self._predictor.similarities(text, self.backend)

    def _label_of(self, row: int) -> Any:
        return self._predictor.label_of(row)

    def _with_predictor(self, predictor: Predictor) -> Self:
        self._predictor = predictor
        self.classes_ = predictor.labels.classes
        return self._with_vector_model(predictor.vector_model)

    def _plain_settings(self) -> dict[str, Any]:
        return super()._plain_settings() | {"encoder": self.encoder and os.fspath(self.encoder)}

    def _to_stored(self) -> Stored:
        fields, arrays = super()._to_stored()
        labels, more = self._predictor.to_stored()
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are all strings
            meant_by = self._predictor.labels.meant_by
            given = {meant_by(label): float(w) for label, w in self.class_weight.items()}
            pairs = [[label, given[label]] for label in labels["labels"] if label in given]
            fields["settings"]["class_weight"] = pairs
        return fields | labels, arrays | more

"""What the classifier and the regressor share: `fit`, `audit`, `tune`, `shrink` and `plot`."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.classifier.audit import Suspect, audit
from dvcos_jax.classifier.dataset import read_arguments, read_corpus_rows
from dvcos_jax.classifier.fit import FitRun, fit
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.shrink import shrink_model
from dvcos_jax.classifier.tune import tune
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import Texts, as_weights
from dvcos_jax.data.tables import Corpus
from dvcos_jax.docvec.callback import Callback
from dvcos_jax.estimators import plots
from dvcos_jax.estimators.base import (
    NO_CHECKPOINTS,
    DocEstimator,
    draw_seed,
    fitting,
    training_settings,
)
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.settings.fields import POSITIVE, declared

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ScoredTexts(NamedTuple):
    """Those of some labelled texts that may be scored, with the model's `outputs` for them."""

    texts: Sequence[str]
    truth: list[Any]  # see `Labels.truth`
    outputs: np.ndarray
    weights: np.ndarray | None
    is_new: bool  # whether the model is known not to have learnt their labels


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedEstimator(SupervisedSettings, DocEstimator):
    """The base of `DocClassifier` and `DocRegressor`. Once fitted, it holds a `Model`."""

    @fitting()
    def fit(
        self,
        X: Texts,
        y: Any = None,
        unlabeled: Texts | None = None,
        *,
        classes: Mapping[Any, str | None] | Iterable[Any] | None = None,
        at_random: Iterable[bool | None] | None = None,
        groups: Iterable[Any] | None = None,
        ids: Iterable[Any] | None = None,
        callback: Callback | None = None,
        checkpoints: model_folder.Folder | None = None,
        checkpoint_minutes: float = 5,
        sample_weight: Any = None,
    ) -> Self:
        """Trains on the texts `X`.

        Args:
          y: a label for each text, a list of tags for each, or a matrix of zeros and ones; for a
            regressor, a number for each. A text whose label is `None` or NaN trains without
            one. `[]` says that no tag applies.
          unlabeled: more such texts. One that `X` has with a label is left out.
          classes: their names, or a dict of their descriptions. Each is in the model even with no
            labelled text, so `y` may be `None`.
          at_random: for the rows of `X` that `select` picked, its list of that name; and `None` for
            any others. The rows that were picked as hard ones then do not measure `familiarity`.
          groups: rows of `X` that are held out together when the probabilities are calibrated.
          ids: names for `similar`, for `X` and then `unlabeled`. By default, their places.
          callback: is given an `Epoch` after each one, with vectors for `X` and then `unlabeled`.
          checkpoints, checkpoint_minutes: as for `DocVectorizer.fit`.
          sample_weight: how much each text's label counts, relative to the others'. A text of
            weight 0 is left out altogether.
        """
        checkpointing = Checkpointing(checkpoints, checkpoint_minutes)
        settings = training_settings(self, checkpointing)
        dataset = read_arguments(
            X, y, unlabeled, settings, self._numeric, groups, ids, sample_weight, classes, at_random
        )
        model = fit(dataset, settings, FitRun(draw_seed(settings), callback, checkpointing))
        return self._keep(model.vector_model, model)

    def familiarity(self, X: Texts) -> np.ndarray:
        """Returns a number from 0 to 1 for each text, which is low where it is unlike every class.

        It is the share of held-out training texts that were less familiar. So about 5% of the
        texts that are like the training texts fall below 0.05.
        """
        texts = self._new_texts(X)
        return self._model.familiarities(texts, self.backend, self.verbose)

    def plot(self, X: Texts | None = None, y: Any = None) -> "Figure":
        """Draws the vectors by label, the loss curve, and how well `y` is predicted from `X`.

        Without them, it shows the texts that `fit` held out. A classifier's panels are the
        confusion matrix, and accuracy against coverage.
        """
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise DvcosError("Give `plot` both texts and labels, or neither.")
        if X is None:
            return plots.draw_model(self._model, None, [])
        scored = self._score_texts(X, y)
        return plots.draw_model(self._model, scored.outputs, scored.truth)

    @fitting()
    def audit(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None = None,
        *,
        groups: Iterable[Any] | None = None,
    ) -> list[Suspect]:
        """Ranks the labelled texts by doubt about their labels, the most doubtful first.

        Each text is scored by regressions that saw neither its label nor those of its copies and
        its group. It takes about as long as a fit, needs none before it, and changes nothing here.
        """
        settings = training_settings(self)
        dataset = read_arguments(X, y, unlabeled, settings, self._numeric, groups)
        return audit(dataset, settings, draw_seed(settings))

    @fitting()
    def tune(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None = None,
        *,
        seconds: float,
        groups: Iterable[Any] | None = None,
    ) -> dict[str, Any]:
        """Searches for about `seconds`, takes the winning settings, and returns the unusual ones.

        Only settings that are at their defaults are searched, and they change only for a clearly
        lower loss on held-out texts. Call `fit` afterwards.
        """
        settings = training_settings(self)
        dataset = read_arguments(X, y, unlabeled, settings, self._numeric, groups)
        return self._adopt(tune(dataset, settings, draw_seed(settings), seconds))

    def shrink(self, megabytes: float) -> Self:
        """Returns a copy whose saved folder takes at most so many million bytes.

        An encoder's weights become int8. A model that is still too large loses the n-grams that
        matter least, and its numbers are rounded. It then has no `similar` and no `familiarity`.
        Score both models to see what that cost.
        """
        POSITIVE.check("megabytes", megabytes)
        check_is_fitted(self)

        def size_of(model: Model) -> int:
            stored = self._saved()._replace(model=model).to_stored()
            return model_folder.size_if_saved(self._KIND, *stored)

        limit, whole = megabytes * 1e6, self._model
        may_fit = sum(array.nbytes for array in self._saved().to_stored()[1].values()) <= limit
        if may_fit and size_of(whole) <= limit:
            return copy(self)
        small = shrink_model(whole, limit, size_of)
        return copy(self)._keep(small.vector_model, small)

    @property
    def _numeric(self) -> bool:
        return self._KIND == "regressor"

    def _adopt(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """Takes the settings that a search chose, and returns those that are not the defaults."""
        self.set_params(**chosen)
        return {name: x for name, x in chosen.items() if x != declared(self)[name].default}

    def _outputs(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the probabilities or the numbers."""
        return self._model.labels.outputs(self._model.scores(texts, self.backend, self.verbose))

    def _score_texts(self, X: Texts, y: Any, sample_weight: Any = None) -> ScoredTexts:
        """Predicts the labelled texts, less those whose labels the model has learnt."""
        texts, labels = self._new_texts(X), self._model.labels
        truth = labels.truth(y, len(texts), self._vector_model.columns, self)
        labelled = np.flatnonzero([label is not None for label in truth])
        if not len(labelled):
            raise DvcosError(f"No text has a {labels.noun}. Score some texts that have one.")
        if skipped := len(texts) - len(labelled):
            message = (
                f"{skipped:,} of {len(texts):,} texts have no {labels.noun}, and are not scored."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
        unseen = self._model.scored(tables.take_texts(texts, labelled))
        if seen := len(labelled) - len(unseen.rows):
            message = (
                f"{seen:,} of {len(labelled):,} texts are not scored, since the model has learnt "
                f"their labels, or those of copies."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
        rows = labelled[unseen.rows]
        weights = None if sample_weight is None else as_weights(sample_weight, len(texts))[rows]
        if weights is not None and not weights.any():
            raise DvcosError(
                f"Every text with a {labels.noun} has a sample_weight of zero. Raise some."
            )
        texts, truth = tables.take_texts(texts, rows), [truth[row] for row in rows]
        return ScoredTexts(texts, truth, self._outputs(texts), weights, unseen.is_new)


def model_of(estimator: SupervisedEstimator) -> Model:
    """Returns all that a fitted estimator has learnt."""
    return estimator._model


@fitting()
def fit_corpus(
    estimator: SupervisedEstimator,
    corpus: Corpus,
    checkpointing: Checkpointing = NO_CHECKPOINTS,
    callback: Callback | None = None,
) -> None:
    """Does `fit` on a corpus's training set and unlabelled texts, and remembers its columns."""
    if type(estimator).fit is not SupervisedEstimator.fit:  # A user's subclass must not be skipped.
        train = corpus.train
        more: dict[str, Any] = {"classes": corpus.classes} if corpus.classes else {}
        estimator.fit(train.texts, train.labels, corpus.unlabeled, groups=train.groups, **more)
        return
    settings = training_settings(estimator, checkpointing)
    dataset = read_corpus_rows(corpus, settings, estimator._numeric)
    model = fit(dataset, settings, FitRun(draw_seed(settings), callback, checkpointing))
    estimator._keep(model.vector_model, model)


@fitting()
def audit_corpus(estimator: SupervisedEstimator, corpus: Corpus) -> list[Suspect]:
    settings = training_settings(estimator)
    dataset = read_corpus_rows(corpus, settings, estimator._numeric)
    return audit(dataset, settings, draw_seed(settings))


@fitting()
def tune_corpus(
    estimator: SupervisedEstimator, corpus: Corpus, seconds: float, stated: Collection[str]
) -> dict[str, Any]:
    """Does `tune`, and leaves the `stated` settings alone even if they are at their defaults."""
    settings = training_settings(estimator)
    dataset = read_corpus_rows(corpus, settings, estimator._numeric)
    return estimator._adopt(tune(dataset, settings, draw_seed(settings), seconds, stated))

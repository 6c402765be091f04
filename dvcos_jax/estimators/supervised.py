"""What the classifier and the regressor share: the steps of a fit, and the work around one."""

import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.common import packing, storage
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.common.seen import Scored
from dvcos_jax.data import spool
from dvcos_jax.data.frames import column_names
from dvcos_jax.data.inputs import Texts
from dvcos_jax.docvec.vectors.documents import Documents
from dvcos_jax.docvec.vectors.epochs import Callback
from dvcos_jax.docvec.vectors.model import Stored, VectorModel
from dvcos_jax.docvec.vectors.training import train_vectors
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.estimators import base
from dvcos_jax.estimators.reusing import Sources, open_sources
from dvcos_jax.estimators.searching import search
from dvcos_jax.saved import Saved
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.rules import POSITIVE
from dvcos_jax.supervised import training
from dvcos_jax.supervised.encoding import encode_training
from dvcos_jax.supervised.given import Given, read_given
from dvcos_jax.supervised.planning import Plan, plan_fit, plan_to_cross_validate
from dvcos_jax.supervised.predictor import Predictor
from dvcos_jax.supervised.pretrained import sharing_encoders
from dvcos_jax.supervised.shrinking import shrunk
from dvcos_jax.supervised.suspects import CrossValidated, Suspect

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_CHECKPOINTS = Checkpointing(None, 5)


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedEstimator(SupervisedSettings, base.DocEstimator):
    """The base of `DocClassifier` and `DocRegressor`. Once fitted, it holds a `Predictor`."""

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
        checkpoints: storage.Folder | None = None,
        checkpoint_minutes: float = 5,
        sample_weight: Any = None,
    ) -> Self:
        """Trains on the texts `X`.

        Args:
          y: a label for each text, a list of tags for each, or a matrix of zeros and ones; for a
            regressor, a number for each. A text whose label is `None` or NaN only trains the
            vectors. `[]` says that no tag applies.
          unlabeled: more such texts.
          groups: rows of `X` that are held out together when the probabilities are calibrated.
          ids: names for `similar`, for `X` and then `unlabeled`. By default, their places.
          callback: is given an `Epoch` after each one, with vectors for `X` and then `unlabeled`.
          checkpoints, checkpoint_minutes: as for `DocVectorizer.fit`.
          sample_weight: how much each text's label counts, relative to the others'. A text of
            weight 0 is left out altogether.
        """
        checkpointing = Checkpointing(checkpoints, checkpoint_minutes, self._stage)
        given = self._given(X, y, unlabeled, checkpointing, groups, ids, sample_weight)
        seed = self._seed()
        shifts = self._class_shifts(given)
        sources = open_sources(self).for_texts(given.texts)
        plan = plan_fit(given, self, seed, sources.seen, sources.encoder is not None)
        if sources.encoder is None and self.encoder is None and self._stage is None:
            training.suggest_encoder(plan, self.verbose)
        predictor, _ = self._trained(given, sources, plan, shifts, seed, callback, checkpointing)
        predictor.vector_model.columns = column_names(X, y)
        return self._with_predictor(predictor)

    def familiarity(self, X: Texts) -> np.ndarray:
        """Returns a number from 0 to 1 for each text, which is low where it is unlike every class.

        It is the share of held-out training texts that were less familiar. So about 5% of the
        texts that are like the training texts fall below 0.05.
        """
        texts = self._new_texts(X)
        return self._predictor.familiarities(
            self._predictor.read(texts, self.backend, self.verbose)
        )

    def plot(self, X: Texts | None = None, y: Any = None) -> "Figure":
        """Draws the vectors by label, the loss curve, and how well `y` is predicted from `X`.

        Without them, it shows the texts that `fit` held out. A classifier's panels are the
        confusion matrix, and accuracy against coverage.
        """
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise DvcosError("Give `plot` both texts and labels, or neither.")
        return self._drawn(X, y)

    @base.fitting()
    def audit(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None = None,
        *,
        groups: Iterable[Any] | None = None,
    ) -> list[Suspect]:
        """Ranks the labelled texts by doubt about their labels, the most doubtful first.

        Each text is judged by regressions that saw neither its label nor those of its copies and
        its group. It takes about as long as a fit, needs none before it, and changes nothing here.
        """
        given = self._given(X, y, unlabeled, _NO_CHECKPOINTS, groups)
        found = self._cross_validated(given, self._seed(), None).suspects()
        return [suspect._replace(row=given.rows[suspect.row]) for suspect in found]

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
        return self._tune(X, y, unlabeled, seconds, groups)

    @base.fitting()
    def _tune(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None,
        seconds: float,
        groups: Iterable[Any] | None,
        stated: Collection[str] = (),
    ) -> dict[str, Any]:
        POSITIVE.check("seconds", seconds)
        given = self._given(X, y, unlabeled, _NO_CHECKPOINTS, groups)
        seed = self._seed()

        def trial(changes: dict[str, Any], size: int, check_time: Callable[..., None]) -> Any:
            # Fine-tuning would take the whole time, and no searched setting changes it.
            model = copy(self).set_params(**changes, fine_tune=False, verbose=False)
            model._check_settings()
            with warnings.catch_warnings(action="ignore", category=DvcosWarning):
                return model._cross_validated(given.sample(size, seed), seed, check_time).losses()

        with sharing_encoders():
            chosen = search(self, trial, int(given.labelled.sum()), seconds, stated)
        self.set_params(**chosen)
        return {name: x for name, x in chosen.items() if x != declared(self)[name].default}

    def shrink(self, megabytes: float) -> Self:
        """Returns a copy whose saved folder takes at most so many million bytes.

        A model that is too large loses the n-grams that matter least, and its numbers are rounded.
        It then has no `similar` and no `familiarity`. Score both models to see what that cost.
        """
        POSITIVE.check("megabytes", megabytes)
        check_is_fitted(self)

        def size_of(predictor: Predictor) -> int:
            stored = copy(self)._with_predictor(predictor)._to_stored()
            with tempfile.TemporaryDirectory() as folder:
                storage.save(folder, self._KIND, *stored)
                return storage.size_of(Path(folder))

        limit, whole = megabytes * 1e6, self._predictor
        may_fit = sum(array.nbytes for array in self._to_stored()[1].values()) <= limit
        if may_fit and size_of(whole) <= limit:
            return copy(self)
        return copy(self)._with_predictor(shrunk(whole, limit, size_of))

    def _given(
        self,
        X: Texts,
        y: Any,
        unlabeled: Texts | None,
        checkpointing: Checkpointing,
        groups: Iterable[Any] | None,
        ids: Iterable[Any] | None = None,
        sample_weight: Any = None,
    ) -> Given:
        texts = self._training_texts(X, checkpointing)
        numeric, labelled_only = self._KIND == "regressor", self.vectors is not None
        return read_given(
            texts, X, y, unlabeled, groups, ids, sample_weight, numeric, labelled_only, self
        )

    def _cross_validated(
        self, given: Given, seed: int, callback: Callback | None
    ) -> CrossValidated:
        sources = open_sources(self).for_texts(given.texts)
        plan = plan_to_cross_validate(given, seed, sources.seen)
        no_shifts = np.zeros(given.learnt().members.shape[1])
        predictor, scores = self._trained(
            given, sources, plan, no_shifts, seed, callback, _NO_CHECKPOINTS
        )
        return CrossValidated(
            given, predictor, plan.held_out, scores, plan.hashes.keys[plan.held_out]
        )

    def _trained(
        self,
        given: Given,
        sources: Sources,
        plan: Plan,
        class_shifts: np.ndarray,
        seed: int,
        callback: Callback | None,
        checkpointing: Checkpointing,
    ) -> tuple[Predictor, np.ndarray]:
        """Takes the steps of a fit. It also returns the scores of the plan's held-out texts."""
        encoder, reused = sources

        # 1. Count the n-grams, and spell out the words.
        if reused is None:
            embedding = None
            vocabulary, counts = training.count_ngrams(given, plan, self, checkpointing)
        else:
            vocabulary, counts, embedding = reused.count_ngrams(given, self.max_vocabulary)
        if not self.keep_texts:
            vocabulary = vocabulary.salted()
        spelling = training.spell_words(counts, vocabulary, plan, self)
        recipe = training.regression_recipe(vocabulary, given, plan, reused, self)

        # 2. Weight the n-grams by the labels, and train the vectors on all the texts.
        if self.features == "bag" or embedding is not None:
            vectors = np.empty((len(given.texts), 0), np.float32)
            if embedding is not None:
                vectors = embedding.embed(counts, self.backend)
            counts = counts[plan.labelled]
        else:
            weighted = training.weigh_ngrams(
                counts, vocabulary, spelling, given, plan, recipe, self
            )
            counts = counts[plan.labelled]  # This frees the rest before the solver needs the room.
            embedding, vectors = train_vectors(weighted, self, seed, callback, checkpointing)
            del weighted
        if not self.keep_texts:
            vocabulary = training.hide_rare_words(vocabulary, spelling, reused)
        documents = Documents.of(given.ids, vectors, given.texts if self.keep_texts else None)
        model = VectorModel(vocabulary, embedding, documents, {}, base.width_of(given.texts))
        model.settled = None if reused is None else reused.settings

        # 3. Train the sequence network on those vectors, if the plan has one.
        network = training.train_sequence_network(model, given, plan, self, seed, checkpointing)

        # 4. Run the encoder, if there is one, after any fine-tuning.
        encoding = None
        if encoder is not None:
            encoding = encode_training(encoder, given, plan, self, seed, checkpointing)

        # 5. Fit a regression to each view of the texts, and stack them on the held-out texts.
        classes = f", {len(given.labels.classes):,} classes" * (given.numbers is None)
        say(f"Fitting the {self._KIND}: {len(plan.labelled):,} texts{classes}", self.verbose)
        return training.stack_regressions(
            model,
            counts,
            spelling,
            encoding,
            network,
            given,
            plan,
            recipe,
            class_shifts,
            sources.seen,
            self,
        )

    def _unseen(self, texts: Sequence[str], rows: Sequence[int]) -> Scored:
        """Returns those of the labelled `rows` that may be scored."""
        scored = self._predictor.scored(spool.taken(texts, rows))
        if seen := len(rows) - len(scored.rows):
            message = (
                f"{seen:,} of {len(rows):,} texts are not scored, since the model has learnt their "
                f"labels, or those of copies."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
        return scored._replace(rows=np.asarray(rows, int)[scored.rows])

    def _class_shifts(self, given: Given) -> np.ndarray:
        return np.zeros(given.learnt().members.shape[1])

    def _drawn(self, X: Texts | None, y: Any) -> "Figure":
        raise NotImplementedError

    def _similarities(self, text: str) -> np.ndarray:
        self._predictor.require_whole("training documents to search")
        if self._predictor.index is None:
            return super()._similarities(text)
        return self._predictor.similarities(text, self.backend)

    def _label_of(self, row: int) -> Any:
        return self._predictor.label_of(row)

    def _with_predictor(self, predictor: Predictor) -> Self:
        self._predictor = predictor
        return self._with_vector_model(predictor.vector_model)

    def _plain_settings(self) -> dict[str, Any]:
        folders = {"encoder": self.encoder, "vectors": self.vectors}
        return super()._plain_settings() | {
            name: folder and os.fspath(folder) for name, folder in folders.items()
        }

    def _to_stored(self) -> Stored:
        fields, arrays = super()._to_stored()
        fields["settings"] |= self._vector_model.settled or {}
        return _with_stored(self._predictor, fields, arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a pickle of format 2, a tuned encoder has no record of its own."""
        old = state.get("_predictor")
        if old is not None and old.pretrained is not None and state["fine_tune"]:
            state["_predictor"] = replace(old, pretrained=replace(old.pretrained, seen=old.seen))
        super().__setstate__(state)

    def _to_pickled(self) -> Stored:
        """A pickle keeps labels of any type, so the stored form has their numbers."""
        labels = self._predictor.labels
        numbered = replace(labels, classes=np.arange(len(labels.classes)))
        predictor = replace(self._predictor, labels=numbered)
        fields, arrays = _with_stored(predictor, *super()._to_pickled())
        return fields | {"classes": labels.classes}, arrays

    def _from_pickled(self, saved: Saved, fields: dict[str, Any]) -> None:
        super()._from_pickled(saved, fields)
        assert saved.predictor is not None
        labels = replace(saved.predictor.labels, classes=fields["classes"])
        self._with_predictor(replace(saved.predictor, labels=labels))


def _with_stored(predictor: Predictor, fields: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    """Adds the predictor's stored form to the vector model's."""
    own_fields, own_arrays = predictor.to_stored()
    fields, arrays = fields | own_fields, arrays | own_arrays
    if predictor.is_shrunk:
        fields["packed"], arrays = packing.pack(arrays)
    return fields, arrays

"""What the classifier and the regressor share: the steps of a fit, and the work around one."""

import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dvcos_jax.classifier import fit
from dvcos_jax.classifier.audit import CrossValidated, Suspect
from dvcos_jax.classifier.dataset import Given, Plan, plan_fit, plan_to_cross_validate, read_given
from dvcos_jax.classifier.encoder import encode_training
from dvcos_jax.classifier.fit import Reused
from dvcos_jax.classifier.model import Predictor
from dvcos_jax.classifier.pretrained import open_encoder, sharing_encoders
from dvcos_jax.classifier.saved import Saved, open_saved
from dvcos_jax.classifier.shrink import shrink_model
from dvcos_jax.classifier.tune import search
from dvcos_jax.classifier.typos import fit_spelling
from dvcos_jax.common import arrays as packing
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning, function_name
from dvcos_jax.common.progress import say
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import Texts, column_names
from dvcos_jax.data.seen import UNKNOWN, Scored, Seen
from dvcos_jax.docvec.checkpoints import Checkpointing
from dvcos_jax.docvec.model import Documents, Stored, VectorModel
from dvcos_jax.docvec.training import Callback, train_vectors
from dvcos_jax.estimators import base
from dvcos_jax.settings.estimators import SupervisedSettings, VectorSettings
from dvcos_jax.settings.fields import POSITIVE, declared

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dvcos_jax.bert.encoder import TextEncoder


# FROM estimators.reusing: Opens what a fit is built on: the `encoder`, and `vectors` that it does
# not move.

# Every other setting of the vectors was settled when they were trained.
_STILL_FREE = ("tokenizer", "max_vocabulary", "keep_texts", "backend", "random_state", "verbose")


class Sources(NamedTuple):
    """The parts that were trained before a fit."""

    encoder: "TextEncoder | None"
    reused: Reused | None

    @property
    def seen(self) -> Seen:
        """What they have seen, which the new model inherits."""
        parts = [part.seen for part in self if part is not None]
        return reduce(or_, parts, Seen())

    def for_texts(self, texts: Sequence[str]) -> "Sources":
        """Drops an encoder that cannot read the texts, and says so."""
        if self.encoder is None or not (why := self.encoder.why_unreadable(texts)):
            return self
        warnings.warn(f"{why} This model goes on without the encoder.", DvcosWarning, stacklevel=3)
        return self._replace(encoder=None)


def open_sources(settings: SupervisedSettings, stated: Collection[str] = ()) -> Sources:
    """Opens both. Reused vectors bring their model's encoder, unless another is named.

    A setting at its default differs from the vectors' only if it was `stated`.
    """
    reused, name = _open_vectors(settings, stated), settings.encoder
    if name is None and reused is not None and reused.has_encoder:
        name = settings.vectors
    return Sources(None if name is None else open_encoder(name, settings.fine_tune), reused)


def _open_vectors(settings: SupervisedSettings, stated: Collection[str]) -> Reused | None:
    if (folder := settings.vectors) is None:
        return None
    contents = model_folder.load(folder)
    if contents.fields.get("kind") == model_folder.MULTITASK:
        raise DvcosError(f"{folder} is a multitask model. Give it as `encoder`, not as `vectors`.")
    _require_same_tokenizer(folder, contents.fields.get("tokenizer"), settings)
    objective = settings.objective if callable(settings.objective) else None
    trained, model, predictor = open_saved(contents, settings.tokenizer, objective)
    if model.embedding is None:
        raise DvcosError(f"{folder} has no vectors. Give `vectors` a model that has some.")
    defaults = {n: x.default for n, x in declared(VectorSettings).items() if n not in _STILL_FREE}
    settled = {name: trained.get(name, default) for name, default in defaults.items()}
    if objective is not None:  # `open_saved` has checked it, and a function is never saved.
        del settled["objective"]
    for name, theirs in settled.items():
        own = getattr(settings, name)
        if own != theirs and (own != defaults[name] or name in stated):
            raise DvcosError(
                f"`{name}` is {own!r}, and the vectors in {folder} were trained with {theirs!r}. "
                f"They do not train again, so leave it out."
            )
    if predictor is None:
        seen = UNKNOWN if model.prints is None else Seen.of_fingerprints(model.prints)
        return Reused(model, settled, seen.without_labels(), False)
    # Labels reach the vectors through their weights, and through the choice of what a shrink keeps.
    has_learnt = predictor.is_shrunk or (model.embedding.weights != 1).any()
    seen = predictor.seen if has_learnt else predictor.seen.without_labels()
    return Reused(model, settled, seen, predictor.pretrained is not None)


def _require_same_tokenizer(
    folder: model_folder.Folder, trained: str | None, settings: SupervisedSettings
) -> None:
    given = settings.tokenizer and function_name(settings.tokenizer)
    if trained != given:
        theirs, ours = (name or "the built-in one" for name in (trained, given))
        raise DvcosError(
            f"The vectors in {folder} were trained with another tokenizer: {theirs}, and not "
            f"{ours}. In Python, give the same `tokenizer`; or train new vectors."
        )


# FROM estimators.supervised:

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
        checkpoints: model_folder.Folder | None = None,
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
            fit.suggest_encoder(plan, self.verbose)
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
                model_folder.save(folder, self._KIND, *stored)
                return model_folder.size_of(Path(folder))

        limit, whole = megabytes * 1e6, self._predictor
        may_fit = sum(array.nbytes for array in self._to_stored()[1].values()) <= limit
        if may_fit and size_of(whole) <= limit:
            return copy(self)
        return copy(self)._with_predictor(shrink_model(whole, limit, size_of))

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
            vocabulary, counts = fit.count_ngrams(given, plan, self, checkpointing)
        else:
            vocabulary, counts, embedding = reused.count_ngrams(given, self.max_vocabulary)
        if not self.keep_texts:
            vocabulary = vocabulary.salted()
        spelling = fit_spelling(counts, vocabulary, plan.labelled, plan.families, self)
        recipe = fit.regression_recipe(vocabulary, given, plan, reused, self)

        # 2. Weight the n-grams by the labels, and train the vectors on all the texts.
        if self.features == "bag" or embedding is not None:
            vectors = np.empty((len(given.texts), 0), np.float32)
            if embedding is not None:
                vectors = embedding.embed(counts, self.backend)
            counts = counts[plan.labelled]
        else:
            weighted = fit.weigh_ngrams(counts, vocabulary, spelling, given, plan, recipe, self)
            counts = counts[plan.labelled]  # This frees the rest before the solver needs the room.
            embedding, vectors = train_vectors(weighted, self, seed, callback, checkpointing)
            del weighted
        if not self.keep_texts:
            vocabulary = fit.hide_rare_words(vocabulary, spelling, reused)
        documents = Documents.of(given.ids, vectors, given.texts if self.keep_texts else None)
        model = VectorModel(vocabulary, embedding, documents, {}, base.width_of(given.texts))
        model.settled = None if reused is None else reused.settings

        # 3. Train the sequence network on those vectors, if the plan has one.
        network = fit.train_sequence_network(model, given, plan, self, seed, checkpointing)

        # 4. Run the encoder, if there is one, after any fine-tuning.
        encoding = None
        if encoder is not None:
            encoding = encode_training(encoder, given, plan, self, seed, checkpointing)

        # 5. Fit a regression to each view of the texts, and stack them on the held-out texts.
        classes = f", {len(given.labels.classes):,} classes" * (given.numbers is None)
        say(f"Fitting the {self._KIND}: {len(plan.labelled):,} texts{classes}", self.verbose)
        return fit.stack_regressions(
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
        scored = self._predictor.scored(tables.taken(texts, rows))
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

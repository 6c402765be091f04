"""Trains the n-gram vectors: picks the solver's settings, runs it, and keeps its checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import epoch_bar, say
from dvcos_jax.data.arguments import as_rows
from dvcos_jax.data.tables import is_missing
from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.checkpoints import Keeper
from dvcos_jax.docvec.model import Embedding
from dvcos_jax.docvec.noise import noise_to_stored
from dvcos_jax.docvec.objective_spec import Terms
from dvcos_jax.docvec.solvers.base import NO_BATCHES, Reached, SolverSettings, Trained
from dvcos_jax.docvec.solvers.run import require_room, solver_named
from dvcos_jax.docvec.training_set import TrainingSet
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.runtime.process import refuse_forked_jax, return_freed_memory
from dvcos_jax.settings.estimators import VectorSettings
from dvcos_jax.settings.fields import POSITIVE, declared

# FROM docvec.vectors.statistics: The paper's two measures of document vectors: a classifier on
# them, and their geometry.

_PENALTIES = (0.3, 3, 30, 300)  # values of C, for vectors of unit spread
_FOLDS = 3


def classify(known: np.ndarray, classes: np.ndarray, new: np.ndarray, C: float | str) -> np.ndarray:
    """Labels the `new` vectors by a logistic regression on the `known` ones.

    With `C="auto"` the penalty is cross-validated, and the vectors' scale makes no difference.
    """
    from sklearn.linear_model import LogisticRegression  # Most fits never pay for these imports.
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    sizes = np.unique(classes, return_counts=True)[1]
    if len(sizes) < 2:
        raise DvcosError("The training rows have fewer than two classes. Label more of them.")
    # Centring moves only the intercept, which has no penalty, and the fit converges sooner.
    mean = known.mean(axis=0, dtype=np.float64)
    known, new = known - mean, new - mean
    model = LogisticRegression(C=_PENALTIES[2] if C == "auto" else C, max_iter=5000)
    if C == "auto":
        spread = np.sqrt(np.mean(np.sum(known**2, axis=1))) or 1
        known, new = known / spread, new / spread
        if sizes.min() >= _FOLDS:
            folds = StratifiedKFold(_FOLDS)
            model = GridSearchCV(model, {"C": _PENALTIES}, scoring="neg_log_loss", cv=folds)
    return model.fit(known, classes).predict(new)


def summarise(vectors: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Returns the mean cosines within and across classes, and the mean length.

    The means are over all pairs of non-zero rows, and follow from each class's sum of unit vectors.
    """
    lengths = np.linalg.norm(vectors, axis=1).astype(np.float64)
    kept = lengths > 0
    units, classes = vectors[kept] / lengths[kept, None], classes[kept]
    names, sizes = np.unique(classes, return_counts=True)
    if len(names) < 2 or sizes.max() < 2:
        raise DvcosError("Statistics need two classes, and one with two texts. Label more texts.")
    sums = np.array([units[classes == name].sum(axis=0) for name in names])
    within = np.sum(sums**2)
    pairs = np.sum(sizes**2)
    return {
        "same": float((within - len(units)) / (pairs - len(units))),
        "different": float((np.sum(sums.sum(axis=0) ** 2) - within) / (len(units) ** 2 - pairs)),
        "norm": float(lengths[kept].mean()),
    }


# FROM docvec.vectors.epochs: What a callback is given after each epoch of training.


@dataclass(frozen=True, eq=False)
class Epoch:
    """The state of the vectors.

    Attributes:
      number: from 1.
      loss: as in `loss_curve_`.
      vectors: a row for each text given to `fit`, as the solver holds it. `transform` finds a
        text's vector anew, against the finished n-grams, and so gives a slightly different one.
    """

    number: int
    loss: float
    vectors: np.ndarray

    def accuracy(self, labels: Iterable[Any], test: Any, C: float | str = 1.0) -> float:
        """Scores a logistic regression on the vectors as they are, as the paper does.

        Args:
          labels: one for each text from the first, or `None` for a text that has none.
          test: the rows to score, as numbers, a slice or a mask. The other labelled rows train.
          C: the inverse of the L2 penalty. `"auto"` cross-validates it on the training rows.
        """
        POSITIVE.or_else("auto").check("C", C)
        labelled, classes = self._classes(labels)
        held = np.zeros(len(classes), bool)
        try:
            held[test if isinstance(test, slice) else np.asarray(test)] = True
        except IndexError as error:
            raise DvcosError(f"`test` must pick from the {len(held):,} labels: {error}.") from error
        if not held.any() or not labelled[held].all():
            raise DvcosError("`test` must pick some rows, and only rows that have a label.")
        train = np.flatnonzero(labelled & ~held)
        scored = np.flatnonzero(held)
        predicted = classify(self.vectors[train], classes[train], self.vectors[scored], C)
        return float(np.mean(predicted == classes[scored]))

    def statistics(self, labels: Iterable[Any]) -> dict[str, float]:
        """Measures the labelled rows as the paper's Table 3 does. `labels` is as for `accuracy`.

        `same` and `different` are the mean cosines within and across classes; `norm` is the mean
        length.
        """
        labelled, classes = self._classes(labels)
        return summarise(self.vectors[np.flatnonzero(labelled)], classes[labelled])

    def _classes(self, labels: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Returns which rows have a label, and a number for each row's class."""
        rows = as_rows(labels, "`labels`", "labels")
        if len(rows) > len(self.vectors):
            raise DvcosError(
                f"There are {len(rows):,} labels and only {len(self.vectors):,} texts. Give `fit` "
                f"the test texts too, as the paper does."
            )
        if any(isinstance(row, list | tuple | set | np.ndarray) for row in rows):
            raise DvcosError("These scores take one label a text, not tags. Use `DocClassifier`.")
        number: dict[Any, int] = {}
        classes = [-1 if is_missing(row) else number.setdefault(row, len(number)) for row in rows]
        return np.array(classes, int) >= 0, np.array(classes, int)


Callback = Callable[[Epoch], object]
# Takes an epoch's number and loss, and a function that copies out the solver's vectors.
Watcher = Callable[[int, float, Callable[[], np.ndarray]], None]


def watcher(callback: Callback | None, places: np.ndarray) -> Watcher:
    """Wraps the user's callback in a function for the solver to call after each epoch.

    The solver keeps one row for each distinct text, in sorted order. `places[i]` is the row of
    text `i`, so the callback gets the vectors in the order in which the texts were given.
    """
    if not (callback is None or callable(callback)):
        raise DvcosError(
            f"`callback` must be a function that takes an epoch, not {callback!r:.40}."
        )

    def watch(number: int, loss: float, vectors: Callable[[], np.ndarray]) -> None:
        if callback is not None:
            callback(Epoch(number, loss, vectors()[places]))

    return watch


# FROM docvec.vectors.training:


def objective_of(settings: VectorSettings) -> Terms:
    """Returns the objective that the settings name. A user's own function is checked first."""
    if callable(settings.objective):
        from dvcos_jax.docvec.similarity import Similarity  # This imports JAX.

        similarity = Similarity.of(settings.objective, int(settings.dimensions))
        return Terms(spherical=False, similarity=similarity)
    return Terms.named(settings.objective, alpha=settings.alpha, l2=settings.l2)


def train_vectors(
    training: TrainingSet,
    settings: VectorSettings,
    seed: int,
    callback: Callback | None,
    checkpointing: Checkpointing,
) -> tuple[Embedding, np.ndarray]:
    """Trains or resumes, and returns the embedding with a vector for each training text.

    Those vectors are found anew against the finished n-grams, just as a new text's will be.
    """
    refuse_forked_jax()
    watch = watcher(callback, training.places)
    counts = training.counts
    # sgd runs on one device, whatever other processes there are.
    backend = choose_backend(
        settings.backend, own_score=callable(settings.objective), alone=settings.solver == "sgd"
    )
    given = _given_to_the_solver(settings, seed)
    defaults = solver_named(settings.solver).defaults(counts, given, backend)
    automatic = defaults.keys() - given.keys()
    keeper = Keeper(checkpointing, training, SolverSettings(**defaults | given), automatic)

    return_freed_memory()
    require_room(counts, keeper.settings, backend)
    texts, ngrams = counts.shape
    how = _describe(keeper.settings, backend)
    say(f"Vectors: {texts:,} distinct texts, {ngrams:,} n-grams, {how}", settings.verbose)
    with keeper.claimed():
        trained, losses = _run_epochs(counts, keeper, backend, settings.verbose, watch)

    embedding = Embedding(
        columns=training.columns,
        weights=training.weights,
        ngrams=trained.ngrams,
        start=trained.start,
        noise=noise_to_stored(trained.noise),
        settings=keeper.settings.to_stored(),
        losses=losses,
        similarity=keeper.settings.objective.similarity,
    )
    return embedding, embedding.embed_weighted(counts, settings.backend)[training.places]


def _given_to_the_solver(settings: VectorSettings, seed: int) -> dict[str, Any]:
    """Returns the fields of `SolverSettings`, less those that the solver is to choose."""
    sampled_noise = settings.noise == "sampled"
    if settings.noise == "auto":
        sampled_noise = settings.objective != "cosine"
    given = {"objective": objective_of(settings), "sampled_noise": sampled_noise, "seed": seed}
    # Every other field is the user's setting of the same name, as a plain Python value.
    for field in fields(SolverSettings):
        if field.name in declared(settings) and field.name not in given:
            value = getattr(settings, field.name)
            plain_type: Any = field.type if field.type in (bool, int, float) else lambda same: same
            if value != "auto":
                given[field.name] = plain_type(value)
    return given


def _describe(settings: SolverSettings, backend: Backend) -> str:
    if settings.solver == "sgd":
        how = "pair by pair on the cpu"
        if settings.batch_size != NO_BATCHES:
            how = f"in batches of {settings.batch_size:,} on {backend.device.device_kind}"
        return f"sgd at rate {settings.learning_rate:.3g}, {how}"
    if backend.name == "xla":
        from dvcos_jax.runtime import devices

        return f"xla back end on {devices.describe(backend.devices)}"
    return f"{backend.name} back end"


def _run_epochs(
    counts: sparse.csr_array, keeper: Keeper, backend: Backend, verbose: bool, watch: Watcher
) -> tuple[Trained, list[float]]:
    """Runs the epochs that are left, and returns the loss of every epoch too."""
    settings = keeper.settings
    resumed = keeper.restore()
    losses = []
    if resumed:
        losses = resumed.losses[-resumed.epochs :]
        say(f"Resuming after epoch {len(losses)} of {settings.epochs}", verbose)
    has_ngrams = np.diff(counts.indptr)[:, None] > 0
    with epoch_bar(len(losses), settings.epochs, verbose) as advance:

        def on_epoch(reached: Reached, vectors: Callable[[], np.ndarray]) -> None:
            losses.append(reached.losses[-1])
            keeper.save_if_due(reached)
            advance(losses[-1])
            watch(reached.epochs, losses[-1], lambda: has_ngrams * vectors())

        trained, _ = solver_named(settings.solver).train(
            counts, settings, backend, on_epoch, resumed
        )
    return trained, losses

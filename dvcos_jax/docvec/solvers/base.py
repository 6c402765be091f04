"""What a solver takes and gives, whichever way it minimises the loss."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DivergedError, DvcosWarning
from dvcos_jax.docvec.backends.base import Backend
from dvcos_jax.docvec.noise import NoiseArrays
from dvcos_jax.docvec.objective_spec import ObjectiveSpec, Similarity
from dvcos_jax.runtime.checkpoints import Snapshot
from dvcos_jax.settings.estimators import SolverOptions
from dvcos_jax.settings.fields import identifying

NO_BATCHES = 0  # the `batch_size` of `alternating`, and of `sgd` in the CPU's kernel
# These names must not change. Any other setting is stored only where it is not at its default.
_ALWAYS_STORED = (
    *("solver", "objective", "dimensions", "negatives", "sampled_noise", "epochs"),
    *("learning_rate", "seed", "annealing", "batch_size"),
)


class Solver(Protocol):
    """A module of this package, named as the `solver` setting names it, with these functions.

    `counts` is `[documents, n-grams]`, already weighted.
    """

    def train(
        self,
        counts: sparse.csr_array,
        settings: "SolverSettings",
        backend: Backend,
        on_epoch: Callable[["EpochEnd"], None],
        resumed: Snapshot | None = None,
    ) -> tuple["Trained", np.ndarray]:
        """Returns the trained n-grams and the documents' vectors.

        A run that is `resumed` gets the number, the state and the losses of its last `EpochEnd`.
        """

    def choose_defaults(
        self, counts: sparse.csr_array, chosen: Mapping[str, Any], backend: Backend
    ) -> dict[str, Any]:
        """Returns values for the settings that may be "auto". `chosen` has the others."""

    def estimate_memory(
        self, counts: sparse.csr_array, settings: "SolverSettings", backend: Backend
    ) -> tuple[float, float]:
        """Returns the bytes that a run takes beside its counts: in NumPy, and on each JAX device.

        docs/scale.md explains the sums.
        """

    def describe(self, settings: "SolverSettings", backend: Backend) -> str:
        """Says in a few words how the run will go."""


def import_solver(name: str) -> Solver:
    """Imports a solver only when it is to run, since it may import JAX."""
    return cast(Solver, import_module(f"dvcos_jax.docvec.solvers.{name}"))


@dataclass
class SolverSettings(SolverOptions):
    """The settings of one run, with nothing left at "auto".

    A field takes the user's setting of the same name. Declare a new one in `SolverOptions`.
    """

    solver: str
    objective: ObjectiveSpec
    dimensions: int
    negatives: float
    sampled_noise: bool
    epochs: int
    learning_rate: float
    seed: int
    annealing: bool = True
    batch_size: int = NO_BATCHES

    def to_stored(self) -> dict[str, Any]:
        """Returns the settings as JSON."""
        objective = {name: vars(self.objective)[name] for name in ("spherical", "scale", "l2")}
        return identifying(vars(self), self, _ALWAYS_STORED) | {"objective": objective}

    @classmethod
    def from_stored(
        cls, stored: Mapping[str, Any], similarity: Similarity | None
    ) -> "SolverSettings":
        """Reads what `to_stored` gave. A user's `similarity` is code, so it is not stored."""
        objective = ObjectiveSpec(**stored["objective"], similarity=similarity)
        return cls(**{**stored, "objective": objective})

    def changed_options(self) -> dict[str, Any]:
        """Returns the `SolverOptions` that are not at their defaults."""
        stored = self.to_stored()
        return {name: value for name, value in stored.items() if name not in _ALWAYS_STORED}


class EpochEnd(NamedTuple):
    """What a solver reports after each epoch. The two functions copy only when they are called."""

    number: int  # from 1
    losses: list[float]  # so far, for each unit of count; the last is this epoch's
    state: Callable[[], Iterable[np.ndarray]]  # the rows of the tables and velocities, in pieces
    vectors: Callable[[], np.ndarray]  # the documents'


class Trained(NamedTuple):
    """All that embedding a new text needs."""

    ngrams: np.ndarray  # `[n-grams, D]`, the bits of bfloat16 numbers
    noise: NoiseArrays  # over `ngrams`; a stored sample keeps new texts' vectors repeatable
    start: np.ndarray  # `[D]`, from `typical_vector`


def typical_vector(vectors: np.ndarray) -> np.ndarray:
    """Returns the vectors' mean direction, at their mean length. New texts start from it."""
    mean = vectors.mean(axis=0)
    return mean / np.linalg.norm(mean) * np.linalg.norm(vectors, axis=1).mean()


def diverged_error(cause: str, settings: SolverSettings) -> DivergedError:
    return DivergedError(
        f"Training diverged: {cause}. Lower `learning_rate`, which is {settings.learning_rate:g}."
    )


def warn_of_no_fit(loss: float, settings: SolverSettings, remedy: str) -> None:
    """Compares the last loss with that of all-zero vectors, and warns unless it is lower."""
    at_zero = (1 + settings.negatives) * math.log(2)
    if loss > 10 * at_zero:
        message = f"The vectors exploded: the loss is {loss:.3g}. Lower `learning_rate`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    elif loss > 0.99 * at_zero:
        remedy += ", or lower `l2`" if settings.objective.l2 else ""
        message = f"The vectors fit the texts no better than zeros would. {remedy}."
        warnings.warn(message, DvcosWarning, stacklevel=2)

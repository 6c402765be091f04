"""What a solver takes and gives, whichever way it minimises the loss."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DivergedError, DvcosWarning
from dvcos_jax.docvec.backends import Backend
from dvcos_jax.docvec.core.noise import Noise
from dvcos_jax.docvec.objectives import Objective

NOISE_EXPONENT = 0.75


class Reached(NamedTuple):
    """Where a run stands after an epoch. It is enough to go on from."""

    losses: list[float]  # for each unit of count; the last is this epoch's
    epochs: int
    state: Callable[[], Iterable[np.ndarray]]  # the rows of the tables and velocities, in pieces


# It also takes a function that copies out the documents' vectors.
OnEpoch = Callable[[Reached, Callable[[], np.ndarray]], None]


@dataclass(frozen=True)
class SolverSettings:
    solver: str
    objective: Objective
    dimensions: int
    negatives: float
    sampled_noise: bool
    epochs: int
    learning_rate: float
    seed: int
    annealing: bool = True
    batch_size: int = 0  # of `sgd`


class Trained(NamedTuple):
    """All that embedding a new text needs."""

    ngrams: np.ndarray  # `[n-grams, D]`, the bits of bfloat16 numbers
    noise: Noise  # over `ngrams`; a stored sample keeps new texts' vectors repeatable
    start: np.ndarray  # `[D]`: the mean direction of the documents, at their mean length


class Solver(Protocol):
    """A module with these three functions. `counts` is `[documents, n-grams]`, already weighted."""

    def defaults(self, counts: sparse.csr_array, given: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the settings that a user may leave at "auto". `given` has the others."""

    def train(
        self,
        counts: sparse.csr_array,
        settings: SolverSettings,
        backend: Backend,
        on_epoch: OnEpoch,
        resumed: Reached | None = None,
    ) -> tuple[Trained, np.ndarray]:
        """Returns the documents' vectors too."""

    def embed(
        self, counts: sparse.csr_array, trained: Trained, settings: SolverSettings, backend: Backend
    ) -> np.ndarray:
        """Each row's vector, which depends on no other row. An empty row gets zeros."""


def typical(vectors: np.ndarray) -> np.ndarray:
    """See `Trained.start`."""
    mean = vectors.mean(axis=0)
    return mean / np.linalg.norm(mean) * np.linalg.norm(vectors, axis=1).mean()


def diverged(cause: str, settings: SolverSettings) -> DivergedError:
    return DivergedError(
        f"Training diverged: {cause}. Lower `learning_rate`, which is {settings.learning_rate:g}."
    )


def warn_of_no_fit(loss: float, settings: SolverSettings, remedy: str) -> None:
    at_zero = (1 + settings.negatives) * math.log(2)
    if loss > 10 * at_zero:
        message = f"The vectors exploded: the loss is {loss:.3g}. Lower `learning_rate`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    elif loss > 0.99 * at_zero:
        remedy += ", or lower `l2`" if settings.objective.l2 else ""
        message = f"The vectors fit the texts no better than zeros would. {remedy}."
        warnings.warn(message, DvcosWarning, stacklevel=2)

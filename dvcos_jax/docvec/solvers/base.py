"""What a solver takes and gives, whichever way it minimises the loss."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DivergedError, DvcosWarning
from dvcos_jax.docvec.backends import Backend
from dvcos_jax.docvec.noise import HostNoise
from dvcos_jax.docvec.objective_spec import Terms
from dvcos_jax.settings.estimators import SolverOptions
from dvcos_jax.settings.fields import identifying

if TYPE_CHECKING:
    from dvcos_jax.docvec.similarity import Similarity

NO_BATCHES = 0  # the `batch_size` of the fast solver, and of `sgd` in the CPU's kernel
_IN_FORMAT_1 = {
    *("solver", "objective", "dimensions", "negatives", "sampled_noise", "epochs"),
    *("learning_rate", "seed", "annealing", "batch_size"),
}


class Reached(NamedTuple):
    """Where a run stands after an epoch. It is enough to go on from."""

    losses: list[float]  # for each unit of count; the last is this epoch's
    epochs: int
    state: Callable[[], Iterable[np.ndarray]]  # the rows of the tables and velocities, in pieces


# A solver calls this after each epoch.
# It also takes a function that copies out the documents' vectors.
OnEpoch = Callable[[Reached, Callable[[], np.ndarray]], None]


@dataclass
class SolverSettings(SolverOptions):
    """The settings of one run, with nothing left at "auto".

    A field takes the user's setting of the same name. Declare a new one in `SolverOptions`.
    """

    solver: str
    objective: Terms
    dimensions: int
    negatives: float
    sampled_noise: bool
    epochs: int
    learning_rate: float
    seed: int
    annealing: bool = True
    batch_size: int = NO_BATCHES

    def to_stored(self) -> dict[str, Any]:
        """Returns the settings as JSON. The names belong to format 1, and must not change."""
        objective = self.objective
        return {
            "solver": self.solver,
            "objective": {
                "spherical": objective.spherical,
                "scale": objective.scale,
                "l2": objective.l2,
            },
            "dimensions": self.dimensions,
            "negatives": self.negatives,
            "sampled_noise": self.sampled_noise,
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "seed": self.seed,
            "annealing": self.annealing,
            "batch_size": self.batch_size,
            **self.later_settings(),
        }

    @classmethod
    def from_stored(
        cls, stored: Mapping[str, Any], similarity: "Similarity | None"
    ) -> "SolverSettings":
        """Reads what `to_stored` gave. A user's `similarity` is code, so it is not stored."""
        later = {name: value for name, value in stored.items() if name not in _IN_FORMAT_1}
        objective = stored["objective"]
        return cls(
            solver=stored["solver"],
            objective=Terms(
                objective["spherical"], objective["scale"], objective["l2"], similarity
            ),
            dimensions=stored["dimensions"],
            negatives=stored["negatives"],
            sampled_noise=stored["sampled_noise"],
            epochs=stored["epochs"],
            learning_rate=stored["learning_rate"],
            seed=stored["seed"],
            annealing=stored.get("annealing", True),
            batch_size=stored.get("batch_size", 0),
            **later,
        )

    def later_settings(self) -> dict[str, Any]:
        """Returns the settings that came after format 1, where they differ from their defaults.

        They go by their public names, which never change.
        """
        values = identifying(vars(self), self, _IN_FORMAT_1)
        return {name: value for name, value in values.items() if name not in _IN_FORMAT_1}


class Trained(NamedTuple):
    """All that embedding a new text needs."""

    ngrams: np.ndarray  # `[n-grams, D]`, the bits of bfloat16 numbers
    noise: HostNoise  # over `ngrams`; a stored sample keeps new texts' vectors repeatable
    start: np.ndarray  # `[D]`: the mean direction of the documents, at their mean length


class Solver(Protocol):
    """A module with these three functions. `counts` is `[documents, n-grams]`, already weighted."""

    def defaults(
        self, counts: sparse.csr_array, given: Mapping[str, Any], backend: Backend
    ) -> dict[str, Any]:
        """Returns values for the settings that may be "auto". `given` has the others."""

    def train(
        self,
        counts: sparse.csr_array,
        settings: SolverSettings,
        backend: Backend,
        on_epoch: OnEpoch,
        resumed: Reached | None = None,
    ) -> tuple[Trained, np.ndarray]:
        """Trains from the start or from where a run had `resumed`.

        Returns the trained n-grams, and the documents' vectors too.
        """

    def embed(
        self, counts: sparse.csr_array, trained: Trained, settings: SolverSettings, backend: Backend
    ) -> np.ndarray:
        """Returns each row's vector, which depends on no other row. An empty row gets zeros."""


def typical(vectors: np.ndarray) -> np.ndarray:
    """Returns the vectors' mean direction, at their mean length. New texts start from it."""
    mean = vectors.mean(axis=0)
    return mean / np.linalg.norm(mean) * np.linalg.norm(vectors, axis=1).mean()


def diverged(cause: str, settings: SolverSettings) -> DivergedError:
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

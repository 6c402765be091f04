"""Trained n-gram vectors, and the way from raw counts to a document's vector.

It is plain data, so that a model can load without JAX.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.backends import runs_on_cpu
from dvcos_jax.docvec.host.noise import noise_from_stored
from dvcos_jax.docvec.kernels import cosine
from dvcos_jax.docvec.kernels.attraction import Nonzeros
from dvcos_jax.text.columns import ColumnTaker, take_columns

if TYPE_CHECKING:
    from dvcos_jax.docvec.similarity import Similarity

OneTextEmbedder = Callable[[np.ndarray, np.ndarray], np.ndarray]
_NOISE_ARRAYS = {"mean": "noise_mean", "covariance": "noise_covariance", "rows": "noise_rows"}


@dataclass(frozen=True, eq=False)
class Embedding:
    """The n-gram vectors, with all else that it takes to embed a new text.

    Attributes:
      columns: the vocabulary's column for each row of `ngrams`.
      weights: a factor on the counts of each of those n-grams.
      ngrams: `[n-grams, D]`, the bits of bfloat16 numbers.
      start: `[D]`, where a new text's vector starts from.
      noise: the noise term's arrays: `mean` and `covariance`, or sampled `rows`.
      settings: what `SolverSettings.to_stored` gives.
      losses: the loss at each epoch.
      similarity: the user's own score, if there is one.
    """

    columns: np.ndarray
    weights: np.ndarray
    ngrams: np.ndarray
    start: np.ndarray
    noise: dict[str, np.ndarray]
    settings: dict[str, Any]
    losses: list[float]
    similarity: "Similarity | None"

    def embed(self, counts: sparse.csr_array, backend: str) -> np.ndarray:
        """Returns the vectors `[texts, D]` for raw counts over the whole vocabulary."""
        weighted = weigh(take_columns(counts, self.columns), self.weights, self.settings["solver"])
        return self.embed_weighted(weighted, backend)

    def one_text_embedder(self, against: cosine.Against) -> OneTextEmbedder:
        """Returns a function that does `embed` for one row, given as its columns and counts."""
        take = ColumnTaker(self.columns)
        solver, negatives = self.settings["solver"], self.settings["negatives"]

        def embed(columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
            places, values = take(columns, counts)
            _weigh_entries(values, self.weights.take(places), solver)
            vectors = np.zeros((1, len(self.start)), np.float32)
            nonzeros = Nonzeros(np.array([0, len(places)], np.int64), places, values)
            cosine.embed_into(vectors, nonzeros, against, self.start, negatives)
            return vectors[0]

        return embed

    def embed_weighted(self, weighted: sparse.csr_array, backend: str) -> np.ndarray:
        """Returns the vectors for counts that `weigh` has prepared."""
        if against := self.for_kernel(backend):
            return cosine.embed(weighted, against, self.start, self.settings["negatives"])
        return self.embed_in_jax(weighted, backend)

    def for_kernel(self, backend: str) -> cosine.Against | None:
        """Returns what the CPU's cosine kernel reads, or `None` if new texts need JAX."""
        objective = self.settings["objective"]
        if not objective["spherical"] or self.settings["sampled_noise"] or not runs_on_cpu(backend):
            return None
        moments = self.noise["mean"], self.noise["covariance"]
        return cosine.Against(self.ngrams, *moments, float(objective["scale"]))

    def embed_in_jax(self, weighted: sparse.csr_array, backend: str) -> np.ndarray:
        """Runs the solver's own steps, which any objective and any device can take."""
        from dvcos_jax.docvec.solvers import running
        from dvcos_jax.docvec.solvers.protocol import SolverSettings, Trained

        trained = Trained(self.ngrams, noise_from_stored(self.noise), self.start)
        settings = SolverSettings.from_stored(self.settings, self.similarity)
        return running.embed(weighted, trained, settings, backend, self._placed)

    @cached_property
    def _placed(self) -> dict[Any, Any]:
        """The copies of `ngrams` that devices hold."""
        return {}

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the fields and arrays to save. Their names must not change."""
        fields = {"settings": self.settings, "losses": self.losses}
        if self.similarity:
            fields["similarity"] = self.similarity.to_stored()
        arrays = {
            "columns": self.columns,
            "weights": self.weights,
            "ngrams": self.ngrams,
            "start": self.start,
            **{_NOISE_ARRAYS[name]: array for name, array in self.noise.items()},
        }
        return fields, arrays

    @classmethod
    def from_stored(
        cls,
        fields: Mapping[str, Any],
        arrays: Mapping[str, Any],
        function: Callable[..., Any] | None,
    ) -> "Embedding":
        """Reads what `to_stored` gave. `function` is the user's own score, given again."""
        storage.require(_fits(fields["settings"], fields["losses"], arrays), "vectors")
        return cls(
            columns=arrays["columns"],
            weights=arrays["weights"],
            ngrams=arrays["ngrams"],
            start=arrays["start"],
            noise={name: arrays[saved] for name, saved in _NOISE_ARRAYS.items() if saved in arrays},
            settings=fields["settings"],
            losses=fields["losses"],
            similarity=_similarity(fields, function),
        )


def weigh(counts: sparse.csr_array, weights: np.ndarray, solver: str) -> sparse.csr_array:
    """Weights the counts in place. A square root keeps a repeated n-gram from ruling its text."""
    _weigh_entries(counts.data, weights[counts.indices], solver)
    return counts


def _weigh_entries(counts: np.ndarray, weights: np.ndarray, solver: str) -> None:
    if solver != "sgd":  # which follows the paper
        np.sqrt(counts, out=counts)
    counts *= weights


def _fits(settings: Mapping[str, Any], losses: Any, arrays: Mapping[str, Any]) -> bool:
    """Whether saved settings are whole, and agree with the arrays."""
    objective = settings["objective"]
    numbers = [
        *(objective[name] for name in ("spherical", "scale", "l2")),
        *(settings[name] for name in ("negatives", "epochs", "learning_rate", "seed")),
        *(settings.get(name, 0) for name in ("annealing", "batch_size")),
        *losses,
    ]
    return (
        all(isinstance(number, int | float) for number in numbers)
        and settings["solver"] in ("alternating", "sgd")
        and settings["dimensions"] == arrays["ngrams"].shape[1]
        and settings["sampled_noise"] is ("noise_rows" in arrays)
    )


def _similarity(
    fields: Mapping[str, Any], function: Callable[..., Any] | None
) -> "Similarity | None":
    """Checks that the user gave the function of training again, if and only if there was one."""
    stored = fields.get("similarity")
    if stored and function is None:
        raise DvcosError(
            f"This model was trained with the objective {stored['name']}, and holds no code. "
            f"Open it in Python, with load(folder, objective=...)."
        )
    if function is None:
        return None
    if not stored:
        raise DvcosError("This model was trained with a built-in objective. Load it without yours.")
    from dvcos_jax.docvec.similarity import Similarity

    similarity = Similarity.of(function, fields["settings"]["dimensions"])
    similarity.check_against(stored)
    return similarity

"""Trained n-gram vectors, and the way from raw counts to a document's vector.

It is plain data, so that a model can load without JAX.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.kernels import cosine
from dvcos_jax.text.columns import take_columns

if TYPE_CHECKING:
    from dvcos_jax.docvec.similarity import Similarity

_ARRAYS, _NOISE = ("columns", "weights", "ngrams", "start"), "noise_"


@dataclass(frozen=True, eq=False)
class Embedding:
    """Row i is the vocabulary's `columns[i]`, with weight `weights[i]`. See `solver.Trained`."""

    columns: np.ndarray
    weights: np.ndarray
    ngrams: np.ndarray
    start: np.ndarray
    noise: dict[str, np.ndarray]
    settings: dict[str, Any]  # the fields of `solver.Settings`
    losses: list[float]
    similarity: "Similarity | None"

    def embed(self, counts: sparse.csr_array, backend: str) -> np.ndarray:
        weighted = weigh(take_columns(counts, self.columns), self.weights, self.settings["solver"])
        return self.embed_weighted(weighted, backend)

    def embed_weighted(self, weighted: sparse.csr_array, backend: str) -> np.ndarray:
        settings, objective = self.settings, self.settings["objective"]
        if objective["spherical"] and not settings["sampled_noise"] and _is_cpu(backend):
            moments = self.noise["mean"], self.noise["covariance"]
            alpha, negatives = objective["scale"], settings["negatives"]
            return cosine.embed(weighted, self.ngrams, self.start, moments, alpha, negatives)
        from dvcos_jax.docvec.vectors import training as solving

        return solving.embed(weighted, self, backend)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {_NOISE + name: array for name, array in self.noise.items()}
        own = {"similarity": self.similarity.to_stored()} if self.similarity else {}
        return {"settings": self.settings, "losses": self.losses, **own}, arrays

    @classmethod
    def from_stored(
        cls,
        fields: Mapping[str, Any],
        arrays: Mapping[str, Any],
        function: Callable[..., Any] | None,
    ) -> "Embedding":
        noise = {k.removeprefix(_NOISE): v for k, v in arrays.items() if k.startswith(_NOISE)}
        storage.require(_fits(fields["settings"], fields["losses"], arrays), "vectors")
        similarity = _similarity(fields, function)
        return cls(
            **{name: arrays[name] for name in _ARRAYS},
            noise=noise,
            settings=fields["settings"],
            losses=fields["losses"],
            similarity=similarity,
        )


def weigh(counts: sparse.csr_array, weights: np.ndarray, solver: str) -> sparse.csr_array:
    """In place. The square root keeps a repeated n-gram from ruling its document."""
    if solver != "sgd":  # which follows the paper
        np.sqrt(counts.data, out=counts.data)
    counts.data *= weights[counts.indices]
    return counts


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


def _is_cpu(backend: str) -> bool:
    """JAX finds an accelerator only through a plug-in. With none, there is no need to ask it."""
    if backend == "auto" and any(map(find_spec, ("jax_plugins", "libtpu"))):
        import jax

        return jax.default_backend() == "cpu"
    return backend != "xla"

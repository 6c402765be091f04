"""The trained sequence network as plain data, so that a model can load without JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.sequence.batches import NgramSequences
from dvcos_jax.common.arrays import under
from dvcos_jax.runtime.resources import thread_map

_PREFIX = "sequence_"


class SequenceModel(NamedTuple):
    """The parameters of a `network.Network`, and the whitening of its inputs."""

    parameters: dict[str, np.ndarray]  # by their saved names; see `network`
    mean: np.ndarray  # of the n-gram vectors
    whitener: np.ndarray

    def scores(self, sequences: NgramSequences, texts: np.ndarray, backend: str) -> np.ndarray:
        """Scores distinct numbered texts, over and above the prior: `[texts, scored classes]`."""
        import jax

        from dvcos_jax.classifier.sequence import network
        from dvcos_jax.docvec.backends import choose_backend

        own = jax.device_put(self, choose_backend(backend, alone=True).device)
        found = np.empty((len(sequences), len(self.parameters["output_bias"])), np.float32)

        def score_group(group: np.ndarray) -> None:
            scores = network.score(own.parameters, sequences.batch(group), own.mean, own.whitener)
            found[group] = np.asarray(scores)[: len(group)]

        thread_map(score_group, sequences.group(texts))
        return found[texts]

    def times(self, matrix: np.ndarray) -> "SequenceModel":
        """Returns a model whose scores are these, times `matrix`."""
        names = ("output_kernel", "output_bias")
        output = {name: np.asarray(self.parameters[name] @ matrix, np.float32) for name in names}
        return self._replace(parameters=self.parameters | output)

    def to_stored(self) -> dict[str, np.ndarray]:
        arrays = {_PREFIX + name: array for name, array in self.parameters.items()}
        return arrays | {"sequence_mean": self.mean, "sequence_whitener": self.whitener}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Any]) -> "SequenceModel | None":
        own = under(_PREFIX, arrays)
        if not own:
            return None
        mean, whitener = own.pop("mean"), own.pop("whitener")
        return cls(own, mean, whitener)

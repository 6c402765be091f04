"""The steps of both solvers, as pure JAX functions of float32 arrays.

`count_ngrams` and `PairSampler` make the inputs. `attraction` and `step` make the alternating
solver's step, with `Moments` or a `Sample` for the noise. `take_steps` is the paper's SGD. None of
them donates its arguments, so all are safe in a loop of your own.
"""

from dvcos_jax.docvec.core.pairs import Ngrams, PairSampler, count_ngrams
from dvcos_jax.docvec.core.steps import (
    Loss,
    Moments,
    PairBatch,
    Sample,
    State,
    Tables,
    Weights,
    attraction,
    step,
    take_steps,
)

__all__ = [
    "Loss",
    "Moments",
    "Ngrams",
    "PairBatch",
    "PairSampler",
    "Sample",
    "State",
    "Tables",
    "Weights",
    "attraction",
    "count_ngrams",
    "step",
    "take_steps",
]

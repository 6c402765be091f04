"""Trains the sequence network, while the n-gram vectors stay fixed."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_dtypes import bfloat16

from dvcos_jax.classifier.sequence import network
from dvcos_jax.classifier.sequence.batches import NgramSequences, TokenBatch
from dvcos_jax.classifier.sequence.model import Reader
from dvcos_jax.classifier.sequence.network import Parameters
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common import model_folder
from dvcos_jax.common.files import as_path
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.docvec.checkpoints import Checkpointing
from dvcos_jax.runtime import process
from dvcos_jax.runtime.devices import without_compiling

# FROM supervised.sequence.resuming: Checkpoints of the sequence network, from which a run that was
# cut off goes on.


class NetworkKeeper:
    """Reads and writes one run's checkpoints. Without a `folder`, it does nothing."""

    def __init__(self, folder: Path | None, minutes: float) -> None:
        self._folder = folder
        self._seconds = 60 * minutes
        self._saved = monotonic()

    def restore(self, fresh: Any, rng: np.random.Generator) -> tuple[int, Any]:
        """Returns the last checkpoint's step and state, and sets `rng` as it was then.

        Without a checkpoint, it returns 0 and `fresh`.
        """
        if self._folder is None or not self._folder.is_dir():
            return 0, fresh
        from dvcos_jax.runtime import checkpoints  # Orbax takes a second to import.

        if (found := checkpoints.latest(self._folder)) is None:
            return 0, fresh
        (rng.bit_generator.state,) = found.history
        return found.step, jax.tree.unflatten(jax.tree.structure(fresh), found.arrays)

    def save_if_due(self, step: int, state: Any, rng: np.random.Generator) -> None:
        if self._folder is None or monotonic() - self._saved < self._seconds:
            return
        from dvcos_jax.runtime import checkpoints

        arrays = jax.device_get(jax.tree.leaves(state))
        snapshot = checkpoints.Snapshot(step, arrays, [rng.bit_generator.state])
        checkpoints.save(self._folder, snapshot, keep=2)
        self._saved = monotonic()


@contextmanager
def keeping(checkpointing: Checkpointing, inputs: Iterable[Any]) -> Iterator[NetworkKeeper]:
    """Gives a run its own place in the model's folder, named by all the arrays that it reads.

    Those include the n-gram vectors, so the network starts anew if they came out differently.
    """
    if checkpointing.folder is None or not process.is_first():
        yield NetworkKeeper(None, checkpointing.minutes)
        return
    checksum = 0
    for array in inputs:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    name = f"{model_folder.SEQUENCE}{checksum:08x}"
    with model_folder.claimed(checkpointing.folder, name):
        folder = as_path(checkpointing.folder) / model_folder.UNFINISHED / name
        yield NetworkKeeper(folder, checkpointing.minutes)


# FROM supervised.sequence.training:

_RATE, _WARM_UP, _WEIGHT_DECAY = 2e-3, 0.04, 0.05
_DROPPED = 0.2  # the share of tokens that a step does not see
_COMMONEST, _DAMPING = 1 << 16, 0.3  # the n-grams that the whitener is fitted to, and its damping
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0), optax.scale_by_adam(), optax.add_decayed_weights(_WEIGHT_DECAY)
)


def train_reader(
    sequences: NgramSequences,
    texts: np.ndarray,
    targets: Targets,
    epochs: int,
    seed: int,
    backend: str,
    checkpointing: Checkpointing,
    verbose: bool,
) -> Reader:
    """Trains the network on the numbered `texts`, whose labels are those rows of `targets`."""
    targets = targets.scored()
    text_weights = targets.text_weights()
    prior = targets.take(texts).prior_scores().astype(np.float32)
    rng = np.random.default_rng(seed)
    steps = []
    for _ in range(epochs):
        groups = list(sequences.group(rng.permutation(texts)))
        steps += [groups[i] for i in rng.permutation(len(groups))]

    mean, whitener = whitening(sequences.embedding.ngrams)
    members, sizes = targets.members, np.array([epochs, seed % 2**63, targets.softmax])
    inputs = *sequences.arrays(), texts, members.indices, members.indptr, text_weights, sizes
    if (members.data != 1).any():  # as for a regressor, whose targets are shares
        inputs += (members.data,)
    with ExitStack() as stack:
        stack.enter_context(jax.default_device(choose_backend(backend, alone=True).device))
        keeper = stack.enter_context(keeping(checkpointing, inputs))
        parameters = network.initial(len(mean), len(prior), seed)
        done, (parameters, state) = keeper.restore((parameters, _OPTIMISER.init(parameters)), rng)
        say(f"Resuming after step {done:,} of {len(steps):,}", verbose and done > 0)
        bar = stack.enter_context(without_compiling(step_bar(done, len(steps), verbose)))
        fixed, rates = (mean, whitener, prior, targets.softmax), _rates(len(steps))
        for number in range(done, len(steps)):
            group, rate = steps[number], rates[number]
            batch = sequences.batch(group)
            kept = rng.random((*batch.weights.shape[:2], 1)) >= _DROPPED
            batch = batch._replace(weights=batch.weights * kept / np.float32(1 - _DROPPED))
            truth = np.zeros((len(batch.lengths), len(prior)), np.float32)
            truth[: len(group)] = targets.members[group].toarray()
            counted = np.zeros(len(batch.lengths), np.float32)
            counted[: len(group)] = text_weights[group]
            jax.block_until_ready(parameters)  # so that only one batch waits in memory
            parameters, state = _step(parameters, state, batch, truth, counted, rate, *fixed)
            keeper.save_if_due(number + 1, (parameters, state), rng)
            bar.update()
    return Reader({name: np.asarray(array) for name, array in parameters.items()}, mean, whitener)


def whitening(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a mean and a matrix that take the commonest n-grams to about unit variance."""
    rows = table[:_COMMONEST].view(bfloat16).astype(np.float64)
    mean = rows.mean(axis=0)
    variances, axes = np.linalg.eigh((rows - mean).T @ (rows - mean) / len(rows))
    spreads = np.sqrt(np.maximum(variances + _DAMPING * variances.mean(), 1e-12))
    return mean.astype(np.float32), (axes / spreads).astype(np.float32)


def _rates(steps: int) -> list[float]:
    """Returns each step's rate: a linear rise, and then half a cosine down to zero."""
    shares = (np.arange(steps) + 0.5) / steps
    return (_RATE * np.minimum(shares / _WARM_UP, (1 + np.cos(np.pi * shares)) / 2)).tolist()


@partial(jax.jit, static_argnames="softmax")
def _step(
    parameters: Parameters,
    state: optax.OptState,
    batch: TokenBatch,
    targets: Array,
    counted: Array,
    rate: float,
    mean: np.ndarray,
    whitener: np.ndarray,
    prior: Array,
    softmax: bool,
) -> tuple[Parameters, optax.OptState]:
    def loss(parameters: Parameters) -> Array:
        logits = network.score(parameters, batch, mean, whitener) + prior[None]
        if softmax:
            losses = optax.softmax_cross_entropy(logits, targets)
        else:
            losses = optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=1)
        return jnp.where(batch.lengths > 0, counted * losses, 0).mean()

    updates, state = _OPTIMISER.update(jax.grad(loss)(parameters), state, parameters)
    return jax.tree.map(lambda old, update: old - rate * update, parameters, updates), state

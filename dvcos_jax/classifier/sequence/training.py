"""Trains the sequence network, while the n-gram vectors stay fixed.

Unlabelled texts teach it through virtual adversarial training (Miyato et al. 2017).
"""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_dtypes import bfloat16

from dvcos_jax.adversarial import as_two_classes, kl_from_fixed, smoothness, unit_normed
from dvcos_jax.classifier.sequence import network
from dvcos_jax.classifier.sequence.batches import NgramSequences, TokenBatch
from dvcos_jax.classifier.sequence.model import SequenceModel
from dvcos_jax.classifier.sequence.network import Parameters
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common.model_folder import SEQUENCE
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.runtime.checkpoints import Checkpointing, open_run
from dvcos_jax.runtime.devices import exclude_compile_time

_RATE, _WARM_UP, _WEIGHT_DECAY = 2e-3, 0.04, 0.05
_DROPPED = 0.2  # the share of tokens that a step does not see
_NOISE, _RADIUS = 0.1, 1.0  # the lengths of the random and the adversarial step, over a whole text
_COMMONEST, _DAMPING = 1 << 16, 0.3  # the n-grams that the whitener is fitted to, and its damping
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0), optax.scale_by_adam(), optax.add_decayed_weights(_WEIGHT_DECAY)
)


def train_sequence_model(
    sequences: NgramSequences,
    texts: np.ndarray,
    targets: Targets,
    epochs: int,
    seed: int,
    backend: str,
    checkpointing: Checkpointing,
    verbose: bool,
    adversarial: float = 0,
    unlabelled: Sequence[int] = (),
) -> SequenceModel:
    """Trains the network on the numbered `texts`, whose labels are those rows of `targets`.

    With a weight for the `adversarial` term, each epoch also has as many of the `unlabelled` texts.
    """
    targets = targets.scored()
    text_weights = targets.text_weights()
    prior = targets.take(texts).prior_scores().astype(np.float32)
    mean, whitener = whitening(sequences.embedding.table)
    rng = np.random.default_rng(seed)
    groups = []  # the texts of each step
    extras = np.resize(np.array(unlabelled, int), (epochs, min(len(unlabelled), len(texts))))
    for extra in extras:
        epoch = list(sequences.group(rng.permutation(np.append(texts, extra))))
        groups += [epoch[i] for i in rng.permutation(len(epoch))]
    fixed, rates = (mean, whitener, prior, targets.softmax, adversarial), _rates(len(groups))

    name = _name_run(sequences, texts, targets, epochs, seed) if checkpointing.folder else SEQUENCE
    identity: dict[str, float] = {"sequence_epochs": int(epochs)}
    identity |= {"adversarial": float(adversarial)} if adversarial else {}
    has_label = np.isin(np.arange(len(sequences)), texts)
    with (
        open_run(checkpointing, name, identity) as checkpointer,
        jax.default_device(choose_backend(backend, alone=True).device),
    ):
        parameters = network.initial(len(mean), len(prior), seed)
        fresh = parameters, _OPTIMISER.init(parameters)
        done, (parameters, state), history = checkpointer.restore(fresh)
        if done:
            (rng.bit_generator.state,) = history
            say(f"Resuming after step {done:,} of {len(groups):,}", verbose)
        with exclude_compile_time(step_bar(done, len(groups), verbose)) as bar:
            for number in range(done, len(groups)):
                group, rate = groups[number], rates[number]
                batch = _drop_tokens(sequences.batch(group), rng)
                rows = np.where(has_label[group], group, texts[0])
                truth = _pad(targets.label_matrix[rows].toarray(), len(batch.lengths))
                counted = _pad(text_weights[rows] * has_label[group], len(batch.lengths))
                jax.block_until_ready(parameters)  # so that only one batch waits in memory
                given = batch, truth, counted, rate, np.array([seed % 2**32, number], np.uint32)
                parameters, state = _step(parameters, state, *given, *fixed)
                checkpointer.save_if_due(number + 1, (parameters, state), [rng.bit_generator.state])
                bar.update()
    return SequenceModel(jax.tree.map(np.asarray, parameters), mean, whitener)


@partial(jax.jit, static_argnames=("softmax", "adversarial"))
def _step(
    parameters: Parameters,
    state: optax.OptState,
    batch: TokenBatch,
    targets: Array,
    counted: Array,
    rate: float,
    counters: Array,
    mean: np.ndarray,
    whitener: np.ndarray,
    prior: Array,
    softmax: bool,
    adversarial: float,
) -> tuple[Parameters, optax.OptState]:
    inputs = network.inputs_of(batch, mean, whitener)

    def apply(parameters: Parameters, inputs: Array) -> Array:
        return network.apply(parameters, inputs, jnp.asarray(batch.lengths)) + prior[None]

    def divergence(*logits: Array) -> Array:
        if softmax:
            return kl_from_fixed(*logits)
        return kl_from_fixed(*map(as_two_classes, logits)).sum(axis=1)

    def loss(parameters: Parameters) -> Array:
        logits = apply(parameters, inputs)
        if softmax:
            losses = optax.softmax_cross_entropy(logits, targets)
        else:
            losses = optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=1)
        losses *= counted
        if adversarial:
            key = jax.random.wrap_key_data(counters, impl="threefry2x32")
            step: Any = {"normalize": unit_normed, "noise": _NOISE, "radius": _RADIUS}
            terms = smoothness(
                apply, parameters, inputs, key, divergence=divergence, outputs=logits, **step
            )
            losses += adversarial * terms
        return jnp.where(batch.lengths > 0, losses, 0).mean()

    updates, state = _OPTIMISER.update(jax.grad(loss)(parameters), state, parameters)
    return jax.tree.map(lambda old, update: old - rate * update, parameters, updates), state


def _name_run(
    sequences: NgramSequences, texts: np.ndarray, targets: Targets, epochs: int, seed: int
) -> str:
    """Names a run by all the arrays that it reads.

    Those include the n-gram vectors, so the network starts anew if they came out differently.
    """
    labels, sizes = targets.label_matrix, np.array([epochs, seed % 2**63, targets.softmax])
    places = (np.asarray(own, np.int64) for own in (labels.indices, labels.indptr))
    arrays = [*sequences.arrays(), texts, *places, targets.text_weights()]
    # A regressor's targets are shares, and not all ones.
    arrays += [sizes, labels.data] if (labels.data != 1).any() else [sizes]
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{SEQUENCE}{checksum:08x}"


def _drop_tokens(batch: TokenBatch, rng: np.random.Generator) -> TokenBatch:
    kept = rng.random((*batch.weights.shape[:2], 1)) >= _DROPPED
    return batch._replace(weights=batch.weights * kept / np.float32(1 - _DROPPED))


def _pad(values: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    return padded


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

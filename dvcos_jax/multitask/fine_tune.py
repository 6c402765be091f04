"""Fine-tunes a classifier's encoder on its labels, as one task of the multitask trainer.

The head is a softmax over the cosines between a text and a vector for each class, which is the
first paper's objective put to labels. Those vectors start at the classes' means, so that the first
steps do not undo the pretraining. The head is then thrown away, and only the encoder is kept.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy import sparse

from dvcos_jax.bert import Bert
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.inference import seconds_to_read
from dvcos_jax.bert.layers import unit_length
from dvcos_jax.bert.model import reserved_ids, with_words, words_of
from dvcos_jax.bert.recipe import Normalize, Recipe
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import model_folder
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.batches import Stream
from dvcos_jax.multitask.loop import MetricsLog, run_steps
from dvcos_jax.multitask.memory import plan_memory
from dvcos_jax.multitask.objective import TaskLoss
from dvcos_jax.multitask.optimizer import Params
from dvcos_jax.multitask.schedule import ExampleSource, plan_steps
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import process
from dvcos_jax.runtime.checkpoints import Checkpointing, open_run
from dvcos_jax.settings.multitask import FORMAT_1_SETTINGS, Settings

_SCALE = 8.0  # on the cosines; a low one goes on parting the classes after each text is right
# The peak rate is MiniLM's, whose six layers are 384 wide, and is lower for a larger encoder.
_RATE_TIMES_SIZE, _HIGHEST_RATE = 2.5e-4 * 6 * 384, 3e-3
_HEAD_RATE = 3e-3
_SHARE_KEPT = 0.7  # of each weight's change (Wortsman et al. 2022)
_BATCH = 32
_LONGEST = 128  # tokens in a window, while tuning
_FEWEST_EPOCHS, _USUAL_EPOCHS = 2, 4
_FEWEST_STEPS = 40
_MOST_TOKENS = 200_000  # Beyond this, a run has fewer than the usual epochs.
_PASSES_IN_A_STEP = 4  # The estimate of time counts a step as this many forward passes.
_WORTH_KEEPING = 0.1  # of the time between checkpoints
_SOURCE = ExampleSource(0)
# Released checkpoints are named by just these settings.
_IN_A_NAME = (*FORMAT_1_SETTINGS, "frozen_layers", "layer_decay", "lora_rank")


class CosineHead(nnx.Module):
    """Gives each class a multiple of the cosine between the text and the class's own vector."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = nnx.Param(jax.device_put(classes.astype(np.float32)))

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        return _SCALE * unit_length(self.classes[...]) @ unit_length(vectors)[0]


class FineTuner:
    """Fine-tunes copies of one encoder, each on some of the texts. They share one compiled step.

    Args:
      encoder: where every copy starts.
      texts: all that any copy will train on.
      labels: `[texts, classes]`, with at least one class for each text.
      weights: how much each text counts.
      seed: of the batches and the dropout.
    """

    def __init__(
        self,
        encoder: TextEncoder,
        texts: Sequence[str],
        labels: sparse.csr_array,
        weights: np.ndarray,
        seed: int,
    ) -> None:
        pooling = (*encoder.recipe.poolings, "mean")[0]
        # The head reads the pooled states, so the steps that followed them no longer fit.
        recipe = Recipe((pooling,), (Normalize(),), prompt=encoder.recipe.prompt)
        self._encoder = replace(encoder, recipe=recipe)
        tokenizer = replace(
            encoder.tokenizer, max_length=min(encoder.tokenizer.max_length, _LONGEST)
        )
        self._sequences = replace(self._encoder, tokenizer=tokenizer).sequences(texts)
        self._texts = texts
        self._labels = labels
        self._targets = _pack_targets(labels, weights)
        size = encoder.bert.config.num_hidden_layers * encoder.bert.config.hidden_size
        self._settings = Settings(
            pooling=pooling,
            pairs="towers",  # It reads no pairs, but this is in its checkpoints' names.
            epochs=_choose_epochs(np.diff(self._sequences.offsets[self._sequences.text_offsets])),
            max_examples=None,
            batch_size=_BATCH,
            learning_rate=min(_RATE_TIMES_SIZE / size, _HIGHEST_RATE),
            head_learning_rate=_HEAD_RATE,
            weight_decay=0.0,
            seed=seed % 2**32,
        )
        classes = tuple(range(labels.shape[1]))
        spec = TaskSpec("labels", "classification", None, classes, None, False, True, {})
        self._step = TrainStep([TaskLoss(spec, loss=shared_loss)], self._settings)

        # The table of words is half of MiniLM, and these texts use little of it.
        reserved = np.arange(reserved_ids(encoder.bert))
        pad_id = self._sequences.pad_id
        self._words = np.unique(np.concatenate([reserved, [pad_id], self._sequences.ids]))
        self._renumbered = replace(
            self._sequences,
            ids=np.searchsorted(self._words, self._sequences.ids).astype(np.int32),
            pad_id=int(np.searchsorted(self._words, pad_id)),
        )
        bert = encoder.bert.astype(process.broadcast(encoder.bert.dtype.name))
        self._start = with_words(bert, np.asarray(words_of(encoder.bert))[self._words])
        longest = int(self._sequences.lengths.max())
        remedy = "Choose a smaller `encoder`, or leave out `fine_tune`."
        plan = plan_memory(bert.config, self._start, 1, longest, self._settings, remedy)
        self._tokens, self._start.remat = plan
        self._shapes = self._stream(np.arange(len(texts))).shapes

    def estimate_seconds(self, rows: np.ndarray) -> float:
        """Estimates the time of `fine_tune`."""
        assert self._settings.epochs
        one_pass = seconds_to_read(
            self._encoder.bert.config, self._sequences.take_texts(rows).lengths
        )
        return _PASSES_IN_A_STEP * self._settings.epochs * one_pass

    def fine_tune(
        self, rows: np.ndarray, checkpointing: Checkpointing, verbose: bool
    ) -> TextEncoder:
        """Returns a copy of the encoder that has trained on these rows, and on no other.

        A long run keeps a checkpoint at its end too, for a fit that is cut off later.
        """
        bert = jax.device_put(self._start, may_alias=False)  # The steps consume it.
        params = Params(bert, (CosineHead(self._class_directions(rows)),))
        streams = {_SOURCE: self._stream(rows)}
        streams[_SOURCE].shapes = self._shapes
        steps = plan_steps({_SOURCE: len(rows)}, self._settings)

        name, log = self._run_name(rows), MetricsLog(self._step.names)
        identity = {"texts, labels or `encoder`": name}
        with open_run(checkpointing._replace(keep=1), name, identity) as checkpointer:
            state = run_steps(self._step, params, streams, steps, checkpointer, log, verbose)
            is_long = log.history[-1]["seconds"] >= _WORTH_KEEPING * 60 * checkpointing.minutes
            if process.broadcast(is_long):
                checkpointer.save(len(steps), state, log.history)

        bert = self._interpolate(state.params.encoder)
        classes = list(map(tuple, self._labels[rows].tolil().rows))
        seen = self._encoder.seen | Seen.of([self._texts[row] for row in rows], labels=classes)
        return replace(self._encoder, bert=bert, seen=seen)

    def _interpolate(self, tuned: Bert) -> Bert:
        """Returns the whole encoder, with a share of the way that each weight has moved."""
        original = self._encoder.bert
        start, moved = (map(np.asarray, jax.tree.leaves(bert)) for bert in (self._start, tuned))
        leaves = [old + _SHARE_KEPT * (new - old) for old, new in zip(start, moved, strict=True)]
        bert = jax.tree.unflatten(jax.tree.structure(original), leaves)
        table = np.array(words_of(original))
        table[self._words] = words_of(bert)
        return jax.device_put(with_words(bert, table))

    def _stream(self, rows: np.ndarray) -> Stream:
        settings = self._settings
        sequences = self._renumbered.take_texts(rows)
        planned = len(plan_steps({_SOURCE: len(rows)}, settings))
        limits = _BATCH, self._tokens, planned, (settings.seed,), jax.device_count()
        return Stream(sequences, self._targets[rows], *limits, self._start.config)

    def _class_directions(self, rows: np.ndarray) -> np.ndarray:
        """Returns the way from the mean of all the texts to each class's, as `[classes, width]`."""
        vectors = self._start_vectors[rows]
        mean = vectors.mean(axis=0)
        # A class that has no text, or every text, would otherwise have no direction.
        sums = self._labels[rows].T @ (vectors - mean) + 1e-3 * mean
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    @cached_property
    def _start_vectors(self) -> np.ndarray:
        return self._encoder.vectors(self._sequences)

    def _run_name(self, rows: np.ndarray) -> str:
        """Names a run by all that its weights depend on, so that no other run resumes it."""
        digest = self._digest.copy()
        digest.update(rows.astype("<i8").tobytes())
        return model_folder.TUNING + digest.hexdigest()[:16]

    @cached_property
    def _digest(self) -> Any:
        settings = self._settings.stored()
        digest = sha256(ascii({name: settings[name] for name in _IN_A_NAME}).encode())
        weights = as_tensors(self._encoder.bert).values()
        for array in (*weights, self._sequences.ids, self._sequences.offsets, self._targets):
            digest.update(np.ascontiguousarray(array).data)
        return digest


def shared_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """Returns one text's weighted cross-entropy, in which its classes share the truth equally.

    `target` is a row of `_pack_targets`.
    """
    is_true = jax.nn.one_hot(target[1:].astype(jnp.int32), len(logits)).sum(axis=0)
    return target[0] * optax.softmax_cross_entropy(logits, is_true / is_true.sum())


def _pack_targets(labels: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """Returns a row for each text: its weight, the numbers of its classes, and -1 to fill."""
    sizes = np.diff(labels.indptr)
    numbers = np.full((len(sizes), sizes.max()), -1)
    numbers[np.arange(sizes.max()) < sizes[:, None]] = labels.indices
    return np.column_stack([weights, numbers]).astype(np.float32)


def _choose_epochs(lengths: np.ndarray) -> int:
    affordable = round(_MOST_TOKENS / lengths.sum())
    enough = math.ceil(_FEWEST_STEPS / math.ceil(len(lengths) / _BATCH))
    return max(min(max(_USUAL_EPOCHS, enough), affordable), _FEWEST_EPOCHS)

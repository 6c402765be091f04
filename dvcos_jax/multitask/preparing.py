"""Prepares what a run needs before its first step: the encoder, the batches and the dev sets."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer, Sequences
from dvcos_jax.bert.text_encoder import TextEncoder
from dvcos_jax.common.devices import describe
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.memory import require_memory
from dvcos_jax.common.progress import say
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask.batching import Stream, WordStream, micro_batch_tokens
from dvcos_jax.multitask.checking import CheckedTask, sample_of
from dvcos_jax.multitask.encoding import tokenize, vectors_of
from dvcos_jax.multitask.heads import make_head, start_at_prior
from dvcos_jax.multitask.opening import open_encoder
from dvcos_jax.multitask.schedules import ExampleSource, Step, plan
from dvcos_jax.multitask.scoring import targets_of
from dvcos_jax.multitask.steps import Params, training_devices
from dvcos_jax.multitask.trainable import parted
from dvcos_jax.multitask.words import WordSequences
from dvcos_jax.settings.multitask import Settings

_DEV_SAMPLE = 2000


class Dev(NamedTuple):
    """A sample of a task's dev set, ready to be scored."""

    examples: Examples
    inputs: Sequences | np.ndarray  # their tokens, or a frozen encoder's vectors


@dataclass(frozen=True)
class Prepared:
    """All of a run that stays the same from step to step."""

    tasks: list[CheckedTask]
    settings: Settings
    tokenizer: BertTokenizer
    base: Bert | None  # the encoder, unless all of it trains
    streams: dict[ExampleSource, Stream]
    steps: list[Step]
    samples: dict[int, Dev]  # of the dev sets, which are scored after each epoch


def prepare(
    tasks: list[CheckedTask], settings: Settings, verbose: bool, given: TextEncoder | None = None
) -> tuple[Prepared, Params]:
    """Opens the encoder, plans the steps and tokenizes the examples.

    Returns the prepared run, and the initial weights of all that it trains.
    """
    bert, tokenizer = open_encoder(settings, given)
    trained, base = (None, bert) if settings.frozen else parted(bert, settings)
    seeds = np.random.default_rng(settings.seed).integers(2**31, size=len(tasks)).tolist()
    heads = tuple(
        make_head(task.spec, bert.config.hidden_size, settings, task.given.head, seed)
        for task, seed in zip(tasks, seeds, strict=True)
    )

    for task, head in zip(tasks, heads, strict=True):
        is_the_reports = "report" in (task.spec.pairs, settings.pairs) and not task.spec.has_tags
        if not (task.spec.custom_head or is_the_reports):
            start_at_prior(head, task.spec, targets_of(task.spec, task.train))

    def inputs(task: CheckedTask, examples: Examples, what: str | None) -> Sequences | np.ndarray:
        """Returns the examples' tokens, or their vectors if the encoder is frozen.

        `what` names the examples in a warning that some were cut. Without it, none is given.
        """
        sequences = tokenize(tokenizer, task.spec, examples.texts)
        if sequences.ids.max() >= bert.config.vocab_size:
            raise DvcosError(
                f"The tokenizer of {settings.encoder} has more words than its model. Use the "
                f"tokenizer that it was trained with."
            )
        if what:
            cut = int(sequences.truncated.sum())
            tokenizer._warn_of_cuts(cut, len(sequences), f"{what} texts of {task.spec.name!r}")
        if not settings.frozen:
            return sequences
        say(f"Embedding {len(sequences):,} texts of {task.spec.name}", verbose)
        return vectors_of(bert, settings.pooling, sequences, task.spec.parts, verbose)

    sources = {ExampleSource(i): task.train for i, task in enumerate(tasks)}
    sources |= {ExampleSource(i, True): task.first for i, task in enumerate(tasks) if task.first}

    def size(source: ExampleSource, texts: list[Any]) -> int:
        """Counts the examples. Each window of a long text is one."""
        spec = tasks[source.task].spec
        return len(tokenize(tokenizer, spec, texts) if spec.windowed else texts)

    steps = plan({source: size(source, rows.texts) for source, rows in sources.items()}, settings)
    planned = Counter(source for step in steps for source, _ in step.draws)
    for number, task in enumerate(tasks):
        if not planned[ExampleSource(number)]:
            raise DvcosError(
                f"Task {task.spec.name!r} gets none of the {len(steps)} steps. Raise `steps`, or "
                f"set `schedule` to interleaved."
            )

    devices = training_devices(settings)
    say(f"Training on {describe(devices)}, in {bert.dtype.name}", verbose)
    on_cpu = jax.default_backend() == "cpu"

    def stream(source: ExampleSource, examples: Examples) -> Stream:
        task = tasks[source.task]
        found = inputs(task, examples, "first" if source.first else "training")
        targets = targets_of(task.spec, examples)
        seed = settings.seed, source.task, int(source.first)
        sizes = settings.batch_size, micro_batch_tokens(settings), planned[source]
        if isinstance(found, WordSequences):
            return WordStream(found, targets, *sizes, seed, len(devices))
        if task.spec.by_word and isinstance(found, np.ndarray):
            is_read = ~np.isnan(found[:, 0, 0])
            found, targets = found[is_read], targets[is_read]
        return Stream(found, targets, *sizes, seed, len(devices))

    streams = {source: stream(source, examples) for source, examples in sources.items()}
    if on_cpu and not settings.frozen:
        _check_memory(bert, trained, streams, len(tasks), settings.remat)

    samples = {}
    for number, task in enumerate(tasks):
        if task.dev:
            sample = sample_of(task.dev, _DEV_SAMPLE)
            samples[number] = Dev(sample, inputs(task, sample, None))

    prepared = Prepared(tasks, settings, tokenizer, base, streams, steps, samples)
    return prepared, Params(trained, heads)


def _check_memory(
    bert: Bert, trained: Any, streams: dict[ExampleSource, Stream], tasks: int, remat: bool
) -> None:
    """Refuses a run that would not fit in the host's memory.

    It counts Adam's two moments, each task's gradient and a working one, and the saved activations.
    """
    config = bert.config
    weights = sum(p.nbytes for p in jax.tree.leaves(trained))
    widths = 10 * config.hidden_size + 3 * config.intermediate_size
    layer = max(
        4 * rows * length * (widths + 3 * config.num_attention_heads * length)
        for stream in streams.values()
        for rows, length in stream.shapes
    )
    activations = layer * (2 if remat else config.num_hidden_layers) / jax.device_count()
    size = ((3 + tasks) * weights + activations) * jax.local_device_count()
    remedy = "Lower `micro_batch_tokens`, set `remat`, or choose a smaller `encoder`."
    require_memory(size, "Training", remedy)

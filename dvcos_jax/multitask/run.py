"""The parts of a run, in the order in which `train` makes them: its definition, model and data."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.bert import Bert, BertConfig, BertTokenizer, Sequences
from dvcos_jax.bert.encoder import TextEncoder, require_known_ids
from dvcos_jax.bert.precision import choose_dtype
from dvcos_jax.common.errors import DvcosError, function_name, prefix_errors
from dvcos_jax.common.model_folder import report_damage
from dvcos_jax.common.progress import say
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.batches import MaskedStream, Stream, WordStream
from dvcos_jax.multitask.checks import CheckedTask
from dvcos_jax.multitask.dev_sets import split_dev_sets
from dvcos_jax.multitask.evaluate import calibrate
from dvcos_jax.multitask.heads import init_bias_to_prior, make_heads, with_weights
from dvcos_jax.multitask.inputs import (
    WordSequences,
    embed_examples,
    encode_targets,
    tokenize,
    tokenize_to_score,
)
from dvcos_jax.multitask.masking import Masker
from dvcos_jax.multitask.memory import plan_memory
from dvcos_jax.multitask.objective import class_weights
from dvcos_jax.multitask.optimizer import Optimizer, Params, default_optimizer, split_trainable
from dvcos_jax.multitask.pretrained import adopt_heads
from dvcos_jax.multitask.schedule import ExampleSource, Step, lengthen_frozen_run, plan_steps
from dvcos_jax.multitask.step import training_devices
from dvcos_jax.multitask.tasks import OPTIONS, SIMCSE, Task, TaskSpec
from dvcos_jax.runtime import process
from dvcos_jax.runtime.devices import describe
from dvcos_jax.runtime.provenance import digest_of
from dvcos_jax.settings.fields import identifying
from dvcos_jax.settings.multitask import FORMAT_1_SETTINGS, Settings

# A checkpoint holds only the weights and the step's number, and all else follows from the trainer's
# rules. So a change to those needs a new edition, and the old rules go to `migrations.multitask`.
_EDITION = 3
_DEV_SAMPLE = 2000
_SIMCSE_DROPOUT = 0.1  # for an encoder that has none


class Run(NamedTuple):
    """What a run trains on, and by which rules."""

    tasks: list[CheckedTask]
    settings: Settings
    seen: Seen  # by any task, or by the encoder before the run
    inherited: Seen  # the second of those
    identity: dict[str, Any]  # what a resumed run must share with it, as JSON
    optimizer: Optimizer
    calibrate: Callable[[TaskSpec, np.ndarray, Examples], TaskSpec]


class Backbone(NamedTuple):
    """What stays as it is in a model that trains."""

    tokenizer: BertTokenizer
    base: Bert | None  # the encoder, unless all of it trains

    def bert(self, params: Params) -> Bert:
        """Returns the whole encoder: the one in `params`, or else the base."""
        bert = params.encoder if isinstance(params.encoder, Bert) else self.base
        assert bert is not None
        return bert


class DevSample(NamedTuple):
    """The part of a task's dev set that is scored after each epoch."""

    examples: Examples
    inputs: Sequences | np.ndarray  # their tokens, or a frozen encoder's vectors


def define_run(
    tasks: list[CheckedTask], settings: Settings, changes: Mapping[str, Any], encoder: TextEncoder
) -> Run:
    """Settles the dev sets, and the settings that the user's `changes` to a preset left open."""
    settings = with_encoder_defaults(settings, changes, encoder)
    for task in tasks:
        with prefix_errors(f"Task {task.spec.name!r}"):
            encoder.require_readable(task.train.texts)
            settings = _suit_task(task, settings, changes, encoder)
    tasks, settings = adopt_heads(tasks, settings, changes, encoder)
    tasks, seen = split_dev_sets(tasks, encoder.seen)
    settings = lengthen_frozen_run([len(task.train.texts) for task in tasks], settings)
    identity = run_identity(tasks, settings)
    identity |= {"encoder's weights": encoder.weights_digest(), "edition": _EDITION}
    optimizer = default_optimizer(settings)
    return Run(tasks, settings, seen, encoder.seen, identity, optimizer, calibrate)


def _suit_task(
    task: CheckedTask, settings: Settings, changes: Mapping[str, Any], encoder: TextEncoder
) -> Settings:
    """Refuses settings under which a task would learn nothing, and gives SimCSE its dropout."""
    spec = task.spec
    if settings.frozen and (spec.by_cosine or spec.is_masked):
        raise DvcosError("it trains the encoder, which is `frozen`. Leave out one of the two.")
    if settings.batch_size == 1 and (spec.by_cosine or task.options.batch_loss == "cosent"):
        raise DvcosError("it compares the examples of a batch. Raise `batch_size`.")
    config = encoder.bert.config.with_dropout(settings.encoder_dropout)
    if spec.kind != SIMCSE or config.hidden_dropout_prob or config.attention_probs_dropout_prob:
        return settings
    if changes.get("encoder_dropout") is not None:
        raise DvcosError("its two views of a text differ only by dropout. Raise `encoder_dropout`.")
    return replace(settings, encoder_dropout=_SIMCSE_DROPOUT)


def with_encoder_defaults(
    settings: Settings, changes: Mapping[str, Any], encoder: TextEncoder
) -> Settings:
    """Puts the encoder's own pooling and length among the settings.

    The user's `changes` win over them. So does a preset that has values of its own, except over the
    pooling that a model of ours was trained with.
    """
    own: dict[str, Any] = {}
    if isinstance(changes.get("encoder"), Bert):
        own["encoder"] = encoder.name
    takes_pooling = encoder.is_ours or settings.pooling == Settings.pooling
    if encoder.recipe.poolings and takes_pooling and "pooling" not in changes:
        own["pooling"] = encoder.head_pooling()
    takes_length = settings.max_length == Settings.max_length
    if encoder.recipe.max_length and takes_length and "max_length" not in changes:
        own["max_length"] = encoder.recipe.max_length
    return replace(settings, **own)


def run_identity(tasks: list[CheckedTask], settings: Settings) -> dict[str, Any]:
    """Describes the settings and the tasks, as JSON.

    A setting from after format 1 counts only where it differs from its default, so that adding a
    setting leaves earlier runs as they were.
    """
    examples = sha256()
    for task in tasks:
        examples.update(ascii((task.train, task.dev, task.first)).encode())
    return {
        **identifying(settings.stored(), type(settings), FORMAT_1_SETTINGS),
        "tasks": [_describe_options(task.options) for task in tasks],
        "examples": examples.hexdigest(),
    }


def _describe_options(task: Task) -> str:
    """Describes a task in one line. Functions can only be compared by name."""
    head = function_name(task.head) if task.head else None
    loss = function_name(task.loss) if task.loss else None
    line = f"{task.name} {task.kind} {float(task.weight)} {task.range} {task.pairs} {head} {loss}"
    later = list(map(stated_options(task).get, ("batch_loss", "class_weight", "metric")))
    return f"{line} {later}" if any(later) else line


def stated_options(task: Task) -> dict[str, Any]:
    """Returns a task's kind, weight and any other options, as JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(label): float(weight) for label, weight in value.items()}
        return function_name(value) if callable(value) else np.asarray(value).tolist()

    names = ("kind", *OPTIONS, "head", "loss")
    return {name: plain(x) for name in names if (x := getattr(task, name)) is not None}


def data_digests(tasks: list[CheckedTask]) -> dict[str, Any]:
    """Hashes each set of examples, before any is held out."""
    return {
        f"{task.spec.name} {split}": digest_of(*examples, task.groups if split == "train" else None)
        for task in tasks
        for split in ("train", "dev", "first")
        if (examples := getattr(task, split))
    }


def init_model(
    tasks: list[CheckedTask], settings: Settings, encoder: TextEncoder
) -> tuple[Params, Backbone]:
    """Copies the encoder and gives each task a head. Returns what trains, and what does not."""
    bert, tokenizer = configure_encoder(encoder, settings)
    trained, base = split_trainable(bert, settings)

    seeds = np.random.default_rng(settings.seed).integers(2**31, size=len(tasks))
    makers = [(task.spec, task.options.head) for task in tasks]
    heads = make_heads(makers, bert.config, settings, seeds)
    for number, task in enumerate(tasks):
        spec = task.spec
        follows_report = "report" in (spec.pairs, settings.pairs) and not spec.has_tags
        if task.start:
            with report_damage(encoder.name):
                heads[number] = with_weights(heads[number], task.start)
        elif (spec.classes or spec.range) and not (spec.custom_head or follows_report):
            targets = encode_targets(spec, task.train)
            is_weighted = task.options.class_weight is not None
            weights = class_weights(task.options, spec, targets) if is_weighted else 1
            init_bias_to_prior(heads[number], spec, targets, weights)
    return Params(trained, tuple(heads)), Backbone(tokenizer, base)


def configure_encoder(encoder: TextEncoder, settings: Settings) -> tuple[Bert, BertTokenizer]:
    """Returns the encoder as the run computes it, and a tokenizer for its `max_length`."""
    longest = encoder.bert.config.longest_sequence
    length = min(settings.max_length or longest, longest)
    tokenizer = encoder.configure(settings.pooling, length, settings.truncate).prompted_tokenizer
    # Hosts with different CPUs must still run one program.
    dtype = process.broadcast(choose_dtype(settings.dtype, encoder.bert.config).name)
    return encoder.bert.astype(dtype, settings.encoder_dropout), tokenizer


def load_data(
    tasks: list[CheckedTask],
    settings: Settings,
    params: Params,
    backbone: Backbone,
    verbose: bool = False,
) -> tuple[dict[ExampleSource, Stream], list[Step], dict[int, DevSample]]:
    """Plans the steps, and tokenizes the examples, or embeds them if the encoder is frozen.

    It sets the encoder's `remat`. Returns the batches of each source of examples, the steps, and
    the dev samples by task.
    """
    bert, tokenizer = backbone.bert(params), backbone.tokenizer
    sources = {ExampleSource(i): task.train for i, task in enumerate(tasks)}
    sources |= {ExampleSource(i, True): task.first for i, task in enumerate(tasks) if task.first}

    sizes = {}
    for source, examples in sources.items():
        spec = tasks[source.task].spec
        by_window = spec.windowed or spec.is_masked  # Each window of a long text is an example.
        sizes[source] = len(
            tokenize(tokenizer, spec, examples.texts) if by_window else examples.texts
        )
    steps = plan_steps(sizes, settings)
    planned = Counter(source for step in steps for source, _ in step.draws)
    for number, task in enumerate(tasks):
        if not planned[ExampleSource(number)]:
            raise DvcosError(
                f"Task {task.spec.name!r} gets none of the {len(steps)} steps. Raise `steps`, or "
                f"set `schedule` to interleaved."
            )

    def encode(spec: TaskSpec, examples: Examples, split: str | None) -> Sequences | np.ndarray:
        """`split` names training examples, in a warning that some were cut."""
        if split:
            sequences = tokenize(tokenizer, spec, examples.texts)
        else:
            sequences = tokenize_to_score(tokenizer, spec, examples.texts, bert.config.vocab_size)
        require_known_ids(settings.encoder, bert, sequences)
        if split:
            cut = int(sequences.truncated.sum())
            tokenizer.warn_of_cuts(cut, len(sequences), f"{split} texts of {spec.name!r}")
        if not settings.frozen:
            return sequences
        say(f"Embedding {len(sequences):,} texts of {spec.name}", verbose)
        return embed_examples(bert, settings.pooling, sequences, spec.parts, verbose)

    devices = training_devices(settings)
    say(f"Training on {describe(devices)}, in {bert.dtype.name}", verbose)
    encoded, longest = {}, 1
    for source, examples in sources.items():
        spec = tasks[source.task].spec
        encoded[source] = inputs = encode(spec, examples, "first" if source.first else "training")
        if isinstance(inputs, Sequences):
            widest = np.maximum.reduceat(inputs.lengths, inputs.text_offsets[:-1])
            longest = max(longest, int(widest.reshape(-1, spec.parts).sum(axis=1).max()))
    tokens = 0
    if not settings.frozen:
        remedy = "Lower `micro_batch_tokens` or `max_length`, or choose a smaller `encoder`."
        needs = params.encoder, len(tasks), longest
        tokens, bert.remat = plan_memory(bert.config, *needs, settings, remedy)
        if bert.remat and not settings.remat:
            say("Recomputing layers in the backward pass, to fit in memory", verbose)

    streams = {}
    for source, inputs in encoded.items():
        task = tasks[source.task]
        streams[source] = _stream_of(task.spec, inputs, sources[source], tokenizer, bert.config)(
            size=settings.batch_size,
            tokens=tokens,
            planned=planned[source],
            seed=(settings.seed, source.task, int(source.first)),
            devices=len(devices),
            config=bert.config,
            whole=task.spec.by_cosine or task.options.batch_loss is not None,
        )

    dev = {}
    for number, task in enumerate(tasks):
        if task.dev:
            sample = sample_examples(task.dev, _DEV_SAMPLE)
            dev[number] = DevSample(sample, encode(task.spec, sample, None))
    return streams, steps, dev


def _stream_of(
    spec: TaskSpec,
    inputs: Sequences | np.ndarray,
    examples: Examples,
    tokenizer: BertTokenizer,
    config: BertConfig,
) -> Callable[..., Stream]:
    """Returns the task's kind of stream, with its inputs and its targets bound."""
    if spec.is_masked and isinstance(inputs, Sequences):
        return partial(MaskedStream, inputs, Masker.of(tokenizer, config.vocab_size))
    targets = encode_targets(spec, examples)
    if isinstance(inputs, WordSequences):
        return partial(WordStream, inputs, targets)
    if spec.by_word and isinstance(inputs, np.ndarray):
        is_read = ~np.isnan(inputs[:, 0, 0])
        inputs, targets = inputs[is_read], targets[is_read]
    return partial(Stream, inputs, targets)


def sample_examples(examples: Examples, size: int) -> Examples:
    """Returns at most `size` of the examples, in their order, and the same for any seed."""
    rows = np.random.default_rng(0).permutation(len(examples.texts))[:size]
    return examples.take(np.sort(rows))

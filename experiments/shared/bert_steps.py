"""Times and checks the multitask step on a BERT of random weights, beside the step in PyTorch.

PyTorch's needs the `parity` extra, which is imported only when that step is made.
"""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from dvcos_jax.bert import Bert, BertConfig, Sequences
from dvcos_jax.bert.config import config_json
from dvcos_jax.bert.precision import fastest_dtype
from dvcos_jax.multitask.batches import Stream
from dvcos_jax.multitask.heads import make_head
from dvcos_jax.multitask.loop import MetricsLog, run_steps
from dvcos_jax.multitask.objective import TaskLoss, task_loss
from dvcos_jax.multitask.optimizer import Params
from dvcos_jax.multitask.schedule import ExampleSource, plan_steps
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime.checkpoints import Checkpointer, Checkpointing
from dvcos_jax.settings.multitask import Settings, settings_from

SHAPES = {"base": BertConfig(), "tiny": BertConfig(100, 16, 1, 2, 32)}
_DEEP = BertConfig(100, 16, 12, 2, 32)
_EXAMPLES = 1024
_TASKS = 2
_LENGTH = 64  # the most tokens in a text
_SPEC = TaskSpec("random", "classification", None, (0, 1), None, False, False, {})
_SETTINGS = settings_from("best", {"surgery": "pcgrad"})

# A step takes its number and returns a scalar on the device. Reading that waits for the step.
Step = Callable[[int], Any]


def compare_steps(config: BertConfig, steps: int) -> dict[str, Any]:
    """Times our step with the sum and with PCGrad, and PyTorch's step if that is installed.

    A step has 32 texts of each of two tasks. All the texts have one length, so padding hinders
    neither library.
    """
    dtype = fastest_dtype(jax.devices()[0])
    sides = {surgery: _our_step(config, dtype, surgery) for surgery in ("sum", "pcgrad")}
    if find_spec("torch") and find_spec("transformers"):
        sides["torch"] = _peer_step(config, dtype)

    def seconds(step: Step) -> float:
        started = time.perf_counter()
        norms = [step(number) for number in range(steps)]
        float(norms[-1])  # This waits for the last step to end.
        return time.perf_counter() - started

    first = {name: seconds(step) for name, step in sides.items()}  # This pass compiles.
    again = {name: seconds(step) for name, step in sides.items()}
    tokens = steps * _TASKS * _SETTINGS.batch_size * _LENGTH
    return {
        "weights": "random",
        "dtype": dtype,
        "devices": jax.device_count(),
        "tokens_a_second": {"torch": None} | {name: tokens / s for name, s in again.items()},
        "compiling_seconds": first["sum"] - again["sum"],
        "gradient_error": _gradient_error(config, "float32"),
        "rounded_gradient_error": _gradient_error(config, dtype),
    }


def host_milliseconds(tasks: int, surgery: str, steps: int) -> float:
    """Measures the processor time that the training loop's own thread takes for a step.

    The encoder is tiny, with as many arrays as BERT-base, and the texts are short, so that steps
    follow each other as they would on a GPU. The batches and the log are counted.
    """
    settings = replace(_SETTINGS, surgery=surgery, steps=steps, epochs=1, schedule="interleaved")
    train_step = TrainStep([TaskLoss(_SPEC)] * tasks, settings)
    streams = {ExampleSource(task): _random_stream(_DEEP, 3, 6) for task in range(tasks)}
    plan = plan_steps(dict.fromkeys(streams, _EXAMPLES), settings)
    nowhere = Checkpointer(None, {}, Checkpointing())

    def seconds(count: int) -> float:
        params = _random_params(_DEEP, "bfloat16", tasks=tasks)
        gc.collect()  # Compiling leaves garbage, which Python would collect once, at any time.
        log, started = MetricsLog(train_step.names), time.thread_time()
        run_steps(train_step, params, streams, plan[-count:], nowhere, log, verbose=False)
        return time.thread_time() - started

    seconds(1)  # This compiles.
    return 1000 * (seconds(steps) - seconds(1)) / (steps - 1)


def stacked_gradients(config: BertConfig) -> np.ndarray:
    """Returns the gradients that the surgery gets from all the devices, as `[tasks, weights]`.

    They are computed in float32 with no dropout, so that layouts of devices can be compared.
    """
    config = replace(config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    train_step = TrainStep([TaskLoss(_SPEC)] * _TASKS, _SETTINGS)
    stream = _random_stream(config, 8)
    params = train_step.place(train_step.init(_random_params(config, "float32", dropout=0))).params
    batches = {task: stream.micro_batches(task) for task in range(_TASKS)}
    with jax.default_matmul_precision("highest"):
        train_step.accumulate(params, batches, 0, _TASKS)
    stack = jax.tree.leaves(train_step.sums.stack.tree())
    return np.hstack([np.asarray(g).reshape(_TASKS, -1) for g in stack])


def _our_step(config: BertConfig, dtype: str, surgery: str) -> Step:
    """Makes our step, with the given surgery."""
    train_step = TrainStep([TaskLoss(_SPEC)] * _TASKS, replace(_SETTINGS, surgery=surgery))
    state = train_step.place(train_step.init(_random_params(config, dtype)))
    stream = _random_stream(config, _LENGTH)

    def step(number: int) -> Any:
        nonlocal state
        batches = {task: stream.micro_batches(number + task) for task in range(_TASKS)}
        state, info = train_step(state, batches, number, 1.0)
        return info.norm

    return step


def _peer_step(config: BertConfig, dtype: str) -> Step:
    """Makes PyTorch's step on the summed loss, for one device."""
    import torch
    import transformers

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    theirs = transformers.BertConfig(**config_json(config))
    bert = transformers.BertModel(theirs, add_pooling_layer=False).to(device)
    ids = torch.randint(config.vocab_size, (_EXAMPLES, _LENGTH), device=device)
    labels = torch.randint(2, (_EXAMPLES,), device=device)

    def batch_of(task: int, number: int) -> tuple[list[Any], Any]:
        rows = torch.randint(_EXAMPLES, (_SETTINGS.batch_size,), device=device)
        return [ids[rows]], labels[rows]

    settings = replace(_SETTINGS, surgery="sum")
    return torch_step(bert, [2] * _TASKS, batch_of, settings, dtype=dtype)


def _gradient_error(config: BertConfig, dtype: str) -> float:
    """Measures the relative error of the first device's gradient in `dtype`.

    The truth is the CPU's in float32, with the same dropout.
    """
    bert, (head, *_) = _random_params(config, "float32")
    sides = (bert.astype(dtype), jax.devices()[0]), (bert, jax.devices("cpu")[0])
    arguments = head, next(_random_stream(config, 8).micro_batches(0)), jax.random.key(0)
    gradient = jax.jit(jax.grad(lambda *a: task_loss(TaskLoss(_SPEC), _SETTINGS, *a)))
    with jax.default_matmul_precision("highest"):
        found, truth = (
            np.asarray(ravel_pytree(gradient(*jax.device_put((own, *arguments), device)))[0])
            for own, device in sides
        )
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


def _random_params(
    config: BertConfig, dtype: str, dropout: float = _SETTINGS.dropout, tasks: int = _TASKS
) -> Params:
    """Makes a BERT and a head for each task, with random weights."""
    settings = replace(_SETTINGS, dropout=dropout)
    heads = (make_head(_SPEC, config, settings, None, i) for i in range(tasks))
    return Params(Bert(config, rngs=nnx.Rngs(0), dtype=dtype), tuple(heads))


def _random_stream(config: BertConfig, shortest: int, longest: int = _LENGTH) -> Stream:
    """Makes batches of random texts, of `shortest` to `longest` tokens, with random labels."""
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(shortest, longest + 1, _EXAMPLES)])
    ids = rng.integers(config.vocab_size, size=offsets[-1])
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(_EXAMPLES, bool), 512, 0)
    labels = rng.integers(2, size=_EXAMPLES, dtype=np.int32)
    return Stream(sequences, labels, _SETTINGS.batch_size, 8192, 0, (0,), jax.device_count())


# Takes a task's number and a step's to the encoder's input tensors and the targets.
BatchOf = Callable[[int, int], tuple[Sequence[Any], Any]]


def torch_step(
    bert: Any,
    outputs: Sequence[int],
    batch_of: BatchOf,
    settings: Settings,
    *,
    dtype: str = "float32",
    by_hand: bool = False,
) -> Callable[[int], Any]:
    """Makes a function that trains on one batch of each task, and returns the gradient's norm.

    The step has our dropout, mean pooling, linear heads, clipping and AdamW. Integer targets are
    classes, and float targets are scores from 0 to 5.

    Args:
      bert: a `transformers.BertModel`, on the device to train on.
      outputs: the number of logits of each task.
      batch_of: gives a task's batch for a step.
      settings: ours. Any `surgery` but "sum" is taken to be PCGrad, and runs through TorchJD.
      dtype: a 16-bit type turns autocasting on.
      by_hand: whether PCGrad uses only TorchJD's aggregator. TorchJD's own `backward` sends each
        loss through every task's batch, which this spares it.
    """
    import torch
    from torch.nn import functional

    bert.train()
    heads = [torch.nn.Linear(bert.config.hidden_size, n, device=bert.device) for n in outputs]
    shared = list(bert.parameters())
    own = [weight for head in heads for weight in head.parameters()]
    optimizer = torch.optim.AdamW(shared + own, settings.learning_rate, eps=1e-6, fused=True)

    def loss_of(task: int, number: int) -> Any:
        inputs, targets = batch_of(task, number)
        with torch.autocast(bert.device.type, getattr(torch, dtype), enabled=dtype != "float32"):
            states = bert(*inputs).last_hidden_state
            mask = inputs[1][..., None] if len(inputs) > 1 else torch.ones_like(states[..., :1])
            vectors = (states * mask).sum(1) / mask.sum(1)
            logits = heads[task](functional.dropout(vectors, settings.dropout))
            if targets.is_floating_point():
                return functional.mse_loss(5 * logits[:, 0].sigmoid(), targets)
            return functional.cross_entropy(logits, targets.long())

    def step(number: int) -> Any:
        optimizer.zero_grad()
        losses = [loss_of(task, number) for task in range(len(heads))]
        if settings.surgery == "sum":
            torch.stack(losses).sum().backward()
        elif by_hand:
            _pcgrad_by_hand(losses, shared, heads)
        else:
            _pcgrad_by_torchjd(losses, shared, own)
        norm = torch.nn.utils.clip_grad_norm_(shared + own, settings.clip)
        optimizer.step()
        return norm

    return step


def _pcgrad_by_torchjd(losses: list[Any], shared: list[Any], own: list[Any]) -> None:
    """Sets each weight's `grad`, through TorchJD's `backward`."""
    import torch
    from torchjd.aggregation import PCGrad
    from torchjd.autojac import backward, jac_to_grad

    torch.stack(losses).sum().backward(inputs=own, retain_graph=True)
    backward(losses, inputs=shared, parallel_chunk_size=1)
    jac_to_grad(shared, PCGrad())


def _pcgrad_by_hand(losses: list[Any], shared: list[Any], heads: list[Any]) -> None:
    """Sets each weight's `grad`, from one `autograd.grad` for each task."""
    import torch
    from torchjd.aggregation import PCGrad
    from torchjd.autojac import jac_to_grad

    for head, loss in zip(heads, losses, strict=True):
        loss.backward(inputs=list(head.parameters()), retain_graph=True)
    by_task = [torch.autograd.grad(loss, shared) for loss in losses]
    for weight, gradients in zip(shared, zip(*by_task, strict=True), strict=True):
        weight.jac = torch.stack(gradients)
    jac_to_grad(shared, PCGrad())

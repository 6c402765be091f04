"""Writes the multitask step in PyTorch, for ours to be timed against.

It needs the `parity` extra, which is imported only when a step is made.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dvcos_jax.settings.multitask import Settings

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
      dtype: "bfloat16" turns autocasting on.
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
        with torch.autocast(bert.device.type, torch.bfloat16, enabled=dtype == "bfloat16"):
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

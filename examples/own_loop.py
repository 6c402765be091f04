"""Trains your own heads over `Bert` with PCGrad, in your own loop.

python examples/own_loop.py [NAME]
"""

import sys
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.surgery import pcgrad, stacked_value_and_grad, task_statistics

NAME = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = BertTokenizer.from_pretrained(NAME)
# Each task has one batch of (tokens, labels).
moods = tokenizer(["cats are lovely", "dogs are awful"]), np.array([1, 0])
matches = tokenizer(["cats nap", "cats nap"], ["cats doze", "dogs bark"]), np.array([1, 0])


class Model(nnx.Module):
    def __init__(self, bert: Bert, rngs: nnx.Rngs) -> None:
        self.bert = bert
        self.heads = nnx.List(nnx.Linear(bert.config.hidden_size, 2, rngs=rngs) for _ in range(2))


def loss(task: int, model: Model, batch: Any, key: jax.Array) -> jax.Array:
    tokens, labels = batch
    logits = model.heads[task](model.bert.embed(*tokens, pooling="mean", key=key))
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@nnx.jit
def step(model: Model, optimizer: nnx.Optimizer, batches: Any, key: jax.Array) -> jax.Array:
    value_and_grad = stacked_value_and_grad([partial(loss, 0), partial(loss, 1)])
    losses, grads = value_and_grad(model, batches, key)  # Both have a first axis of tasks.
    optimizer.update(model, grads)
    return losses


model = Model(Bert.from_pretrained(NAME), nnx.Rngs(0))
surgery = pcgrad(jax.random.key(1), shared={"bert": True, "heads": False})
optimizer = nnx.Optimizer(model, optax.chain(surgery, optax.adamw(3e-4)), wrt=nnx.Param)
for number in range(60):
    losses = step(model, optimizer, [moods, matches], jax.random.key(number))
    print(f"losses {losses[0]:.3f} {losses[1]:.3f}", end=" ")
    print(f"cosine {task_statistics(optimizer).cosines[0, 1]:+.2f}")

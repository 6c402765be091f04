"""Compares every method with the sum, on two tasks whose gradients conflict.

One small network reads MiniLM's frozen vectors, and gives HWU64's 64 intents. The main task has ten
true labels for each intent. The other has the rest of the training texts, of which some are
labelled with the next intent in the alphabet. The tasks share every weight, so the second both
teaches and misleads.

Every method gets the same search, over the learning rate and the second task's weight. It is scored
on the test set at the trial that is best on the validation set.
"""

from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags

from dvcos_jax import surgery
from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.multitask.step import make_surgery
from dvcos_jax.runtime.run_record import digest
from dvcos_jax.settings.multitask import SMALL_ENCODER, SURGERIES
from experiments.shared import options
from experiments.shared.corpora import named_split
from experiments.shared.results import once

METHODS = ["main_alone", *SURGERIES]
_RATES, _WEIGHTS = (1e-3, 3e-3, 1e-2), (0.03, 0.1, 0.3, 1.0, 3.0)
_HIDDEN, _BATCH = 128, 256


class Texts(NamedTuple):
    vectors: Any
    labels: Any


def load(encoder: str, corrupted: float) -> list[Texts]:
    """Returns the main task's texts, the second task's, the validation set and the test set."""
    main, whole, valid, test = (
        named_split("hwu64", name) for name in ("train_10", "train", "valid", "test")
    )
    known = set(main.texts)
    rest = whole.take([row for row, text in enumerate(whole.texts) if text not in known])
    if options.is_quick():
        rest = rest.take(range(0, len(rest.texts), 10))
    classes = np.unique(main.labels)
    model = SentenceEncoder.from_pretrained(encoder, normalize=True, verbose=True)
    parts = [
        Texts(model.encode(rows.texts), np.searchsorted(classes, rows.labels))
        for rows in (main, rest, valid, test)
    ]
    rng, labels = np.random.default_rng(0), parts[1].labels
    is_wrong = rng.random(len(labels)) < corrupted
    labels[:] = (labels + is_wrong) % len(classes)
    return parts


def logits(params: dict[str, jax.Array], vectors: jax.Array) -> jax.Array:
    hidden = jax.nn.relu(vectors.shape[1] ** 0.5 * vectors @ params["first"])
    return hidden @ params["second"] + params["bias"]


def loss(params: dict[str, jax.Array], batch: tuple[Texts, Any]) -> jax.Array:
    (vectors, labels), weight = batch
    losses = optax.softmax_cross_entropy_with_integer_labels(logits(params, vectors), labels)
    return weight * losses.mean()


@partial(jax.jit, static_argnames=("method", "steps"))
def trial(
    method: str, steps: int, data: list[Texts], seed: int, rate: float, weight: float
) -> tuple[dict[str, jax.Array], jax.Array]:
    """Trains once, by Adam with a cosine decay. One seed gives every method the same batches.

    Returns its figures, and whether each test text is right.
    """
    first_key, surgery_key, batch_key = jax.random.split(jax.random.key(seed), 3)
    decay = optax.cosine_decay_schedule(1.0, steps)
    tx = optax.chain(make_surgery(method, surgery_key), optax.adam(lambda step: rate * decay(step)))
    width = data[0].vectors.shape[1]
    params = {
        "first": jax.random.normal(first_key, (width, _HIDDEN)) / width**0.5,
        "second": jax.random.normal(jax.random.fold_in(first_key, 1), (_HIDDEN, 64)) / _HIDDEN,
        "bias": jnp.zeros(64),
    }

    def draw(key: jax.Array, texts: Texts) -> Texts:
        rows = jax.random.randint(key, (_BATCH,), 0, len(texts.labels))
        return Texts(texts.vectors[rows], texts.labels[rows])

    def step(carried: Any, key: jax.Array) -> Any:
        params, state, revisited = carried
        batches = list(zip(map(draw, jax.random.split(key), data[:2]), (1.0, weight), strict=True))
        losses, grads = surgery.stacked_value_and_grad([loss, loss])(params, batches)
        updates, state = tx.update(grads, state, params, losses=losses, revisited_losses=revisited)
        params = optax.apply_updates(params, updates)
        if method == "famo":
            revisited = jnp.array([loss(params, batch) for batch in batches])
        _, cosines, weights = surgery.task_statistics(state)
        sizes = jnp.abs(weights) * jnp.array([1, weight])
        return (params, state, revisited), (cosines[0, 1], sizes[1] / (sizes.sum() + 1e-30))

    start = params, tx.init(params), jnp.ones(2)
    (params, _, _), (cosines, shares) = jax.lax.scan(
        step, start, jax.random.split(batch_key, steps)
    )
    valid, test = (logits(params, x).argmax(axis=1) == y for x, y in data[2:])
    cosine, share = cosines[steps // 2 :].mean(), shares[steps // 2 :].mean()
    return {"valid": valid.mean(), "test": test.mean(), "cosine": cosine, "share": share}, test


def trials_of(name: str) -> list[tuple[float, float]]:
    """Returns the rate and the second task's weight in each of a method's trials."""
    return list(product(_RATES, (0.0,) if name == "main_alone" else _WEIGHTS))


def main(_: list[str]) -> None:
    given = flags.FLAGS
    data = cache(lambda corrupted: jax.device_put(load(given.encoder, corrupted)))
    texts = digest(named_split("hwu64", "train").texts)
    weights = open_encoder(given.encoder).digest()

    @cache
    def best_trial(name: str, corrupted: float) -> list[dict[str, Any]]:
        """Returns each seed's result, at the trial whose mean is best on the validation set."""
        method = name if name in SURGERIES and name != "sum" else "plain_sum"

        def run(seed: int, rate: float, weight: float) -> dict[str, Any]:
            figures, right = trial(method, given.steps, data(corrupted), seed, rate, weight)
            marks = {"documents": len(right), "right": np.packbits(right).tobytes().hex()}
            return {"rate": rate, "weight": weight} | jax.tree.map(float, figures) | marks

        results = [[run(seed, *point) for seed in range(given.seeds)] for point in trials_of(name)]
        return max(results, key=lambda runs: sum(run["valid"] for run in runs))

    for corrupted, name in product(given.corrupted, given.method):
        identity = [texts, weights, given.seeds, trials_of(name), given.steps, options.is_quick()]
        for seed in range(given.seeds):
            work = partial(lambda seed, *run: best_trial(*run)[seed], seed, name, corrupted)
            once(options.results("conflict"), f"{name} {corrupted}", seed, identity, work)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("method", METHODS, METHODS, "A method; repeat the flag.")
    flags.DEFINE_multi_float(
        "corrupted",
        [0.2, 0.3],
        "A share of wrong labels; repeat the flag.",
        lower_bound=0,
        upper_bound=1,
    )
    flags.DEFINE_integer("steps", 150, "Steps, each on 256 texts of both tasks.", lower_bound=1)
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The frozen encoder.")
    options.define_files()
    options.run(main, method=["sum", "pcgrad"], steps=50, corrupted=[0.2])

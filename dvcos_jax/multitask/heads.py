"""The heads, each of which takes one example's vectors and a dropout key to its logits.

The vectors are `[1, width]` for a text or a pair that was read as one sequence, and `[2, width]`
for a pair `u`, `v` that was read as two. "The report" is Stephensen, Seiba and Bhakta's, for
CS224N, which the preset of that name follows.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy import special

from dvcos_jax.bert import BertTokenizer, Sequences
from dvcos_jax.bert.layers import Initializer, draw_seeds, dropout, unit_length
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.tables import as_text
from dvcos_jax.data.word_tags import labelled_words, scheme_of, words_of
from dvcos_jax.metrics.scores import class_scores
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import Settings

# FROM multitask.heads:

_SMALL = Initializer("normal", (0.02,))  # as in BERT
_USUAL = Initializer("lecun_normal")  # Flax's default
_ZERO = nnx.initializers.zeros
_SCORE_SPAN = 5.0  # of STS
_TRIALS = 256  # predictions on which a user's loss is tried


class LinearHead(nnx.Module):
    """Applies one linear layer to the vectors, joined end to end.

    With `binary`, it learns one logit for two classes and holds the first's at 0, which makes their
    cross-entropy the report's binary one.
    """

    def __init__(
        self, inputs: int, outputs: int, rate: float, binary: bool, rngs: nnx.Rngs
    ) -> None:
        learned = outputs - 1 if binary else outputs
        self.linear = nnx.Linear(inputs, learned, kernel_init=_SMALL, rngs=rngs)
        self.rate = rate
        self.binary = binary

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        logits = self.linear(_dropped(vectors.reshape(-1), self.rate, key))
        return jnp.pad(logits, (int(self.binary), 0))


class DifferenceHead(nnx.Module):
    """Scores a pair as the report does.

    The features `(u - v)^2` and `(cos + 1) / 2` go through layers of 512 and 256 ReLU units.
    """

    def __init__(self, width: int, rate: float, cosine: bool, rngs: nnx.Rngs) -> None:
        inputs = width + 1 if cosine else width
        self.first = nnx.Linear(inputs, 512, kernel_init=_USUAL, rngs=rngs)
        self.second = nnx.Linear(512, 256, kernel_init=_USUAL, rngs=rngs)
        self.output = nnx.Linear(256, 1, kernel_init=_USUAL, rngs=rngs)
        self.rate = rate
        self.cosine = cosine

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        features = (vectors[0] - vectors[1]) ** 2
        if self.cosine:
            cosine = unit_length(vectors).prod(axis=0).sum()
            features = jnp.append(features, (cosine + 1) / 2)
        hidden = _dropped(jax.nn.relu(self.first(features)), self.rate, key)
        return self.output(jax.nn.relu(self.second(hidden)))


class TowerHead(nnx.Module):
    """Applies a linear layer to `|u - v|`, `u * v` and the cosine, for `u` and `v` of length 1.

    Adam moves every weight at about one speed, so the cosine is scaled up to keep pace with the
    hundreds of other features. A score starts as a rising function of it, so that the first steps
    do not undo an encoder that was trained for cosines.

    Those features are the same for either order of the texts. An `ordered` head also has `u` and
    `v` themselves (Conneau et al. 2017), and the imaginary part of their product as complex vectors
    (Trouillon et al. 2016), which changes sign with the order and can hold any relation.
    """

    ordered = False  # in a pickle from before there was a choice

    def __init__(
        self, width: int, outputs: int, rate: float, cosine: bool, ordered: bool, rngs: nnx.Rngs
    ) -> None:
        self.ordered = ordered
        inputs = (5 if ordered else 2) * width
        self.linear = nnx.Linear(inputs, outputs, kernel_init=_ZERO, rngs=rngs)
        slope = Initializer("constant", (0.25 if outputs == 1 else 0.0,))
        self.cosine = nnx.Linear(1, outputs, kernel_init=slope, rngs=rngs) if cosine else None
        self.rate = rate

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        u, v = unit_length(vectors)
        features = [jnp.abs(u - v), u * v * len(u) ** 0.5]
        if self.ordered:
            features += [u, v, (u * jnp.roll(v, 1) - jnp.roll(u, 1) * v) * len(u) ** 0.5]
        logits = self.linear(_dropped(jnp.concatenate(features), self.rate, key))
        if self.cosine is None:
            return logits
        return logits + 10 * self.cosine(2 * jnp.sum(u * v, keepdims=True) - 1.2)


def make_head(
    spec: TaskSpec, width: int, settings: Settings, custom: Callable[..., Any] | None, seed: int
) -> nnx.Module:
    """Returns a new head for a task: the user's own, or ours for the way its pairs are read."""
    rngs = nnx.Rngs(seed)
    rate = settings.dropout
    if custom:
        return _checked(custom(width, spec.outputs, rngs), spec, width)
    if spec.pairs in ("towers", "ordered"):
        return TowerHead(width, spec.outputs, rate, settings.cosine, spec.pairs == "ordered", rngs)
    if spec.pairs == "report" and spec.range:
        return DifferenceHead(width, rate, settings.cosine, rngs)
    binary = spec.pairs == "report" and spec.outputs == 2
    return LinearHead(spec.parts * width, spec.outputs, rate, binary, rngs)


def start_at_prior(head: Any, spec: TaskSpec, targets: np.ndarray) -> None:
    """Sets the bias of a head of ours to give each class's share of the `targets`, or their mean.

    Adam moves a bias by about its rate in a step, so a short run could never get there.
    """
    if spec.range:
        if isinstance(head, TowerHead):  # It starts from the cosine.
            return
        low, high = spec.range
        prior = special.logit(np.clip((targets.mean() - low) / (high - low), 1e-3, 1 - 1e-3))
    elif spec.has_tags:
        prior = special.logit((targets.sum(axis=0) + 0.5) / (len(targets) + 1))
    else:
        prior = np.log(np.bincount(targets, minlength=spec.outputs) + 0.5)
        prior -= prior.mean()
    head.linear.bias[...] = jnp.full(spec.outputs, np.float32(prior))


def outputs_of(spec: TaskSpec, head: Any, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
    """Returns one example's logits, or its score: `low + (high - low) sigmoid(logit)`."""
    logits = head(vectors, key)
    if spec.range is None:
        return logits
    low, high = spec.range
    return low + (high - low) * jax.nn.sigmoid(logits[0])


def usual_loss(spec: TaskSpec, outputs: jax.Array, target: jax.Array) -> jax.Array:
    """Returns one example's cross-entropy, summed over any tags, or the squared error of its score.

    The error is on the scale of 0 to 5 whatever the task's own, so that scores out of 100 do not
    drown the other tasks.
    """
    if spec.has_tags:
        return optax.sigmoid_binary_cross_entropy(outputs, target).sum()
    if spec.range is None:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, target)
    return ((outputs - target) * (_SCORE_SPAN / (spec.range[1] - spec.range[0]))) ** 2


def check_loss(spec: TaskSpec, loss: Callable[..., Any], targets: np.ndarray) -> None:
    """Refuses a user's loss that has no gradient anywhere, from which nothing would be learnt."""
    rng = np.random.default_rng(0)
    targets = targets[rng.integers(len(targets), size=_TRIALS)]
    if spec.range:
        outputs = rng.uniform(*spec.range, _TRIALS)
    else:
        outputs = rng.normal(0, np.geomspace(0.1, 10, _TRIALS)[:, None], (_TRIALS, spec.outputs))

    def value(outputs: jax.Array, target: jax.Array) -> jax.Array:
        found = loss(outputs, target)
        if jnp.shape(found) != ():
            raise DvcosError(
                f"its `loss` gives the shape {jnp.shape(found)}. It takes one example, and must "
                f"give one number."
            )
        return jnp.asarray(found, jnp.float32)

    if not jax.jit(jax.vmap(jax.grad(value)))(outputs.astype(np.float32), targets).any():
        raise DvcosError(
            "its `loss` has no gradient for any prediction, so nothing would be learnt. It takes "
            "one example's outputs and its label, and must vary smoothly with those outputs."
        )


def _dropped(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    return dropout(x, rate, None if key is None else draw_seeds(key))


def _checked(head: Any, spec: TaskSpec, width: int) -> nnx.Module:
    """Returns a head of the user's own, after checking its variables and its output's shape."""
    if not isinstance(head, nnx.Module) or jax.tree.leaves(nnx.state(head, nnx.Not(nnx.Param))):
        raise DvcosError(
            f"The `head` of {spec.name!r} must make an nnx.Module whose only variables are "
            f"parameters. For dropout, use the key that it is called with."
        )
    shape = jax.eval_shape(lambda h: h(jnp.zeros((spec.parts, width)), None), head).shape  # type: ignore[operator]
    if shape != (spec.outputs,):
        raise DvcosError(
            f"The `head` of {spec.name!r} takes vectors {(spec.parts, width)} to the shape "
            f"{shape}, and must give one example's logits, {(spec.outputs,)}."
        )
    return head


# FROM multitask.words: What a task needs to label each word: the words' tokens, and the scores of
# their labels.
#
# A word is read at one token: its first, after any marks that lead it. A text that is longer than
# `max_length` is read in overlapping windows, and each word in the window that it is most central
# to.

_LEADING_MARKS = re.compile(r"( ?(?:[^\w\s]|_)+)([^\W_].*)", re.DOTALL)
_STRIDE = 0.75  # the most by which a window moves on, as a share of its width


@dataclass(frozen=True, eq=False)
class WordSequences(Sequences):
    """`Sequences`, one for each window of each text, that know where their words are read."""

    firsts: np.ndarray  # for each labelled word, its place in `ids`; or -1 if it was cut off


def tokenize_words(
    tokenizer: BertTokenizer, texts: Sequence[str], windowed: bool = True
) -> WordSequences:
    """Tokenizes each word on its own, and puts each window between the two special tokens.

    Models from before format 3 are not `windowed`. They cut a long text, and read a word at its
    very first token.
    """
    # Some tokenizers spell a word differently after a space.
    spaced = [[" " * bool(n) + word for n, word in enumerate(words_of(text))] for text in texts]
    parts = {word: _parted(word) if windowed else ("", word) for word in set(chain(*spaced))}
    (opening, closing), pieces = _pieces(tokenizer, set(chain(*parts.values())))

    width = tokenizer.max_length - 2
    ids: list[int] = []
    offsets, firsts, truncated = [0], [], []
    for text, words in zip(texts, spaced, strict=True):
        tokens: list[int] = []
        places = []
        for word in words:
            marks, rest = parts[word]
            tokens += pieces[marks]
            places.append(len(tokens))
            # A blank word, or one of characters that the tokenizer drops, still needs a token.
            tokens += pieces[rest] or [closing]
        starts = _window_starts(len(tokens), width) if windowed else np.zeros(1, int)
        read = np.array([places[number] for number in labelled_words(text)], int)
        window = np.searchsorted((starts[:-1] + starts[1:] + width) // 2, read, "right")
        within = read - starts[window]
        firsts.append(np.where(within < width, len(ids) + window * (width + 2) + 1 + within, -1))
        for start in starts:
            ids += [opening, *tokens[start : start + width], closing]
            offsets.append(len(ids))
            truncated.append(starts[-1] + width < len(tokens))
    return WordSequences(
        ids=np.array(ids, np.int32),
        type_ids=np.zeros(len(ids), np.int8),
        offsets=np.array(offsets),
        truncated=np.array(truncated, bool),
        max_length=tokenizer.max_length,
        pad_id=tokenizer.pad_id,
        firsts=np.concatenate([np.zeros(0, int), *firsts]),
    )


def _parted(word: str) -> tuple[str, str]:
    """Returns a word's leading marks, and the rest as if a space stood between the two.

    So `(Oslo` is read at the token of `Oslo`, though a tokenizer may spell it otherwise there.
    """
    match = _LEADING_MARKS.match(word)
    return (match[1], f" {match[2]}") if match else ("", word)


def _pieces(
    tokenizer: BertTokenizer, words: Iterable[str]
) -> tuple[list[int], dict[str, list[int]]]:
    """Returns the two special tokens, and the tokens of each word."""
    words = ["", *words]
    alone = tokenizer._with_prompt("")._encode(words)
    return alone.ids[:2].tolist(), {
        word: ids[1:-1].tolist()
        for word, ids in zip(words, np.split(alone.ids, alone.offsets[1:-1]), strict=True)
    }


def _window_starts(tokens: int, width: int) -> np.ndarray:
    """Spreads as few windows over the tokens as overlap enough, from the first to the last."""
    beyond = max(tokens - width, 0)
    moves = math.ceil(beyond / int(_STRIDE * width))
    return np.arange(moves + 1) * beyond // max(moves, 1)


def by_text(rows: Any, texts: Sequence[str]) -> list[Any]:
    """Cuts a list or an array with an item for each labelled word into one for each text."""
    ends = np.cumsum([0, *(len(labelled_words(text)) for text in texts)]).tolist()
    return [rows[ends[number] : ends[number + 1]] for number in range(len(texts))]


def entity_scores(
    truth: Sequence[Sequence[Any]], found: Sequence[Sequence[Any]], classes: Sequence[Any] = ()
) -> dict[str, Any]:
    """Scores each text's labels. An entity is right if its type, start and end all are.

    If the `classes`, by default the true labels, follow no scheme, only the words are scored.
    """
    scheme = scheme_of(classes or chain(*truth))

    def units(labels: Sequence[Any]) -> Iterable[tuple[str, int, int]]:
        if scheme:
            return scheme.entities(labels)
        return ((as_text(x), at, at + 1) for at, x in enumerate(labels) if x is not None)

    true, predicted = (
        {(text, *unit) for text, labels in enumerate(side) for unit in units(labels)}
        for side in (truth, found)
    )
    counts = [
        Counter(kind for _, kind, _, _ in side) for side in (true & predicted, true, predicted)
    ]
    overall = class_scores(*(count.total() for count in counts))
    words = list(zip(chain(*truth), chain(*found), strict=True))
    return {
        **{f"entity_{key}": overall[key] for key in ("f1", "precision", "recall") if scheme},
        "word_accuracy": sum(a == b for a, b in words) / max(len(words), 1),
        "documents": len(truth),
        "per_class": {
            kind: class_scores(*(count[kind] for count in counts))
            for kind in sorted(counts[1] | counts[2])
        },
    }

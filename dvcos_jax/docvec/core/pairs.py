"""The inputs of a training loop: texts become counts of n-grams, and counts become shuffled pairs.

The counts go to the device once, and it does the shuffling and draws the negatives.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import Texts, as_many_texts
from dvcos_jax.docvec.core.steps import PairBatch
from dvcos_jax.docvec.noise import alias_table
from dvcos_jax.settings.estimators import SolverOptions, VectorSettings
from dvcos_jax.settings.fields import declared, whole
from dvcos_jax.text.tokenizer import Tokenizer
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary

_CHUNK_PAIRS, _ON_AN_ACCELERATOR = 1 << 17, 32  # the latter is a factor
_MOST_PAIRS = (1 << 31) - (1 << 23)  # JAX counts in 32 bits, and the last chunk is padded
_MIXING_ROUNDS = 6


def count_ngrams(
    texts: Texts, *, max_ngram: int = 3, min_documents: int = 2, tokenizer: Tokenizer | None = None
) -> tuple["Ngrams", sparse.csr_array]:
    """Finds the n-grams that enough texts hold, as the estimators do, and counts them.

    >>> ngrams, counts = count_ngrams(["A good film", "a good, good story"])
    >>> list(ngrams), counts.toarray().tolist()
    (['a', 'good', 'a good'], [[1.0, 1.0, 1.0], [1.0, 2.0, 1.0]])

    Returns:
      The vocabulary, and float32 counts `[texts, n-grams]`.
    """
    whole(1).check("min_documents", min_documents)
    for name, value in (("max_ngram", max_ngram), ("tokenizer", tokenizer)):
        declared(VectorSettings)[name].rule.check(name, value)
    texts = as_many_texts(texts, "texts")
    vocabulary, counts = build_vocabulary(texts, max_ngram, min_documents, tokenizer=tokenizer)
    if not len(vocabulary):
        raise DvcosError(
            f"No n-gram is in {min_documents} of the {len(texts):,} texts. Lower `min_documents`."
        )
    return Ngrams(vocabulary), counts


class Ngrams:
    """A vocabulary of n-grams, each of which is one column of the counts. `count_ngrams` makes it.

    It has a length, and `ngrams[column]` gives that n-gram's words with spaces between them.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def __len__(self) -> int:
        return len(self._vocabulary)

    def __getitem__(self, column: int) -> str:
        return " ".join(self._vocabulary.ngram(column))

    def count(self, texts: Texts) -> sparse.csr_array:
        """Returns the counts `[texts, n-grams]` of other texts."""
        return self._vocabulary.count(as_many_texts(texts, "texts"))


class PairSampler:
    """Turns counts into shuffled (document, n-gram) pairs, each with its negatives.

    A count of 2.3 gives two pairs an epoch, and a third in three epochs out of ten. The work is
    done on JAX's default device, and an epoch follows from the seed and its number alone.

    >>> sampler = PairSampler([[2, 0], [1, 1]], negatives=3, batch_size=4, noise=[0, 1])
    >>> (batches,) = sampler.epoch(0)
    >>> batches.ngrams.shape, bool((batches.ngrams[..., 1:] == 1).all())
    ((1, 4, 4), True)

    Args:
      counts: `[documents, n-grams]`, sparse or dense.
      negatives: how many are drawn for each pair.
      batch_size: the pairs in a batch.
      noise: `[n-grams]`, in proportion to each one's chance of being drawn as a negative. By
        default it is the n-gram's total count to the power 0.75.
      seed: of the shuffling and the drawing.
    """

    def __init__(
        self,
        counts: Any,
        *,
        negatives: int = 5,
        batch_size: int = 1024,
        noise: Any = None,
        seed: int = 0,
    ) -> None:
        whole(0).check("negatives", negatives)
        whole(1).check("batch_size", batch_size)
        whole(0).check("seed", seed)
        if np.ndim(counts) != 2:
            raise DvcosError(
                f"`counts` has the shape {np.shape(counts)}, not [documents, n-grams]."
            )
        counts = sparse.csr_array(counts, dtype=np.float32)
        _check_amounts("counts", counts.data)
        if noise is None:
            noise = counts.sum(axis=0, dtype=np.float64) ** SolverOptions.noise_exponent
        noise = np.asarray(noise, np.float64)
        if noise.shape != counts.shape[1:]:
            raise DvcosError(
                f"`noise` has the shape {noise.shape}, and must have one number for each n-gram: "
                f"{counts.shape[1:]}."
            )
        _check_amounts("noise", noise)
        device = jax.numpy.zeros(()).device
        chunk = max(chunk_pairs(device), batch_size)
        self._pairs = Pairs(counts, noise, negatives, batch_size, seed, device, chunk)

    def epoch(self, number: int) -> Iterator[PairBatch]:
        """Yields the epoch's pairs in chunks of one shape, for `lax.scan` or `take_steps`."""
        return (batches for batches, _ in self._pairs.epoch(number))


def _check_amounts(name: str, values: np.ndarray) -> None:
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise DvcosError(f"`{name}` must hold finite numbers of at least 0, and not only zeros.")


def chunk_pairs(device: Any) -> int:
    """Returns about how many pairs to draw at a time."""
    return _CHUNK_PAIRS * (1 if device.platform == "cpu" else _ON_AN_ACCELERATOR)


class _Source(NamedTuple):
    """The non-zeros' rows and columns, and the noise distribution as Walker's alias table."""

    documents: Array
    ngrams: Array
    stays: Array  # the chance that a uniform draw of this n-gram stands
    aliases: Array  # or else, the one that takes its place


class Pairs:
    """Does the work of `PairSampler`, for checked arguments, in chunks of about `chunk` pairs."""

    def __init__(
        self,
        counts: sparse.csr_array,
        noise: np.ndarray,
        negatives: int,
        batch_size: int,
        seed: int,
        device: Any,
        chunk: int,
    ) -> None:
        self._room = int(np.ceil(counts.data).sum(dtype=np.float64))
        if self._room > _MOST_PAIRS:
            raise DvcosError(
                f"These texts have {self._room:,} (text, n-gram) pairs, and sgd takes up to "
                f"{_MOST_PAIRS:,}. Lower `max_ngram`, or set `solver` to 'alternating'."
            )
        totals = np.bincount(counts.indices, counts.data, counts.shape[1])
        self.chances = noise / noise.sum()
        lengths = counts.sum(axis=1).astype(np.float64)
        # How often one pair names each document, and each n-gram in either role.
        self.shares = lengths / lengths.sum(), totals / totals.sum() + negatives * self.chances

        documents = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
        source = documents, counts.indices.astype(np.int32, copy=False), *alias_table(self.chances)
        self._source = _Source(*jax.device_put(source, device))
        self._counts = jax.device_put(counts.data, device)
        self._varies = bool((counts.data % 1).any())  # Whole counts are expanded only once.
        self._expanded = None
        self._negatives = negatives
        self._key = jax.random.key(np.random.default_rng(seed).integers(2**31))
        chunks = -(-self._room // chunk)  # They are even, since padding takes as long as pairs.
        self._shape = -(-self._room // (chunks * batch_size)), batch_size

    def epoch(self, number: int) -> Iterator[tuple[PairBatch, int]]:
        """Yields chunks of batches, stacked to one shape, each with its number of real pairs."""
        rounding_key, key = jax.random.split(jax.random.fold_in(self._key, number))
        if self._varies or self._expanded is None:
            self._expanded = expand_counts(self._counts, rounding_key, self._room)
        assert self._expanded is not None
        cells, total = self._expanded
        pairs = int(total)
        size = self._shape[0] * self._shape[1]
        for start in range(0, pairs, size):
            chunk = draw(self._source, cells, total, key, start, self._shape, self._negatives)
            yield chunk, min(size, pairs - start)


@partial(jax.jit, static_argnames="room")
def expand_counts(counts: Array, key: Array, room: int) -> tuple[Array, Array]:
    """Returns the non-zero behind each of an epoch's pairs, padded to `room`, and their number."""
    extra = jax.random.uniform(key, counts.shape) < counts % 1
    repeats = counts.astype(jnp.int32) + extra.astype(jnp.int32)
    return jnp.repeat(jnp.arange(len(counts)), repeats, total_repeat_length=room), repeats.sum()


@partial(jax.jit, static_argnames=("shape", "negatives"))
def draw(
    source: _Source,
    cells: Array,
    total: Array,
    key: Array,
    start: int,
    shape: tuple[int, int],
    negatives: int,
) -> PairBatch:
    """Returns the epoch's shuffled pairs from `start` on, and draws their negatives."""
    order_key, noise_key = jax.random.split(key)
    places = start + jnp.arange(shape[0] * shape[1]).reshape(shape)
    own = cells[shuffled(jnp.where(places < total, places, 0), total, order_key)]
    first_key, second_key = jax.random.split(jax.random.fold_in(noise_key, start))
    tried = jax.random.randint(first_key, (*shape, negatives), 0, len(source.stays))
    stands = jax.random.uniform(second_key, tried.shape) < source.stays[tried]
    noise = jnp.where(stands, tried, source.aliases[tried])
    ngrams = jnp.concatenate([source.ngrams[own][..., None], noise], axis=-1)
    return PairBatch(source.documents[own], ngrams, (places < total).astype(jnp.float32))


def shuffled(places: Array, total: Array, key: Array) -> Array:
    """Returns where a random permutation of `range(total)` takes these places, with no sort.

    Each round permutes the numbers below a power of two. One that lands past the end goes again.
    """
    end = total.astype(jnp.uint32)
    bits = 32 - jax.lax.clz(jnp.maximum(end, 2) - 1)
    words = jax.random.bits(key, (_MIXING_ROUNDS, 2), jnp.uint32)

    def mixed(x: Array) -> Array:
        for factor, offset in words:
            x = (x * (factor | 1) + offset) & ((1 << bits) - 1)
            x ^= x >> (bits + 1) // 2
        return x

    def again(x: Array) -> Array:
        return jnp.where(x < end, x, mixed(x))

    landed = jax.lax.while_loop(lambda x: (x >= end).any(), again, mixed(places.astype(jnp.uint32)))
    return landed.astype(jnp.int32)

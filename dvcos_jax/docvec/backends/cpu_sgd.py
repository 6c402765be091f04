"""The numba twin of `core.take_steps`, for batches of one pair, on threads that need no lock.

The n-grams fall into a few shards, and each epoch shuffles the documents into as many groups. A
block is all that one group has to do with one shard: its pairs there, and its share of the
negatives. Blocks of different groups and different shards share no row, so their order changes
nothing. The number of shards follows from the counts, so any number of threads gives one model.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.docvec.backends.cpu_kernels import softplus_and_sigmoid
from dvcos_jax.docvec.noise import alias_table
from dvcos_jax.docvec.objective_spec import ObjectiveSpec
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import compiled

MOST_SHARDS = 16
_PAIRS_IN_A_BLOCK = 2000  # at least, so that handing a block to a thread costs little beside it
_LINE = jit.CACHE_LINE // 4  # the floats in a cache line
# How many n-grams ahead the rows are fetched. With fewer than a step has, the second half of a row
# would be asked for only after the step had read it.
_AHEAD = 12


class Steps(NamedTuple):
    """Step `i` has the row `documents[i]`, and the `ngrams` from `offsets[i]` to `offsets[i + 1]`.

    Those n-grams all differ. They are negatives, except for the first where the step `has_pair`.
    """

    documents: np.ndarray
    has_pair: np.ndarray
    offsets: np.ndarray
    ngrams: np.ndarray


class PairBlock(NamedTuple):
    documents: np.ndarray
    shard: int
    seed: int


class Partition:
    """Cuts each epoch into blocks of steps, document by document as in the authors' program.

    A count of 2.3 gives two pairs an epoch, and a third in three epochs out of ten. `chances` has
    each n-gram's chance of being a negative.
    """

    def __init__(
        self, counts: sparse.csr_array, chances: np.ndarray, negatives: float, seed: int
    ) -> None:
        lengths = counts.sum(axis=1, dtype=np.float64)
        shards = int(np.sqrt(lengths.sum() / _PAIRS_IN_A_BLOCK))
        shards = max(1, min(shards, MOST_SHARDS, *counts.shape))
        # Frequent n-grams come first, so taking the columns in turn evens out the shards' work.
        self._counts = [counts[:, shard::shards] for shard in range(shards)]
        parts = [chances[shard::shards] for shard in range(shards)]
        self._noise = [(part.sum(), *alias_table(part / part.sum())) for part in parts]
        self._negatives = negatives * lengths
        self._seed = seed

    def places(self) -> np.ndarray:
        """Returns a row for each n-gram, such that each shard's rows lie together.

        In the columns' own order, a shard's rows are a fixed distance apart. That is often a power
        of two, and they would then crowd into a few of the cache's sets.
        """
        columns = np.arange(sum(part.shape[1] for part in self._counts))
        return np.argsort(np.argsort(columns % len(self._counts), kind="stable")).astype(np.int32)

    def rounds(self, epoch: int) -> Iterator[list[PairBlock]]:
        """Yields an epoch's blocks. Those of one round share no row."""
        shards = len(self._counts)
        rng = np.random.default_rng([self._seed, 2, epoch])
        groups = np.array_split(rng.permutation(len(self._negatives)), shards)
        for turn in range(shards):
            seeds = rng.integers(2**63, size=shards).tolist()
            yield [
                PairBlock(groups[(shard + turn) % shards], shard, seeds[shard])
                for shard in range(shards)
            ]

    def steps(self, block: PairBlock) -> Steps:
        """Draws a block's steps. A document's negatives are spread evenly over its pairs."""
        rng = np.random.default_rng(block.seed)
        counts = self._counts[block.shard][block.documents]
        share, stays, aliases = self._noise[block.shard]

        def rounded(numbers: np.ndarray) -> np.ndarray:
            return np.floor(numbers + rng.random(len(numbers))).astype(np.int64)

        repeats = rounded(counts.data)
        own = np.repeat(counts.indices, repeats).astype(np.int32)
        starts = np.concatenate([[0], np.cumsum(repeats)])[counts.indptr]
        negatives = rounded(share * self._negatives[block.documents])
        steps = Steps(*_interleave(block.documents, starts, own, negatives, stays, aliases, rng))
        return steps._replace(ngrams=steps.ngrams * len(self._counts) + block.shard)


def descend(
    objective: ObjectiveSpec, documents: np.ndarray, ngrams: np.ndarray, steps: Steps, rate: float
) -> float:
    """Takes the steps in place, in two tables from `new_table`, and returns their summed loss.

    These are the updates of the paper's equations 11 to 21. A step reads its rows twice: once for
    the scores, and once to move them. Meanwhile it fetches the coming rows, which in a large table
    are seldom in the cache.
    """
    kernel = _kernel(documents.shape[1], objective.spherical)
    numbers = float32(objective.scale), float32(objective.l2), float32(rate)
    return kernel(documents, ngrams, *steps, *numbers)


def new_table(rows: int, dimensions: int) -> np.ndarray:
    """Allocates rows of whole cache lines. The columns past `dimensions` are zero, and stay so."""
    return jit.aligned((rows, -(-dimensions // _LINE) * _LINE), float32)


@cache
def _kernel(width: int, spherical: bool) -> Callable[..., float]:
    """Compiles the kernel. It goes through a row in pieces, two of which fit AVX2's registers."""
    piece = next(size for size in (4 * _LINE, 2 * _LINE, _LINE) if width % size == 0)
    pieces = width // piece
    half = piece // 2  # Each of a step's two readings fetches half of a coming row.

    @compiled
    def kernel(
        document_table: np.ndarray,
        ngram_table: np.ndarray,
        documents: np.ndarray,
        has_pair: np.ndarray,
        offsets: np.ndarray,
        ngrams: np.ndarray,
        scale: float32,
        l2: float32,
        rate: float32,
    ) -> float:
        zero, one = float32(0), float32(1)
        total, last = 0.0, len(ngrams) - 1
        most = np.diff(offsets).max() if len(documents) else 0
        products, squares, pushes, kept = np.empty((4, most), float32)
        for step in range(len(documents)):
            document, first = documents[step] * pieces, offsets[step]
            size = offsets[step + 1] - first
            sums = jit.zeros(piece)
            for i in range(pieces):
                own = jit.load(document_table, document + i, piece)
                sums = sums + own * own
            own_square = jit.total(sums)
            for j in range(size):
                ngram = ngrams[first + j] * pieces
                coming = ngrams[min(first + j + _AHEAD, last)] * 2 * pieces
                with_own, with_itself = jit.zeros(piece), jit.zeros(piece)
                for i in range(pieces):
                    jit.prefetch(ngram_table, coming + i, half)
                    other = jit.load(ngram_table, ngram + i, piece)
                    with_own = with_own + other * jit.load(document_table, document + i, piece)
                    with_itself = with_itself + other * other
                products[j], squares[j] = jit.total(with_own), jit.total(with_itself)

            own_l2 = l2 if has_pair[step] else zero
            own_kept, loss = one - rate * own_l2, own_l2 * own_square / float32(2)
            own_square = own_square if own_square > 0 else one
            for j in range(size):
                square = squares[j] if squares[j] > 0 else one
                slope = scale / np.sqrt(square * own_square) if spherical else scale
                slope = -slope if has_pair[step] and j == 0 else slope
                softplus, sigmoid = softplus_and_sigmoid(slope * products[j])
                loss += softplus + l2 * squares[j] / float32(2)
                pushes[j], kept[j] = rate * slope * sigmoid, one - rate * l2
                if spherical:  # A cosine's gradient has no part along the vector itself.
                    kept[j] += pushes[j] * products[j] / square
                    own_kept += pushes[j] * products[j] / own_square
            total += loss

            for i in range(pieces):
                own = jit.load(document_table, document + i, piece)
                moved = own_kept * own
                for j in range(size):
                    coming = ngrams[min(first + j + _AHEAD, last)] * 2 * pieces
                    jit.prefetch(ngram_table, coming + pieces + i, half)
                    place = ngrams[first + j] * pieces + i
                    other = jit.load(ngram_table, place, piece)
                    moved = moved - pushes[j] * other
                    jit.store(ngram_table, place, kept[j] * other - pushes[j] * own)
                jit.store(document_table, document + i, moved)
        return total

    return kernel


@compiled
def _interleave(
    documents: np.ndarray,
    starts: np.ndarray,
    own: np.ndarray,
    negatives: np.ndarray,
    stays: np.ndarray,
    aliases: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Returns the fields of `Steps`, with each document's `own` n-grams shuffled.

    A document with no pair in this shard takes its `negatives` in one step. A step ends early
    where it would name an n-gram twice, because two updates from one old value could overshoot.
    """
    room = len(own) + negatives.sum()
    rows, has_pair = np.empty(room, np.int64), np.zeros(room, np.bool_)
    offsets, ngrams = np.empty(room + 1, np.int64), np.empty(room, np.int32)
    last_step_of = np.full(len(stays), -1)
    step, place = -1, 0
    for i, document in enumerate(documents):
        pairs, left = starts[i + 1] - starts[i], negatives[i]
        for remaining in range(max(pairs, min(left, 1)), 0, -1):
            share = left // remaining
            left -= share
            for turn in range(share + (pairs > 0)):
                is_pair = turn == 0 and pairs > 0
                if is_pair:
                    chosen = starts[i] + int(rng.random() * remaining)
                    ngram, own[chosen] = own[chosen], own[starts[i] + remaining - 1]
                else:
                    point = rng.random() * len(stays)
                    tried = int(point)
                    ngram = tried if point - tried < stays[tried] else aliases[tried]
                if turn == 0 or last_step_of[ngram] == step:
                    step += 1
                    rows[step], has_pair[step], offsets[step] = document, is_pair, place
                ngrams[place], last_step_of[ngram] = ngram, step
                place += 1
    steps = step + 1
    offsets[steps] = place
    return rows[:steps], has_pair[:steps], offsets[: steps + 1], ngrams

"""The inputs of a training loop: texts become counts of n-grams, and counts become pairs."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.inputs import Texts, as_many_texts
from dvcos_jax.docvec.core.pairs import Pairs, chunk_pairs
from dvcos_jax.docvec.core.sgd import PairBatch
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.rules import whole
from dvcos_jax.settings.vectors import SolverOptions, VectorSettings
from dvcos_jax.text.tokenizer import Tokenizer
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary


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


def count_ngrams(
    texts: Texts, *, max_ngram: int = 3, min_documents: int = 2, tokenizer: Tokenizer | None = None
) -> tuple[Ngrams, sparse.csr_array]:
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


class PairSampler:
    """Deals counts out as shuffled (document, n-gram) pairs, each with its negatives.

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
        # Chunks of one size leave almost no padding, on which an optimiser would still step.
        pairs = int(np.ceil(counts.data).sum(dtype=np.float64))
        chunk = math.ceil(pairs / math.ceil(pairs / max(chunk_pairs(device), batch_size)))
        self._pairs = Pairs(counts, noise, negatives, batch_size, seed, device, chunk)

    def epoch(self, number: int) -> Iterator[PairBatch]:
        """Yields the epoch's pairs in chunks of one shape, for `lax.scan` or `take_steps`."""
        return (batches for batches, _ in self._pairs.epoch(number))


def _check_amounts(name: str, values: np.ndarray) -> None:
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise DvcosError(f"`{name}` must hold finite numbers of at least 0, and not only zeros.")

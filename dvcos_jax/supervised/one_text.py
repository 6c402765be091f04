"""Scores a single text, as a service asks for, without the fixed costs of a batch.

`Predictor.read` builds a dozen sparse matrices, which takes milliseconds however few the texts.
This gives the same scores from plain arrays, and a test holds the two together.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.vectors.embedding import OneTextEmbedder
from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.supervised.inputs import OneText
from dvcos_jax.supervised.linear.scorer import Scorer
from dvcos_jax.supervised.views.protocol import QuickView, RowReader
from dvcos_jax.text.one_text import count_one
from dvcos_jax.text.tokenizer import words_by_column
from dvcos_jax.text.typos import Speller
from dvcos_jax.text.vocabulary import Vocabulary

_NO_VECTOR = np.empty(0, np.float32)


class OneReading(NamedTuple):
    entries: list[tuple[np.ndarray, np.ndarray]]  # each view's places and values
    scores: np.ndarray  # `[1, scored classes]`

    def rows(self, scorer: Scorer) -> list[sparse.csr_array]:
        return [
            sparse.csr_array((values, places, [0, len(places)]), shape=(1, len(weights)))
            for (places, values), weights in zip(self.entries, scorer.weights, strict=True)
        ]


class OneTextScorer(NamedTuple):
    vocabulary: Vocabulary
    speller: Speller | None
    embed: OneTextEmbedder | None
    readers: Sequence[RowReader]
    scorer: Scorer

    @classmethod
    def of(
        cls, model: VectorModel, speller: Speller | None, scorer: Scorer, backend: str
    ) -> "OneTextScorer | None":
        """Builds the tables that one text needs, or returns `None` if some part needs a batch."""
        views = [view for view in scorer.views if isinstance(view, QuickView)]
        if len(views) < len(scorer.views):
            return None
        embed = None
        if model.embedding is not None:
            if (against := model.embedding.for_kernel(backend)) is None:
                return None
            embed = model.embedding.one_text_embedder(against)
        return cls(model.vocabulary, speller, embed, [view.row_reader() for view in views], scorer)

    def readings(self, text: str) -> list[OneReading] | None:
        """Reads the text as typed, and then with its typos mended if it has any.

        A text with no known n-gram gets `None`, since it needs a warning and perhaps the prior.
        """
        vocabulary, speller = self.vocabulary, self.speller
        ways = [words_by_column(text, vocabulary.tokenizer, vocabulary.folding)]
        words = list(chain(*ways[0]))
        new = [word for word in words if vocabulary.word_id(word) < 0]
        if speller is not None and speller.is_worth_it(len(words), len(new)):
            meant = {word: speller.mended(word, vocabulary) for word in new}
            if speller.is_worth_it(len(words), sum(meant[word] != word for word in new)):
                ways.append([[meant.get(word, word) for word in own] for own in ways[0]])
        readings = list(filter(None, map(self._read, ways)))
        return readings if len(readings) == len(ways) else None

    def _read(self, by_column: list[list[str]]) -> OneReading | None:
        columns, counts = count_one(self.vocabulary, by_column)
        if not len(columns):
            return None
        vector = self.embed(columns, counts) if self.embed else _NO_VECTOR
        read = OneText(list(chain(*by_column)), columns, counts, vector, self.vocabulary.salt)
        rows = [reader(read) for reader in self.readers]
        if not any(len(places) for places, _ in rows):
            return None
        scores = self.scorer.bias
        for (places, values), weights in zip(rows, self.scorer.weights, strict=True):
            scores = scores + values @ weights.take(places, axis=0)
        return OneReading(rows, scores[None])


def known_share(vocabulary: Vocabulary, text: str) -> float:
    """Returns the share of the text's n-grams that the vocabulary knows as they were typed."""
    typed = words_by_column(text, vocabulary.tokenizer, vocabulary.folding)
    orders = range(vocabulary.order)
    ngrams = sum(max(len(words) - shorter, 0) for words in typed for shorter in orders)
    return float(count_one(vocabulary, typed)[1].sum()) / ngrams

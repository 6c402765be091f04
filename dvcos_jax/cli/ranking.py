"""Builds the columns that `dvcos predict` adds for the likeliest labels of any kind of model."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from dvcos_jax.data.spellings import typed_labels


class Ranking:
    """Lays out one label, or the `--top` few, each beside its probability.

    A text is doubtful if no label reaches `--min-confidence`, and its prediction then stays empty.
    With `--top`, its likeliest labels go in columns of their own, as suggestions.
    """

    def __init__(
        self, options: Namespace, classes: Sequence[Any], columns: Mapping[str, Any]
    ) -> None:
        self.ranks = min(options.top or 1, len(classes))
        self._least = options.min_confidence
        self._suggests = bool(options.top and options.min_confidence)
        self._typed = typed_labels(classes) if columns.get("typed_labels") else {}

    def names(self, between: Sequence[str] = ()) -> list[str]:
        """Returns the columns' names. The model's own columns stand `between` our two groups."""
        names = [*self._numbered("prediction", "probability"), *between]
        if self._suggests:
            names += self._numbered("suggestion", "suggestion_probability")
        return names

    def cells(
        self, labels: Sequence[Any], probabilities: Sequence[float], between: Sequence[Any] = ()
    ) -> list[Any]:
        """Returns one text's cells, from its `ranks` likeliest labels in order."""
        ranked = list(zip(labels, probabilities, strict=True))
        sure = [(label, chance) for label, chance in ranked if chance >= self._least]
        cells = [*self._padded(sure), *between]
        if self._suggests:
            cells += self._padded([] if sure else ranked)
        return cells

    def _numbered(self, label: str, probability: str) -> list[str]:
        """Returns the two names for each rank, as in prediction, probability, prediction_2."""
        suffixes = ["", *(f"_{rank}" for rank in range(2, self.ranks + 1))]
        return [f"{name}{suffix}" for suffix in suffixes for name in (label, probability)]

    def _padded(self, ranked: list[tuple[Any, float]]) -> list[Any]:
        """Returns a label and a probability for each rank, with `None` for the ranks not given."""
        cells: list[Any] = []
        for label, chance in ranked:
            cells += [self._typed.get(label, label), round(float(chance), 6)]
        return cells + [None] * (2 * self.ranks - len(cells))

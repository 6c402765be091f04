"""The columns that a model adds to a text. The command, the server and a wheel all give these."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.tables import COLUMN_BREAK, as_text, check_length, is_missing
from dvcos_jax.predictor.decoders import (
    UNFAMILIAR,
    ClassDecoder,
    Decoder,
    NumberDecoder,
    Policy,
    Prediction,
    TextScores,
    decimals_for,
)

_RECENT = 10_000  # texts, over which the share of unfamiliar ones is kept
# A warning takes two standard errors over this share of unfamiliar texts, and more than a few.
_FAR_MORE, _FEW = 3 * UNFAMILIAR, 5


class Answerer(ABC):
    """Answers for texts, with any kind of model.

    Attributes:
      names: of the columns.
      columns: what the model remembers of its training file; see `Layout.remembered`.
      counts: of the `texts` so far, and of those that were `unanswered` or `unfamiliar`.
      recent: whether each of the latest texts was unfamiliar, if the model can tell.
    """

    def __init__(self, names: list[str], columns: Mapping[str, Any]) -> None:
        self.names, self.columns = names, columns
        self.counts: Counter[str] = Counter()
        self.recent: deque[bool] = deque(maxlen=_RECENT)

    def read(self, texts: Any) -> list[Any]:
        """Checks a caller's texts. Each is a string, or its columns as a list or a dict."""
        if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
            raise DvcosError(f"texts is a {type(texts).__name__}. Give a list of strings.")
        if hasattr(texts, "columns"):  # A data frame would give its columns' names.
            raise DvcosError("texts is a data frame. Give one column, or `to_dict('records')`.")
        return [self._read_one(text, f"texts[{row}]") for row, text in enumerate(texts)]

    def cells(self, texts: Sequence[Any]) -> list[list[Any]]:
        """Returns a row under `names` for each text."""
        rows = self._cells(texts) if texts else []
        self.counts["texts"] += len(rows)
        self.counts["unanswered"] += sum(row[0] in (None, []) for row in rows)
        return rows

    def records(self, texts: Sequence[Any]) -> list[dict[str, Any]]:
        return [dict(zip(self.names, row, strict=True)) for row in self.cells(texts)]

    @abstractmethod
    def warn(self) -> None:
        """Warns of what was doubtful in all the texts so far."""

    @abstractmethod
    def _cells(self, texts: Sequence[Any]) -> list[list[Any]]: ...

    def _read_one(self, text: Any, where: str) -> Any:
        return check_length(COLUMN_BREAK.join(self._parts(text, where)), where)

    def _parts(self, text: Any, where: str, count: int | None = None) -> list[str]:
        """Returns a text's columns, of which there are `count`, or as many as in training."""
        names = self.columns.get("text", [])
        if isinstance(text, Mapping) and names:
            if missing := [name for name in names if name not in text]:
                raise DvcosError(f"{where} lacks {listed(missing)}. Give it as '' if it is empty.")
            text = [text[name] for name in names]
        if isinstance(text, str) and not count:
            return [text.strip()]
        count = count or len(names)
        is_row = isinstance(text, list | tuple) and len(text) == (count or len(text))
        if not is_row or not all(isinstance(x, str | int | float | None) for x in text):
            row = f", a list of {count}, or an object with {listed(names)}" if names[1:] else ""
            raise DvcosError(f"{where} is not one text. Give a string{row}.")
        return ["" if is_missing(cell) else as_text(cell).strip() for cell in text]


class Ranking:
    """Lays out one label, or the `top` few, each beside its probability.

    A text that the `policy` turns away gets no prediction. With `top`, its likeliest labels then go
    in columns of their own, as suggestions. `written` has the form in which to give some labels.
    """

    def __init__(
        self, classes: int, top: int | None, policy: Policy, written: Mapping[Any, Any]
    ) -> None:
        self.ranks = min(top or 1, classes)
        self._policy, self._written, self._suggests = policy, written, bool(top and any(policy))

    def names(self, between: Sequence[str] = ()) -> list[str]:
        """Returns the columns' names. The model's own columns stand `between` our two groups."""
        names = [*self._number("prediction", "probability"), *between]
        if self._suggests:
            names += self._number("suggestion", "suggestion_probability")
        return names

    def cells(self, found: Prediction, between: Sequence[Any] = ()) -> list[Any]:
        """Returns one text's cells, from its `ranks` likeliest labels in order."""
        ranked = list(zip(found.labels, found.probabilities, strict=True))
        sure = [pair for pair in ranked if pair[1] >= self._policy.min_confidence]
        sure = sure if self._policy.admits(found.familiarity) else []
        cells = [*self._pad(sure), *between]
        if self._suggests:
            cells += self._pad([] if sure else ranked)
        return cells

    def _number(self, label: str, probability: str) -> list[str]:
        """Returns the two names for each rank, as in prediction, probability, prediction_2."""
        suffixes = ["", *(f"_{rank}" for rank in range(2, self.ranks + 1))]
        return [f"{name}{suffix}" for suffix in suffixes for name in (label, probability)]

    def _pad(self, ranked: list[tuple[Any, float]]) -> list[Any]:
        """Returns a label and a probability for each rank, with `None` for the ranks not given."""
        cells: list[Any] = []
        for label, chance in ranked:
            cells += [self._written.get(label, label), round(float(chance), 6)]
        return cells + [None] * (2 * self.ranks - len(cells))


class EstimatorAnswerer(Answerer):
    """Answers with a classifier or a regressor, whose `score` measures texts in detail.

    The `policy` is by default the model's own. See `Ranking` for the other arguments.
    """

    def __init__(
        self,
        decoder: Decoder,
        score: Callable[[Sequence[str]], TextScores],
        columns: Mapping[str, Any],
        has_familiarity: bool,
        top: int | None = None,
        policy: Policy | None = None,
        written: Mapping[Any, Any] | None = None,
    ) -> None:
        self._decoder, self._score, self._top = decoder, score, top
        self._policy = decoder.policy if policy is None else policy
        names = ["prediction", "known_share"]
        if isinstance(decoder, ClassDecoder):
            self._ranking = Ranking(len(decoder.classes), top, self._policy, written or {})
            names = self._ranking.names(["known_share"])
        super().__init__(names + ["familiarity"] * has_familiarity, columns)

    def warn(self) -> None:
        texts, strange = self.counts["texts"], self.counts["unfamiliar"]
        self._decoder.warn_of_unknown(self.counts["blank"], self.counts["by_letters"], texts)
        if strange > max(_FAR_MORE * texts + 2 * (_FAR_MORE * texts) ** 0.5, _FEW):
            message = (
                f"{strange:,} of {texts:,} texts ({strange / texts:.0%}) are unfamiliar, where "
                f"training leads one to expect {UNFAMILIAR:.0%}. The model's scores and thresholds "
                f"may not hold for them. Read those of the lowest familiarity, and label some."
            )
            warnings.warn(message, DvcosWarning, stacklevel=2)

    def _cells(self, texts: Sequence[str]) -> list[list[Any]]:
        decoder, scored = self._decoder, self._score(texts)
        known = [round(share, 4) for share in scored.known]
        rows: list[list[Any]]
        if not isinstance(decoder, ClassDecoder):
            assert isinstance(decoder, NumberDecoder)
            decimals = decimals_for(decoder.range[1] - decoder.range[0])
            numbers = decoder.outputs(scored.scores).tolist()
            rows = [[round(x, decimals), share] for x, share in zip(numbers, known, strict=True)]
        elif not decoder.exclusive and self._top is None:  # One cell holds all the tags.
            pairs = zip(decoder.top(scored, None, self._policy), known, strict=True)
            rows = [[*self._as_lists(found), share] for found, share in pairs]
        else:
            pairs = zip(decoder.top(scored, self._ranking.ranks, Policy()), known, strict=True)
            rows = [self._ranking.cells(found, [share]) for found, share in pairs]
        for row, familiarity in zip(rows, scored.familiarity, strict=False):
            row.append(round(familiarity, 6))
        self.recent += (strange := [value < UNFAMILIAR for value in scored.familiarity])
        self.counts.update(
            blank=scored.blank, by_letters=scored.by_letters, unfamiliar=sum(strange)
        )
        return rows

    def _as_lists(self, found: Prediction) -> list[Any]:
        """An empty list would say that no tag applies, so a text that is turned away gets none."""
        if not self._policy.admits(found.familiarity):
            return [None, None]
        return [found.labels, [round(chance, 6) for chance in found.probabilities]]

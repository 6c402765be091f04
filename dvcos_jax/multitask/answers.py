"""The columns that one task of a multitask model adds to a text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.examples import as_inputs
from dvcos_jax.data.labels import typed_labels
from dvcos_jax.multitask.evaluate import decode_labels, to_predictions
from dvcos_jax.multitask.inputs import split_by_text
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.tasks import EITHER
from dvcos_jax.predictor.answers import Answerer, Ranking
from dvcos_jax.predictor.decoders import Policy, Prediction


class TaskAnswerer(Answerer):
    """Answers for one task. See `Ranking` for `top` and `policy`."""

    def __init__(
        self, model: MultitaskModel, task: str | None, top: int | None, policy: Policy
    ) -> None:
        spec = self.spec = model.spec(task)
        if (spec.by_word or not spec.classes) and (top or policy.min_confidence):
            gives = "a label for each word" if spec.by_word else "scores"
            raise DvcosError(f"{spec.name!r} gives {gives}. Leave out `top` and `min_confidence`.")
        if policy.min_familiarity:
            raise DvcosError("A multitask model has no familiarity. Leave out `min_familiarity`.")
        written = typed_labels(spec.classes) if spec.columns.get("typed_labels") else {}
        self._model, self._top, self._policy = model, top, policy
        self._ranking = Ranking(len(spec.classes), top, policy, written)
        super().__init__(self._ranking.names() if spec.classes else ["prediction"], spec.columns)

    def read(self, texts: Any) -> list[Any]:
        return as_inputs(super().read(texts), "texts", self.spec.layout)

    def warn(self) -> None:
        self._model.tokenizer.warn_of_cuts(self.counts["cut"], self.counts["texts"])

    def _read_one(self, text: Any, where: str) -> Any:
        if self.spec.by_word and not isinstance(text, Mapping):  # A list is then one of words.
            return text
        if self.spec.pairs is None or (self.spec.pairs == EITHER and isinstance(text, str)):
            return super()._read_one(text, where)
        if isinstance(text, str):
            raise DvcosError(f"{where} is one string, and this task takes pairs. Give a list of 2.")
        return tuple(self._parts(text, where, 2))

    def _cells(self, texts: Sequence[Any]) -> list[list[Any]]:
        outputs, cut = self._model.forward(list(texts), self.spec.name)
        self.counts["cut"] += cut
        found = to_predictions(self.spec, outputs)
        return list(map(self._row, split_by_text(found, texts) if self.spec.by_word else found))

    def _row(self, found: np.ndarray) -> list[Any]:
        """Returns one text's cells, from its score or its probabilities."""
        if not (spec := self.spec).classes:
            return [round(float(found), 6)]
        if spec.by_word:
            return [decode_labels(spec, found), _round(found.max(axis=1))]
        best = np.argsort(-found, kind="stable")
        if spec.has_tags and not self._top:
            tags = best[found[best] >= (self._policy.min_confidence or spec.threshold)]
            return [[spec.classes[c] for c in tags], _round(found[tags])]
        best = best[: self._ranking.ranks]
        return self._ranking.cells(
            Prediction([spec.classes[c] for c in best], found[best].tolist(), 1)
        )


def _round(probabilities: np.ndarray) -> list[float | None]:
    """Returns a list for one cell. A word that was cut off has no probability."""
    return [None if np.isnan(p) else round(p, 6) for p in probabilities.tolist()]

"""Numbers: the `Labels` of a regressor, which learns them as tags and reads them back from scores.

A few `knots` span the numbers. The tags say how far a number is above each knot, where it lies in
the whole range, and how near it is to each inner knot. A text may have a fraction of a tag.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.stack import fit_softmax
from dvcos_jax.classifier.targets import (
    Labels,
    OutOfFold,
    ScoreToExplain,
    Targets,
    stored_matrix,
)
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import as_numbers
from dvcos_jax.data.labels import LabelRules, label_matrix
from dvcos_jax.predictor.decoders import NumberDecoder, Scale

_MOST_KNOTS, _TEXTS_FOR_A_KNOT = 7, 10
_TEXTS_FOR_A_SOFTMAX = 500  # held-out ones
_SOFTMAX_PENALTY, _PARTS = 10.0, 5
_TOWARDS_USUAL = 10.0
_LARGEST = 1e100
_POINTS_ON_THE_WAY, _NUDGE = 16, 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class NumericLabels(NumberDecoder, Labels):
    """A number a text. Its `classes` are bands of the numbers; see `find_bands`.

    Attributes:
      numbers: the training texts', with NaN for each text that has none.
      usual_range: training takes a number beyond it for the nearest one within it.
    """

    numbers: np.ndarray
    usual_range: tuple[float, float] = (-np.inf, np.inf)

    C_factor: ClassVar[float] = 3.0
    noun: ClassVar[str] = "number"

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), numbers=self.numbers[rows])

    def stripped(self) -> Self:
        return replace(super().stripped(), numbers=np.empty(0))

    def sort_keys(self) -> Sequence[Any]:
        return self.numbers.tolist()

    def training_targets(self, weights: np.ndarray | None) -> Targets:
        return Targets(tags_of(self.numbers, self._knots()), False, weights)

    def describe(self, texts: int) -> str:
        return f"regressor: {texts:,} texts"

    def keeps_classes(self, labelled: np.ndarray) -> bool:
        return False

    def calibrated(
        self, held_out: OutOfFold, labelled: np.ndarray, weights: np.ndarray | None
    ) -> Self:
        rows, scores = held_out
        of_labelled = None if weights is None else weights[labelled]
        mean = float(np.average(self._usual_numbers()[labelled], weights=of_labelled))
        numbers, counted = (
            self.numbers[rows],
            np.ones(len(rows)) if weights is None else weights[rows],
        )
        scale = _fit_scale(self._knots(), self.damping, mean, scores, numbers, counted)
        return replace(
            self, fitted_scale=scale, outcomes=np.stack([scale.numbers(scores), numbers])
        )

    def to_explain(self, scores: np.ndarray, bias: np.ndarray, label: Any) -> ScoreToExplain:
        slopes = _slopes(self.scale, bias, scores[0])
        number, start = self.outputs(np.stack([scores[0], bias])).tolist()
        return ScoreToExplain(None, None, number, start, lambda x: x @ slopes)

    def label_of(self, row: int) -> Any:
        has_one = row < len(self.numbers) and not np.isnan(self.numbers[row])
        return float(self.numbers[row]) if has_one else None

    def truth(
        self, y: Any, texts: int, remembered: Mapping[str, Any], settings: Any = None
    ) -> list[Any]:
        numbers = as_numbers(y, texts, LabelRules.of(settings, {"range": self.range, **remembered}))
        return [None if math.isnan(number) else number for number in numbers.tolist()]

    def losses(self, held_out: OutOfFold) -> np.ndarray:
        return (self.outputs(held_out.scores) - self._usual_numbers()[held_out.rows]) ** 2

    def doubts(self, held_out: OutOfFold) -> tuple[np.ndarray, list[Any], list[Any]]:
        found, own = self.outputs(held_out.scores), self.numbers[held_out.rows]
        return np.abs(found - own), found.tolist(), own.tolist()

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        fields, arrays = super().to_stored()
        bands = len(self.classes)
        arrays |= stored_matrix("confusion", sparse.csr_array((bands, bands), dtype=np.int64))
        if len(self.numbers):
            arrays["document_numbers"] = self.numbers
        return fields, arrays | {
            "scale_knots": self.scale.knots,
            "scale_softmax": self.scale.softmax,
            "scale_blend": self.scale.blend,
            "scale_mean": self.scale.mean,
        }

    @classmethod
    def from_stored(cls, bands: Labels, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            classes=bands.classes,
            label_matrix=bands.label_matrix,
            outcomes=bands.outcomes,
            prior=bands.prior,
            damping=bands.damping,
            numbers=arrays.get("document_numbers", np.empty(0)),
            fitted_scale=Scale.from_stored(arrays),
        )

    def _usual_numbers(self) -> np.ndarray:
        return np.clip(self.numbers, *self.usual_range)

    def _knots(self) -> np.ndarray:
        return knots_of(self._usual_numbers()[~np.isnan(self.numbers)])


def _fit_scale(
    knots: np.ndarray,
    damping: np.ndarray,
    mean: float,
    scores: np.ndarray,
    numbers: np.ndarray,
    weights: np.ndarray,
) -> Scale:
    """Fits the softmax and the blend to the `scores` and the `numbers` of held-out texts."""
    from scipy.optimize import nnls

    numbers = np.clip(numbers, knots[0], knots[-1])
    usual = np.array([1.0, 1.0, len(scores) >= _TEXTS_FOR_A_SOFTMAX])
    softmax = np.zeros((scores.shape[1] + 1, len(knots)))
    scale = Scale(knots, softmax, usual / usual.sum(), damping, np.array([mean]))
    estimates = scale.estimates(scores)
    if usual[-1]:
        nearness = _nearness(numbers, knots)

        def fitted_to(rows: np.ndarray) -> Scale:
            found = fit_softmax(scores[rows], nearness[rows], weights[rows], _SOFTMAX_PENALTY)
            return scale._replace(softmax=found)

        # On its own texts the softmax would look too good beside the other two.
        parts = np.arange(len(scores)) % _PARTS
        for part in range(_PARTS):
            estimates[parts == part] = fitted_to(parts != part).estimates(scores[parts == part])
        scale = fitted_to(parts >= 0)
    errors = (estimates - numbers[:, None])[:, usual > 0]
    if not errors.any():
        return scale
    errors *= np.sqrt(weights / np.mean(errors**2))[:, None]
    # The shares minimise the squared error. A heavy last row holds their sum at 1.
    pull, heavy = _TOWARDS_USUAL**0.5, 100 * math.sqrt(len(errors))
    count = errors.shape[1]
    rows = np.vstack([errors, pull * np.eye(count), np.full(count, heavy)])
    shares, _ = nnls(rows, np.hstack([0 * numbers, np.full(count, pull / count), heavy]))
    return scale._replace(blend=np.pad(shares / shares.sum(), (0, len(usual) - count)))


def _slopes(scale: Scale, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Returns a factor on each score, by which their changes add up to the number's change.

    These are the mean slopes on the way from `start` to `end` (Sundararajan et al. 2017).
    """
    change = np.asarray(end - start, np.float64)
    way = start + np.outer((np.arange(_POINTS_ON_THE_WAY) + 0.5) / _POINTS_ON_THE_WAY, change)
    nudges = _NUDGE * np.eye(len(change))
    rises = [np.mean(scale.numbers(way + nudge) - scale.numbers(way - nudge)) for nudge in nudges]
    slopes = np.array(rises) / (2 * _NUDGE)
    missed = np.diff(scale.numbers(np.stack([start, end])))[0] - slopes @ change
    return slopes + missed * change / (change @ change or 1)


def find_bands(numbers: np.ndarray) -> NumericLabels:
    """Sorts the numbers into a few bands, for the steps that need classes. A NaN is in none.

    Those steps assign the folds, weight the n-grams, tune an encoder and measure familiarity.
    """
    rows = np.flatnonzero(~np.isnan(numbers))
    distinct, places, sizes = np.unique(numbers[rows], return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        raise DvcosError(
            f"Every text has the number {distinct[0]:g}, so there is nothing to learn. Add texts "
            f"with other numbers, or check that these are the numbers."
        )
    if np.abs(distinct).max() > _LARGEST or distinct[-1] - distinct[0] < 1 / _LARGEST:
        raise DvcosError(
            f"The numbers run from {distinct[0]:g} to {distinct[-1]:g}, whose squares cannot be "
            f"worked with. Give them in another unit."
        )
    bands, count = np.arange(len(distinct)), _count_knots(rows)
    if len(distinct) > count:
        middle_ranks = (np.cumsum(sizes) - sizes / 2) / len(rows)
        _, bands = np.unique((count * middle_ranks).astype(int), return_inverse=True)
    ends = [distinct[bands == band][[0, -1]].tolist() for band in range(bands[-1] + 1)]
    names = [_band_name(low, high, 4) for low, high in ends]
    if len(set(names)) < len(names):
        names = [_band_name(low, high, 17) for low, high in ends]
    band_of = dict(zip(rows.tolist(), bands[places].tolist(), strict=True))
    lists = [[band_of[row]] if row in band_of else [] for row in range(len(numbers))]
    matrix = label_matrix(lists, range(len(names)))
    return NumericLabels(classes=np.array(names), label_matrix=matrix, numbers=numbers)


def knots_of(numbers: np.ndarray) -> np.ndarray:
    """Returns the distinct numbers if they are few, and else some evenly spaced in rank."""
    distinct = np.unique(numbers)
    if len(distinct) <= _count_knots(numbers):
        return distinct
    return np.unique(np.quantile(numbers, np.linspace(0, 1, _count_knots(numbers))))


def tags_of(numbers: np.ndarray, knots: np.ndarray) -> sparse.csr_array:
    """Returns how much of each tag each number has. A NaN has none."""
    in_range = _above(numbers, knots[[0, -1]])
    tags = np.hstack([_above(numbers, knots), in_range, _nearness(numbers, knots)[:, 1:-1]])
    return sparse.csr_array(np.nan_to_num(tags), dtype=np.float32)


def _band_name(low: float, high: float, digits: int) -> str:
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"


def _count_knots(numbers: np.ndarray) -> int:
    return int(np.clip(len(numbers) // _TEXTS_FOR_A_KNOT, 2, _MOST_KNOTS))


def _above(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Returns the share of each gap between two knots that lies below each number."""
    return np.clip((numbers[:, None] - knots[:-1]) / np.diff(knots), 0, 1)


def _nearness(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Shares each number between the knots on its two sides, so that their mean is the number."""
    return -np.diff(_above(numbers, knots), axis=1, prepend=1, append=0)

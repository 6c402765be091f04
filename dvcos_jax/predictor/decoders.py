"""Turns a model's scores into probabilities, labels, tags or numbers, for any number of texts."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.settings.fields import Rule, whole

WAS_SHRUNK = "This model was shrunk, and has no {}. Use the whole model for that."
_NEEDS_A_NEW_FIT = "This model is from before familiarity, which needs a new fit. Train it again."
_TOO_FEW_TO_MEASURE = (
    "This model has no familiarity: too few distinct texts could be held out to measure it by. "
    "Train it on more texts of each class."
)
UNFAMILIAR = 0.05  # A familiarity under this is low, and so many usual texts have one.
_RANKS, _SHARE = (
    whole(1).or_else(None),
    Rule(lambda x: 0 <= x <= 1, "from 0 to 1"),
)


class Policy(NamedTuple):
    """When a classifier abstains: below either of these, a text gets no label."""

    min_confidence: float = 0
    min_familiarity: float = 0

    @classmethod
    def stated(cls, min_confidence: Any, min_familiarity: Any) -> "Policy | None":
        """Checks a caller's values. If there are none, the model's own policy stands."""
        if min_confidence is None and min_familiarity is None:
            return None
        values = [0 if value is None else value for value in (min_confidence, min_familiarity)]
        for name, value in zip(cls._fields, values, strict=True):
            _SHARE.check(name, value)
        return cls(*map(float, values))

    def admits(self, familiarity: Any) -> Any:
        return not self.min_familiarity or familiarity >= self.min_familiarity


NO_POLICY = Policy()


class TextScores(NamedTuple):
    """What a model makes of some texts.

    Attributes:
      scores: `[texts, scored classes]`.
      known: the share of each text's n-grams that the model knows. It is empty unless asked for.
      familiarity: each text's. It is empty unless asked for, and where the model has none.
      blank: the number of texts that get the prior.
      by_letters: the number that are scored by their letters alone.
    """

    scores: np.ndarray
    known: Sequence[float]
    familiarity: Sequence[float]
    blank: int
    by_letters: int


class Prediction(NamedTuple):
    """What `predict_top` gives for one text.

    Attributes:
      labels: the likeliest first.
      probabilities: one for each of those labels.
      known: the share of the text's n-grams that the model knows.
      familiarity: as the method of that name gives it, or `None` if the model has none.
    """

    labels: list[Any]
    probabilities: list[float]
    known: float
    familiarity: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder(ABC):
    """The way from scores to answers. `prior` and `damping` are the `LinearModel`'s."""

    prior: np.ndarray = field(default_factory=lambda: np.zeros(1))
    damping: np.ndarray = field(default_factory=lambda: np.ones(1))
    policy: Policy = NO_POLICY  # as `evaluate --save` has stored it

    fallback: ClassVar[str] = "the class prior"  # what a text gets if nothing in it is known

    @property
    def exclusive(self) -> bool:
        """Whether a text is in one class or band, and no more."""
        return True

    @property
    def is_binary(self) -> bool:
        """Whether there are two exclusive classes, so that one score decides."""
        return False

    @property
    def softmax(self) -> bool:
        """Whether the scores share a softmax. Otherwise each has a sigmoid of its own."""
        return False

    @abstractmethod
    def outputs(self, scores: np.ndarray) -> np.ndarray:
        """Turns scores into probabilities `[texts, classes]`, or into numbers `[texts]`."""

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Returns each text's label, tags or number."""
        return self.outputs(scores)

    def checked_scores(self, scored: TextScores) -> np.ndarray:
        """Returns the scores, and warns of texts that have no known n-gram."""
        if scored.blank or scored.by_letters:
            self.warn_of_unknown(scored.blank, scored.by_letters, len(scored.scores))
        return scored.scores

    def warn_of_unknown(self, blank: int, by_letters: int, texts: int) -> None:
        """Warns of the texts that `TextScores` counts."""
        warn_of_unknown(blank, texts, self.fallback)
        warn_of_unknown(by_letters, texts, "a guess from their letters")


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassDecoder(Decoder):
    """One class a text, or any number of tags.

    Attributes:
      classes: the classes or the tags.
      form: in which predictions go back to the user: a `single` label a text, a list of `tags`, or
        a row of a `matrix` of zeros and ones, as in scikit-learn.
      always_tagged: whether every labelled training text is in some class.
    """

    classes: np.ndarray
    form: str = "single"
    always_tagged: bool = True

    @property
    def exclusive(self) -> bool:
        return self.form == "single"

    @property
    def is_binary(self) -> bool:
        return self.exclusive and len(self.classes) == 2

    @property
    def softmax(self) -> bool:
        return self.exclusive and not self.is_binary

    def outputs(self, scores: np.ndarray) -> np.ndarray:
        if not self.exclusive:
            return _tag_probabilities(scores, self.damping)
        return _sigmoid(np.hstack([-scores, scores])) if self.is_binary else _softmax(scores)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        if self.softmax:  # It keeps the order of the scores.
            return self.classes[scores.argmax(axis=1)]
        return self.decode(self.choose(self.outputs(scores)))

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Marks each text's predicted classes in a boolean matrix.

        That is the likeliest class; or each tag that is likelier than not, and at least one if
        every training text had one.
        """
        chosen = (probabilities > 0.5) & (not self.exclusive)
        if self.always_tagged:
            chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
        return chosen

    def apply_threshold(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        """Marks the labels that each text gets: its likeliest, or its tags, if they reach it."""
        reached = probabilities.astype(float) >= threshold
        if self.exclusive or not threshold:
            return self.choose(probabilities) & reached
        return reached

    def decode(self, chosen: np.ndarray) -> np.ndarray:
        """Turns what `choose` gives into labels, in the form that the user gave."""
        if self.exclusive:
            return self.classes[chosen.argmax(axis=1)]
        if self.form == "matrix":
            return chosen.astype(int)
        return np.fromiter((self.classes[row].tolist() for row in chosen), object, len(chosen))

    def top(self, scored: TextScores, k: int | None, policy: Policy) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, less those that the policy turns away."""
        found, least = self.outputs(scored.scores), policy.min_confidence
        if policy.min_familiarity and len(scored.familiarity) < len(found):
            raise DvcosError("This model has no familiarity. Leave out `min_familiarity`.")
        counts = self.apply_threshold(found, least).sum(axis=1) if k is None else [k] * len(found)
        familiarities: Sequence[float | None] = scored.familiarity or [None] * len(found)
        predictions = []
        rows = zip(found, counts, scored.known, familiarities, strict=True)
        for chances, count, share, familiarity in rows:
            best = np.argsort(-chances, kind="stable")[: count * policy.admits(familiarity)]
            best = best[chances[best].astype(float) >= least]
            names = self.classes[best].tolist()
            predictions.append(Prediction(names, chances[best].tolist(), share, familiarity))
        return predictions


class Scale(NamedTuple):
    """Reads a number from the tags' scores, as a blend of three estimates within the knots' range.

    `classifier.regression` says what the tags are.

    Attributes:
      knots: rising numbers, from the lowest usual one of training to the highest.
      softmax: `[tags + 1, knots]`, the weights and the bias of a softmax over the knots.
      blend: the estimates' shares, which add up to 1.
      damping: `[1]`; see `Stack`.
      mean: `[1]`, that of the training numbers.
    """

    knots: np.ndarray
    softmax: np.ndarray
    blend: np.ndarray
    damping: np.ndarray
    mean: np.ndarray

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> "Scale":
        names = "scale_knots", "scale_softmax", "scale_blend", "linear_damping", "scale_mean"
        return cls(*(arrays[name] for name in names))

    def numbers(self, scores: np.ndarray) -> np.ndarray:
        """Returns a number for each row of the tags' scores."""
        return np.clip(self.estimates(scores) @ self.blend, self.knots[0], self.knots[-1])

    def estimates(self, scores: np.ndarray) -> np.ndarray:
        scores = np.asarray(scores, np.float64)
        chances = _tag_probabilities(scores, self.damping)
        low, gaps = self.knots[0], np.diff(self.knots)
        by_steps = low + chances[:, : len(gaps)] @ gaps
        by_range = low + chances[:, len(gaps)] * gaps.sum()
        nearness = _softmax(scores @ self.softmax[:-1] + self.softmax[-1])
        return np.stack([by_steps, by_range, nearness @ self.knots], axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberDecoder(Decoder):
    """A number a text. It has a `fitted_scale` once the model is calibrated."""

    fitted_scale: Scale | None = None

    fallback: ClassVar[str] = "the mean"

    @property
    def scale(self) -> Scale:
        assert self.fitted_scale is not None
        return self.fitted_scale

    @property
    def range(self) -> list[float]:
        """The lowest and the highest number that can be predicted."""
        return self.scale.knots[[0, -1]].tolist()

    def outputs(self, scores: np.ndarray) -> np.ndarray:
        """A blank text has the prior's scores, and gets the mean."""
        is_blank = (scores == self.prior).all(axis=1)
        return np.where(is_blank, self.scale.mean, self.scale.numbers(scores))


def decoder_from_stored(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Decoder:
    prior, damping = arrays["linear_prior"], arrays["linear_damping"]
    if fields["kind"] == "regressor":
        return NumberDecoder(prior=prior, damping=damping, fitted_scale=Scale.from_stored(arrays))
    return ClassDecoder(
        prior=prior,
        damping=damping,
        classes=label_array(fields["labels"]),
        form=fields["label_form"],
        always_tagged=fields["always_tagged"],
        policy=Policy(**fields.get("policy", {})),
    )


def is_plain(label: Any) -> bool:
    """Whether JSON holds the label as it is."""
    return type(label) in (str, bool, int, float)


def label_array(labels: list[Any]) -> np.ndarray:
    """Returns an array of NumPy's own type where that changes no label, and else of objects."""
    if len(set(map(type, labels))) == 1 and is_plain(labels[0]):
        array = np.array(labels)
        if list(map(repr, array.tolist())) == list(map(repr, labels)):
            return array
    return np.fromiter(labels, object, len(labels))


def check_top(k: Any, min_confidence: Any, min_familiarity: Any) -> Policy | None:
    """Checks the arguments of `predict_top`, and returns any policy that they state."""
    _RANKS.check("k", k)
    return Policy.stated(min_confidence, min_familiarity)


def decimals_for(span: float, digits: int = 7) -> int:
    """Returns the decimal places that show so many digits of numbers which range over `span`."""
    return max(digits - 1 - math.floor(math.log10(span)), 0)


def warn_of_unknown(unknown: int, texts: int, fate: str) -> None:
    """Warns of texts that have no known n-gram. Their `fate` is what they get instead."""
    if unknown:
        message = f"{unknown:,} of {texts:,} texts have no known n-gram, and get {fate}."
        warnings.warn(message, DvcosWarning, stacklevel=3)


def why_no_familiarity(is_shrunk: bool, has_outcomes: bool) -> str:
    """`has_outcomes` says whether the model keeps how it did on its held-out texts."""
    if is_shrunk:
        return WAS_SHRUNK.format("familiarity")
    return _TOO_FEW_TO_MEASURE if has_outcomes else _NEEDS_A_NEW_FIT


def mix_scores(
    typed: np.ndarray, corrected: np.ndarray, weight: float, softmax: bool
) -> np.ndarray:
    """Returns the scores whose probabilities are a mixture, with that `weight` on `corrected`."""
    if weight == 1:
        return corrected
    both = np.array([typed, corrected])
    shares = np.log([[[1 - weight]], [[weight]]])
    if softmax:
        logs = np.logaddexp(*(shares + (both - np.logaddexp.reduce(both, axis=2, keepdims=True))))
        return (logs - logs.mean(axis=1, keepdims=True)).astype(typed.dtype)
    yes, no = (np.logaddexp(*(shares - np.logaddexp(0, x))) for x in (-both, both))
    return (yes - no).astype(typed.dtype)


def _tag_probabilities(scores: np.ndarray, damping: np.ndarray) -> np.ndarray:
    return _sigmoid(np.where(scores > 0, damping * scores, scores))


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-scores))


def _softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)

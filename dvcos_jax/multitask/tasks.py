"""A task as a user gives it, and what a trained model keeps of it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from dvcos_jax.data.columns import Layout, PairLayout, TextOrPairLayout, WordLayout
from dvcos_jax.data.examples import ANY_SCORE
from dvcos_jax.data.labels import LabelRules, label_matcher, plain_value
from dvcos_jax.data.soft_labels import SoftLabel
from dvcos_jax.data.tables import as_text
from dvcos_jax.data.word_tags import scheme_of
from dvcos_jax.settings.fields import Rule, one_of

TAGS, WORDS = "multilabel", "token_classification"
POSITIVES, SIMCSE, MASKED_LM = UNLABELLED = "positive_pairs", "simcse", "masked_lm"
KIND = one_of(
    "classification", "pair_classification", "scored_pairs", "regression", TAGS, WORDS, *UNLABELLED
)
EITHER = "either"  # as `pairs`, for a head from transformers, which reads a text or a joint pair
CUSTOM = "custom"  # the name of a metric of the user's own
PAIRED = ("pair_classification", "scored_pairs")
SCORED = ("scored_pairs", "regression")
# A task's options that a file or a flag can state.
OPTIONS = ("weight", "range", "pairs", "batch_loss", "class_weight", "metric")
_METRICS = {
    POSITIVES: ("mrr", "recall_at_1"),
    SIMCSE: ("spearman", "pearson"),
    MASKED_LM: ("masked_accuracy",),
}
RANGE = Rule(
    lambda x: (
        isinstance(x, list | tuple)
        and len(x) == 2
        and all(isinstance(end, Real) for end in x)
        and -math.inf < x[0] < x[1] < math.inf
    ),
    "the lowest score and the highest, as in [0, 5]",
)


def class_matcher(classes: Sequence[Any], exact: bool = False) -> Callable[[Any], Any]:
    """Does `label_matcher`. Where transformers has named the classes, 0 stands for LABEL_0."""
    match = label_matcher(classes, exact)
    if not all(re.fullmatch(r"LABEL_\d+", str(name)) for name in classes):
        return match
    return lambda x: name if (name := f"LABEL_{plain_value(as_text(x))}") in classes else match(x)


def layout_for(kind: str, **options: Any) -> Layout:
    """Returns the way to read the examples of a task of this kind."""
    if kind in (*PAIRED, POSITIVES):
        return PairLayout(**options)
    return WordLayout(**options) if kind == WORDS else Layout(**options, tagged=kind == TAGS)


@dataclass(frozen=True, eq=False)
class Task:
    """Describes one thing for `train` to learn, with its examples.

    Examples are `(texts, labels)`, and a pair is a row of two texts. A class may be a soft label,
    such as `{"pos": 0.7, "neg": 0.3}`. A kind that has no labels takes only the texts.

    >>> mood = Task("mood", "classification", (["a good film", "a bad film"], ["pos", "neg"]))
    >>> pairs = [("cats nap", "cats doze"), ("cats nap", "dogs bark")]
    >>> near = Task("near", "scored_pairs", (pairs, [4.5, 1.0]), range=(0, 5))
    >>> search = Task("search", "positive_pairs", [("cats nap", "cats doze")])

    Args:
      name: by which the trained model knows it.
      kind: `"classification"` gives a text one label, `"multilabel"` a list of tags, `"regression"`
        a score, and `"token_classification"` a list with a label for each of its words.
        `"pair_classification"` and `"scored_pairs"` give a pair a label or a score.
        `"positive_pairs"`, `"simcse"` and `"masked_lm"` need no labels.
      train: the examples to learn from.
      dev: those that choose the best model. By default a tenth of `train` is held out. For
        `"simcse"`, they are pairs with scores.
      groups: a value for each example of `train`, or None where it has none. Examples with one
        value are held out together.
      missing_label: a label, or a list of them, that marks an example or a word as unlabelled,
        beside None and the usual placeholders.
      exact_labels: whether every other label is taken as it is typed.
      first: examples to train on alone, before all the tasks, with the same labels.
      weight: a factor on the loss.
      range: the lowest and the highest possible score. By default, those of `train`, but for
        a few far-out ones, which then train as if they lay at its ends.
      pairs: `"ordered"`, `"joint"`, `"towers"` or `"report"`, in place of that setting for this
        task alone.
      head: `head(width, outputs, rngs)` makes an NNX module, which takes one example's vectors
        `[1 or 2, width]` and a dropout key or `None` to `[outputs]` logits. A score has one logit.
        For words, each word is an example.
      loss: `loss(logits, class_number)`, `loss(logits, zeros_and_ones)` for tags, or
        `loss(score, true_score)`, for one example.
      batch_loss: `"cosent"`, or a function of a whole `losses.Batch`. If that reads only the
        vectors, the head learns from those by the usual loss.
      class_weight: `"balanced"`, or a dict from a label to a factor on its examples' loss.
      metric: the name of the dev score that picks the epoch, or `metric(labels, predictions)`,
        which is higher for a better model.
    """

    name: str
    kind: str
    train: Any = field(repr=False)
    dev: Any = field(default=None, repr=False)
    _: KW_ONLY
    first: Any = field(default=None, repr=False)
    weight: float = 1.0
    range: tuple[float, float] | None = None
    pairs: str | None = None
    head: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    groups: Any = field(default=None, repr=False)
    missing_label: Any = None
    exact_labels: bool = False
    batch_loss: str | Callable[..., Any] | None = None
    class_weight: str | Mapping[Any, float] | None = None
    metric: str | Callable[..., float] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FileTask(Task):
    """A task that was read from files: a benchmark, or one of a task file."""

    columns: Mapping[str, Any] = field(repr=False)  # see `Layout.remembered`
    # A benchmark of how alike two texts are has no order to read, and is scored by correlation.
    is_similarity: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class TaskSpec:
    """What a model keeps of a task: all that its head and its predictions need, and no examples.

    The fields are saved under their own names, and those with a default only where they differ.
    """

    name: str
    kind: str
    pairs: str | None  # none for single texts
    classes: tuple[Any, ...]  # none for scores
    range: tuple[float, float] | None  # none for a score that is the head's own output
    range_is_stated: bool
    custom_head: bool
    columns: Mapping[str, Any] = field(compare=False)  # see `Layout.remembered`
    temperature: float = field(default=1.0, compare=False)  # divides the logits, to calibrate them
    threshold: float = field(default=0.5, compare=False)  # the least probability of a chosen tag
    by_error: bool = field(default=False, compare=False)  # for scores, and not by correlation
    windowed: bool = False  # whether long texts are read in windows, and a word after its marks
    activation: str | None = None  # in a head with a dense layer, as transformers' have
    stated_metric: str | None = field(default=None, compare=False)

    @property
    def has_tags(self) -> bool:
        """Whether an example may have any number of the classes."""
        return self.kind == TAGS

    @property
    def by_word(self) -> bool:
        """Whether each word of a text has its own class."""
        return self.kind == WORDS

    @property
    def is_masked(self) -> bool:
        """Whether it predicts hidden tokens."""
        return self.kind == MASKED_LM

    @property
    def by_cosine(self) -> bool:
        """Whether it has no head, and a pair's score is the cosine of its vectors."""
        return self.kind in (POSITIVES, SIMCSE)

    @property
    def scores_without_labels(self) -> bool:
        return self.kind in (POSITIVES, MASKED_LM)

    @property
    def parts(self) -> int:
        """How many vectors the encoder gives for one example."""
        return 1 if self.pairs in (None, "joint", EITHER) else 2

    @property
    def outputs(self) -> int:
        """How many logits the head gives: one for each class, or one for a score."""
        return len(self.classes) or 1

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the dev scores that may choose the best epoch, the usual one first."""
        if self.kind in _METRICS:
            return _METRICS[self.kind]
        if not self.classes:
            errors, correlations = ("mae", "rmse"), ("pearson", "spearman")
            return errors + correlations if self.by_error else correlations + errors
        if self.by_word:
            of_entities = "entity_f1", "entity_precision", "entity_recall"
            return (*(of_entities if scheme_of(self.classes) else ()), "word_accuracy")
        return ("micro_f1", "precision_at_1") * self.has_tags + ("accuracy", "macro_f1")

    @property
    def metric(self) -> str:
        """The name of the dev score by which the best epoch is chosen."""
        return self.stated_metric or self.metrics[0]

    @property
    def is_error(self) -> bool:
        """Whether that score is better where it is lower."""
        return self.metric in ("mae", "rmse")

    @property
    def layout(self) -> Layout:
        """How examples to predict or to score are read: by the columns and rules of training."""
        if self.pairs == EITHER:
            return TextOrPairLayout(remembered=self.columns, tagged=self.has_tags)
        kind = "scored_pairs" if self.kind == SIMCSE else self.kind
        return layout_for(kind, remembered=self.columns)

    @property
    def allowed_scores(self) -> tuple[float, float] | None:
        """The range in which true scores must lie, or None if it has classes.

        A range that was only inferred from the training scores binds no other examples.
        """
        if self.classes:
            return None
        return self.range if self.range_is_stated else ANY_SCORE

    def label_matcher(self) -> Callable[[Any], Any]:
        """Returns a function from a label to the class that it stands for, if there is one."""
        match = class_matcher(self.classes, LabelRules.of(None, self.columns).exact_labels)
        return lambda label: match(label.likeliest if isinstance(label, SoftLabel) else label)

    def match_labels(self, labels: list[Any]) -> list[Any]:
        match = self.label_matcher()
        if self.has_tags or self.by_word:
            return [tuple(map(match, row)) for row in labels]
        return list(map(match, labels))

"""A task as a user gives it, and what a trained model keeps of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from dvcos_jax.data.columns import Layout, PairLayout, WordLayout
from dvcos_jax.data.examples import ANY_SCORE
from dvcos_jax.data.labels import LabelRules, label_matcher
from dvcos_jax.data.word_tags import scheme_of
from dvcos_jax.settings.fields import Rule, one_of

TAGS, WORDS = "multilabel", "token_classification"
KIND = one_of("classification", "pair_classification", "scored_pairs", "regression", TAGS, WORDS)
PAIRED = ("pair_classification", "scored_pairs")
SCORED = ("scored_pairs", "regression")
RANGE = Rule(
    lambda x: (
        isinstance(x, list | tuple)
        and len(x) == 2
        and all(isinstance(end, Real) for end in x)
        and -math.inf < x[0] < x[1] < math.inf
    ),
    "the lowest score and the highest, as in [0, 5]",
)


def layout_for(kind: str, **options: Any) -> Layout:
    """Returns the way to read the examples of a task of this kind."""
    if kind in PAIRED:
        return PairLayout(**options)
    return WordLayout(**options) if kind == WORDS else Layout(**options, tagged=kind == TAGS)


@dataclass(frozen=True, eq=False)
class Task:
    """Describes one thing for `train` to learn, with its examples.

    Examples are `(texts, labels)`, and a pair is a row of two texts.

    >>> mood = Task("mood", "classification", (["a good film", "a bad film"], ["pos", "neg"]))
    >>> pairs = [("cats nap", "cats doze"), ("cats nap", "dogs bark")]
    >>> near = Task("near", "scored_pairs", (pairs, [4.5, 1.0]), range=(0, 5))

    Args:
      name: by which the trained model knows it.
      kind: `"classification"` gives a text one label, `"multilabel"` a list of tags, `"regression"`
        a score, and `"token_classification"` a list with a label for each of its words.
        `"pair_classification"` and `"scored_pairs"` give a pair a label or a score.
      train: the examples to learn from.
      dev: those that choose the best model. By default a tenth of `train` is held out.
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
    """

    name: str
    kind: str
    train: tuple[Any, Any] = field(repr=False)
    dev: tuple[Any, Any] | None = field(default=None, repr=False)
    _: KW_ONLY
    first: tuple[Any, Any] | None = field(default=None, repr=False)
    weight: float = 1.0
    range: tuple[float, float] | None = None
    pairs: str | None = None
    head: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    groups: Any = field(default=None, repr=False)
    missing_label: Any = None
    exact_labels: bool = False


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
    range: tuple[float, float] | None
    range_is_stated: bool
    custom_head: bool
    columns: Mapping[str, Any] = field(compare=False)  # see `Layout.remembered`
    temperature: float = field(default=1.0, compare=False)  # divides the logits, to calibrate them
    threshold: float = field(default=0.5, compare=False)  # the least probability of a chosen tag
    by_error: bool = field(default=False, compare=False)  # for scores, and not by correlation
    windowed: bool = False  # whether long texts are read in windows, and a word after its marks

    @property
    def has_tags(self) -> bool:
        """Whether an example may have any number of the classes."""
        return self.kind == TAGS

    @property
    def by_word(self) -> bool:
        """Whether each word of a text has its own class."""
        return self.kind == WORDS

    @property
    def parts(self) -> int:
        """How many sequences the encoder reads for one example."""
        return 1 if self.pairs in (None, "joint") else 2

    @property
    def outputs(self) -> int:
        """How many logits the head gives: one for each class, or one for a score."""
        return len(self.classes) or 1

    @property
    def metric(self) -> str:
        """The name of the dev score by which the best epoch is chosen."""
        if not self.classes:
            return "mae" if self.by_error else "pearson"
        if self.by_word:
            return "entity_f1" if scheme_of(self.classes) else "word_accuracy"
        return "micro_f1" if self.has_tags else "accuracy"

    @property
    def layout(self) -> Layout:
        """How its examples are read: by the columns and the rules for labels of its training."""
        return layout_for(self.kind, remembered=self.columns)

    @property
    def allowed_scores(self) -> tuple[float, float] | None:
        """The range in which true scores must lie, or None if it has classes.

        A range that was only inferred from the training scores binds no other examples.
        """
        if self.classes:
            return None
        return self.range if self.range_is_stated else ANY_SCORE

    def match_labels(self, labels: list[Any]) -> list[Any]:
        """Returns each label as the class that it stands for, if there is one."""
        match = label_matcher(self.classes, LabelRules.of(None, self.columns).exact_labels)
        if self.has_tags or self.by_word:
            return [tuple(map(match, row)) for row in labels]
        return list(map(match, labels))

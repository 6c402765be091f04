"""A task as a user gives it, and what a trained model keeps of it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from dvcos_jax.data.layout import Layout, PairLayout, WordLayout
from dvcos_jax.data.schemes import scheme_of
from dvcos_jax.settings.rules import one_of

TAGS, WORDS = "multilabel", "token_classification"
KIND = one_of("classification", "pair_classification", "scored_pairs", "regression", TAGS, WORDS)
PAIRED = ("pair_classification", "scored_pairs")
SCORED = ("scored_pairs", "regression")


def layout_for(kind: str, **options: Any) -> Layout:
    """Returns the way to read a file for a task of this kind."""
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
    _columns: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # A benchmark of how alike two texts are has no order to read, and is judged by correlation.
    _is_similarity: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class TaskSpec:
    """What a model keeps of a task: all that its head and its predictions need, and no examples."""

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

"""A task as a user gives it, and what a trained model keeps of it."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import (
    as_column,
    as_rows,
    as_text_rows,
    as_texts,
    column_names,
    remembered_columns,
)
from dvcos_jax.data.columns import Layout, PairLayout, WordLayout
from dvcos_jax.data.examples import Examples, GroupedExamples, Labelling, labelled_examples
from dvcos_jax.data.labels import LabelRules, label_matcher
from dvcos_jax.data.numeric import parse_numbers
from dvcos_jax.data.tables import is_missing
from dvcos_jax.data.word_tags import joined, scheme_of, tags_of_words
from dvcos_jax.settings.fields import one_of

# FROM multitask.tasks:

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


# FROM multitask.examples: Checks the texts and labels that a user gives a task, for training and
# for prediction.


def as_inputs(texts: Any, name: str, kind: str, columns: Mapping[str, Any]) -> list[Any]:
    """Returns strings, or pairs of them. Of a data frame, it takes the `columns` of training."""
    texts = remembered_columns(texts, columns, name)
    if kind == WORDS:
        rows = as_text_rows(texts, name, "texts")
        if getattr(texts, "shape", ())[1:] == (1,):  # a data frame's one column
            rows = [cell for (cell,) in rows]
        rows = [_joined(row, f"{name}[{number}]") for number, row in enumerate(rows)]
        as_texts(rows, name)  # Its copies of the texts would not know their words.
        return rows
    if kind not in PAIRED:
        return as_texts(texts, name)
    rows = as_text_rows(texts, name, "pairs")
    for number, row in enumerate(rows):
        if not isinstance(row, list | tuple) or len(row) != 2:
            raise DvcosError(
                f"{name}[{number}] is {row!r:.40}, and this task takes pairs. Give each as "
                f"(first, second), as zip does."
            )
    as_texts(rows, name)  # This checks the texts within the pairs.
    return list(map(tuple, rows))


def training_set(task: Task, scores: Sequence[float] | None) -> GroupedExamples:
    """Checks a task's `train` and `groups`, and finds what its model must remember of them."""
    rules = LabelRules.of(task, task._columns)
    examples, kept, of_numbers = _checked(task.train, "train", task.kind, rules, scores, None)
    columns = (dict(task._columns) or column_names(*task.train)) | rules.to_remember() | of_numbers
    if task.groups is None:
        return GroupedExamples(examples, columns, None)
    groups = as_column(task.groups, "groups", len(as_rows(task.train[1], "labels", "labels")))
    return GroupedExamples(examples, columns, [groups[number] for number in kept])


def as_examples(
    given: Any,
    name: str,
    kind: str,
    scores: Sequence[float] | None,
    columns: Mapping[str, Any] | None = None,
    classes: Sequence[Any] | None = None,
) -> Examples:
    """Checks `(texts, labels)` by the rules in training's `columns`, and returns the labelled ones.

    `scores` is the lowest and the highest score allowed, or None if the labels are `classes`.
    """
    return _checked(given, name, kind, LabelRules.of(None, columns), scores, classes)[0]


def _checked(
    given: Any,
    name: str,
    kind: str,
    rules: LabelRules,
    scores: Sequence[float] | None,
    classes: Sequence[Any] | None,
) -> tuple[Examples, Sequence[int], dict[str, Any]]:
    """Returns the labelled examples, their numbers, and what there is to remember of scores."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {given!r:.40}.")
    texts = as_inputs(given[0], f"{name} texts", kind, rules.remembered)
    if not texts:
        raise DvcosError(f"`{name}` has no examples. Give some.")
    labels = as_column(given[1], "labels", len(texts))
    if isinstance(given, Examples):  # A file's reader has applied the rules.
        return Examples(texts, labels), range(len(texts)), {}

    labels = list(map(_plain, labels))
    places = [f"{name} labels[{number}]" for number in range(len(texts))]
    source = f"`{name}`"
    of_numbers: dict[str, Any] = {}
    if scores is not None:
        numbers, of_numbers = parse_numbers(labels, places.__getitem__, rules, stated=scores)
        # A number stays as it was given, since a run's identity holds its spelling.
        pairs = zip(labels, numbers, strict=True)
        labels = [x if isinstance(x, Real) and x == number else number for x, number in pairs]
    elif kind == WORDS:
        rows = zip(tags_of_words(source, texts, labels, places), places, strict=True)
        labels = [row and [_label(x, f"An item of {at}") for x in row] for row, at in rows]
    else:
        labels = list(map(_tags if kind == TAGS else _label, labels, places))
    labelling = Labelling(rules, scores, classes, kind == WORDS)
    return *labelled_examples(source, texts, labels, places, labelling), of_numbers


def _joined(words: Any, place: str) -> Any:
    """Makes one text of a list of words, and leaves anything else as it is."""
    if not isinstance(words, list | tuple | np.ndarray):
        return words
    for word in words:
        if not isinstance(word, str):
            raise DvcosError(f"{place} holds {word!r:.40}, which is no word. Make it a string.")
    return joined(list(map(str, words)))


def _tags(given: Any, place: str) -> tuple[Any, ...] | None:
    """Checks one text's tags."""
    if given is None:
        return None
    if isinstance(given, Set):
        given = sorted(given, key=str)
    if not isinstance(given, list | tuple | np.ndarray):
        raise DvcosError(f"{place} is {given!r:.40}, and this task takes a list. Put it in [ ].")
    tags = tuple(_label(tag, f"An item of {place}") for tag in given)
    if None in tags:
        raise DvcosError(f"An item of {place} is None. Remove it, or give None for the whole list.")
    if len(set(tags)) < len(tags):
        raise DvcosError(
            f"{place} is {given!r:.40}, which repeats a tag. List each tag's name once, and not a "
            f"row of zeros and ones."
        )
    return tags


def _label(label: Any, place: str) -> Any:
    if not isinstance(label := _plain(label), str | int | float | None):
        raise DvcosError(f"{place} is {label!r:.40}. Make it one string, number or boolean.")
    return label


def _plain(label: Any) -> Any:
    """Returns a scalar of NumPy's as Python's, and None for a NaN of any library."""
    if is_missing(label):
        return None
    return label.item() if getattr(label, "shape", None) == () else label


def matched(spec: TaskSpec, examples: Examples) -> list[Any]:
    """Returns each label as the task's class that it stands for, if there is one."""
    match = label_matcher(spec.classes, LabelRules.of(None, spec.columns).exact_labels)
    if spec.has_tags or spec.by_word:
        return [tuple(map(match, labels)) for labels in examples.labels]
    return list(map(match, examples.labels))


def all_labels(kind: str, labels: list[Any]) -> list[Any]:
    """Returns the examples' labels in one list, though an example may have several."""
    return list(chain.from_iterable(labels)) if kind in (TAGS, WORDS) else labels


def labels_met(spec: TaskSpec, examples: Examples) -> list[Any]:
    return all_labels(spec.kind, matched(spec, examples))

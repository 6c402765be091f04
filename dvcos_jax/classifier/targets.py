"""Labels as the user gives them, and as a matrix of which text is a member of which class."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import regex
from scipy import sparse

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.arguments import as_objects, as_rows, names_of
from dvcos_jax.data.cells import split_tags
from dvcos_jax.data.labels import LabelRules, label_matcher, scattered_numbers, warn_of_unseen
from dvcos_jax.data.tables import is_missing
from dvcos_jax.runtime.jit import LANES
from dvcos_jax.settings.fields import POSITIVE

# FROM supervised.targets: What the classifier is trained to predict: the classes of each text, and
# how much it counts.


class Targets(NamedTuple):
    """The labels of some texts.

    Attributes:
      members: `[texts, classes]`, with a 1 where the text is a member of the class. A
        regressor's tags have fractions too.
      exclusive: whether each text has exactly one class, rather than any number of tags.
      weights: how much each text counts, or `None` if all count alike.
    """

    members: sparse.csr_array
    exclusive: bool
    weights: np.ndarray | None = None

    @property
    def softmax(self) -> bool:
        """Whether the scores share a softmax. Otherwise each has a sigmoid of its own."""
        return self.exclusive and self.members.shape[1] > 1

    def take(self, rows: np.ndarray) -> "Targets":
        weights = None if self.weights is None else self.weights[rows]
        return Targets(self.members[rows], self.exclusive, weights)

    def scored(self) -> "Targets":
        """Keeps the classes that get a score. Of two exclusive classes, only the second does."""
        if self.exclusive and self.members.shape[1] == 2:
            return self._replace(members=self.members[:, 1:])
        return self

    def with_untagged_class(self) -> sparse.csr_array:
        """Returns `members`, with one more class for any texts that have no tag."""
        untagged = np.diff(self.members.indptr)[:, None] == 0
        if not untagged.any():
            return self.members
        return sparse.hstack([self.members, untagged], format="csr", dtype=self.members.dtype)

    def text_weights(self) -> np.ndarray:
        return np.ones(self.members.shape[0]) if self.weights is None else self.weights

    def class_sizes(self) -> np.ndarray:
        """Returns the total weight of each class's members."""
        return self.members.T @ np.asarray(self.text_weights(), np.float64)

    def prior_scores(self) -> np.ndarray:
        """Returns the scores of a text that tells nothing, which follow from the classes' sizes."""
        sizes = self.class_sizes()
        if self.softmax:
            return np.log(sizes) - np.log(sizes).mean()
        return log_odds(sizes, self.text_weights().sum())


def log_odds(members: np.ndarray, texts: float) -> np.ndarray:
    """Returns the log odds of so many members among so many texts, finite even for none or all."""
    return np.log(np.maximum(members, 0.5) / np.maximum(texts - members, 0.5))


def class_blocks(classes: int) -> list[slice]:
    """Splits the classes into blocks that are fitted together, one in each lane of a register."""
    return [slice(first, first + LANES) for first in range(0, classes, LANES)]


# FROM supervised.labels:

_PLAIN = (str, bool, int, float)


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes, and the `form` in which predictions go back to the user.

    single   one label a text
    tags     a list of tags a text
    matrix   a row of zeros and ones a text, as in scikit-learn
    """

    classes: np.ndarray
    form: str
    always_tagged: bool  # whether every training text had a label

    @property
    def exclusive(self) -> bool:
        return self.form == "single"

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Marks each text's predicted classes in a boolean matrix.

        That is the likeliest class; or each tag that is likelier than not, and at least one if
        every training text had one.
        """
        chosen = (probabilities > 0.5) & (not self.exclusive)
        if self.always_tagged:
            chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
        return chosen

    def decode(self, chosen: np.ndarray) -> np.ndarray:
        """Turns what `choose` gives into labels, in the form that the user gave."""
        if self.exclusive:
            return self.classes[chosen.argmax(axis=1)]
        if self.form == "matrix":
            return chosen.astype(int)
        return as_objects([self.classes[row].tolist() for row in chosen])

    def meant_by(self, label: Any) -> Any:
        """Returns the class that a label stands for, or else the label itself.

        A column of a matrix is known by its number as well as by its name.
        """
        classes = self.classes.tolist()
        meant = label_matcher(classes)(label) if isinstance(label, Hashable) else label
        if meant not in classes and self.form == "matrix" and label in range(len(classes)):
            return classes[label]
        return meant

    def truth(
        self, y: Any, texts: int, remembered: Mapping[str, Any], settings: Any = None
    ) -> list[list[Any] | None]:
        """Returns each scored text's labels as this model spells them, or `None` if it has none.

        `remembered` is what the model keeps of its training file; see `Layout`. `settings` are the
        estimator's.
        """
        form, rows, columns = as_tag_lists(y, texts)
        rules, classes = LabelRules.of(settings, remembered), self.classes.tolist()
        if form == "single" and (separator := remembered.get("tag_separator")):
            rows = [row and _split(row[0], separator, rules) for row in rows]
        match, numbers = label_matcher(classes), list(range(len(classes)))
        # A matrix's columns are matched by name where they can be, and else by their places.
        matched = set(map(match, columns)) & set(classes)
        unnamed = numbers in (columns, classes) and len(matched) < len(classes)
        if len(columns) == len(classes) and (unnamed or not matched):
            match = dict(zip(columns, classes, strict=True)).__getitem__
        if columns:
            truth = [tags and list(map(match, tags)) for tags in rows]
        else:
            truth = rules.for_scoring(rows, classes)
        if self.exclusive and (several := next((t for t in truth if t and len(t) > 1), None)):
            raise DvcosError(
                f"A text has the tags {listed(several)}, and this model gives one label a text. "
                f"Score texts with one label each, or train on texts with several."
            )
        warn_of_unseen(chain.from_iterable(filter(None, truth)), classes)
        return truth

    def place(self, label: Any, name: str) -> int:
        """Returns a label's column. An error calls the argument that gave the label `name`."""
        classes, label = self.classes.tolist(), self.meant_by(label)
        if label not in classes:
            raise DvcosError(f"{name} names {label!r}, which is not among {listed(classes)}.")
        return classes.index(label)

    def log_weights(self, class_weight: Any, sizes: np.ndarray, texts: int) -> np.ndarray:
        """Returns what `class_weight` adds to each score, for classes of `sizes` among `texts`."""
        if class_weight == "balanced":
            others = 1 if self.exclusive else np.maximum(texts - sizes, 1)
            return np.log(others / np.maximum(sizes, 1))
        given = {self.meant_by(label): weight for label, weight in (class_weight or {}).items()}
        classes = self.classes.tolist()
        for label, weight in given.items():
            POSITIVE.check(f"class_weight[{label!r}]", weight)
            if not set(classes) <= set(given):  # else a fold may just lack a rare class
                self.place(label, "`class_weight`")
        return np.log([float(given.get(label, 1)) for label in classes])

    def to_stored(self) -> dict[str, Any]:
        classes = self.classes.tolist()
        for label in classes:
            if type(label) not in _PLAIN:
                raise DvcosError(
                    f"The label {label!r} is a {type(label).__name__}, and a saved model, which "
                    f"holds no pickle, takes strings, numbers and booleans. Convert the labels "
                    f"and fit again, or pickle this model yourself."
                )
        return {"labels": classes, "label_form": self.form, "always_tagged": self.always_tagged}

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Labels":
        classes, form, always = fields["labels"], fields["label_form"], fields["always_tagged"]
        plain = isinstance(classes, list) and all(type(label) in _PLAIN for label in classes)
        model_folder.require(plain and len(set(classes)) == len(classes) > 0, "labels")
        model_folder.require(form in ("single", "tags", "matrix"), "label_form")
        model_folder.require(
            always is True or (always is False and form != "single"), "always_tagged"
        )
        return cls(_array(classes), form, always)


def read_labels(
    form: str, rows: list[list[Any] | None], columns: list[Any]
) -> tuple[Labels, sparse.csr_array]:
    """Finds the classes in what `as_tag_lists` gives.

    Returns the classes, and the members `[texts, classes]`.
    """
    texts = len(rows)
    present = np.array([row is not None for row in rows])
    if not present.any():
        raise DvcosError("No text has a label. Label some, or use DocVectorizer.")
    warn_of_unlabelled(present)

    classes = columns or _sorted(set(chain.from_iterable(filter(None, rows))))
    if len(classes) + ([] in rows) < 2:  # One tag is enough, if some texts lack it.
        raise DvcosError(
            f"Every text has the label {listed(classes) or '[]'}, and a classifier needs at least "
            f"two classes. Add texts of another class, or check that these are the labels."
        )
    if form == "single" and len(classes) > max(20, present.sum() / 2):
        message = f"{texts:,} texts have {len(classes):,} labels. Check that these are classes."
        warnings.warn(message, DvcosWarning, stacklevel=3)
    labels = Labels(_array(list(classes)), form, always_tagged=[] not in rows)
    return labels, membership([row or [] for row in rows], classes)


def warn_of_unlabelled(present: np.ndarray) -> None:
    if missing := int((~present).sum()):
        message = (
            f"{missing:,} of {len(present):,} texts have no label, and only train the vectors."
        )
        warnings.warn(message, DvcosWarning, stacklevel=4)


def membership(rows: Sequence[Iterable[Any]], classes: Sequence[Any]) -> sparse.csr_array:
    """Returns a matrix `[rows, classes]`, with a 1 for each of a row's labels."""
    place = {label: i for i, label in enumerate(classes)}
    places = [sorted({place[label] for label in row}) for row in rows]
    indices = np.fromiter(chain.from_iterable(places), np.int32)
    offsets = np.cumsum([0, *map(len, places)])
    ones = np.ones(len(indices), np.float32)
    return sparse.csr_array((ones, indices, offsets), shape=(len(rows), len(classes)))


def confusion_counts(members: sparse.csr_array, probabilities: np.ndarray) -> sparse.csr_array:
    """Counts the texts by `[true label or tag, likeliest label]`."""
    likeliest = probabilities.argmax(axis=1)[:, None].tolist()
    chosen = membership(likeliest, range(probabilities.shape[1]))
    return sparse.csr_array(members.T @ chosen, dtype=np.int64)


def as_tag_lists(y: Any, texts: int) -> tuple[str, list[list[Any] | None], list[Any]]:
    """Returns the form of `y`, each row's labels or `None`, and the columns if it is a matrix.

    The columns of a data frame have its names, and those of any other matrix have numbers.
    """
    names = []
    if len(getattr(y, "shape", ())) == 2:
        names = names_of(y)
        y = y.toarray() if sparse.issparse(y) else np.asarray(y)
        if y.shape[1] == 1:
            y = y[:, 0]
        else:
            y = [None if all(map(is_missing, row)) else row for row in y.tolist()]
    rows = as_rows(y, "y", "labels")
    if len(rows) != texts:
        raise DvcosError(
            f"There are {texts:,} texts and {len(rows):,} labels. Give one label a text."
        )
    several = [isinstance(row, list | tuple | Set | np.ndarray) for row in rows]
    lists: list[list[Any] | None] = []
    for number, (row, is_list) in enumerate(zip(rows, several, strict=True)):
        tags = [_plain(tag) for tag in (row if is_list else [row])]
        if not is_list and is_missing(row):
            lists.append(None)
        elif all(isinstance(tag, Hashable) and not is_missing(tag) for tag in tags):
            lists.append(tags)
        else:
            raise DvcosError(f"y[{number}] is {row!r:.40}. Give one label, or a list of tags.")
    if not any(several):
        return "single", lists, []
    for number, (tags_or_none, is_list) in enumerate(zip(lists, several, strict=True)):
        if tags_or_none and not is_list:
            raise DvcosError(
                f"y[{several.index(True)}] is a list of tags and y[{number}] is one label. "
                f"Put each text's tags in a list."
            )
    given = [tags for tags in lists if tags is not None]
    width = len(given[0])
    if width < 2 or not all(len(tags) == width and set(tags) <= {0, 1} for tags in given):
        return "tags", lists, []
    columns: list[Any] = names if len(set(names)) == width else list(range(width))
    return "matrix", [tags and list(compress(columns, tags)) for tags in lists], columns


def as_training_tags(
    y: Any, texts: int, rules: LabelRules, name: str = "y"
) -> tuple[str, list[list[Any] | None], list[Any]]:
    """Does `as_tag_lists`, and applies the rules. A matrix's columns are classes as they are."""
    form, rows, columns = as_tag_lists(y, texts)
    if form == "single":
        labels = rules.for_training([None if row is None else row[0] for row in rows], name)
        rows = [None if label is None else [label] for label in labels]
        if not rules.exact_labels and (count := len(scattered_numbers(set(labels) - {None}))):
            message = (
                f"{count:,} numbers are each read as a class. To predict a number, use --numeric "
                f"or DocRegressor."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
    elif form == "tags":
        rows = rules.for_training(rows, name)
    return form, rows, columns


def _split(label: Any, separator: str, rules: LabelRules) -> list[Any]:
    if not isinstance(label, str) or rules.is_marked(label):
        return [label]
    return [tag.strip() for tag in split_tags(label, separator, False) if tag.strip()]


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def _sorted(labels: set[Any]) -> list[Any]:
    """Sorts labels, even where they mix types that Python cannot compare."""
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, repr(label)))


def _array(labels: list[Any]) -> np.ndarray:
    """Returns an array of NumPy's own type where that changes no label, and else of objects."""
    kinds = set(map(type, labels))
    if len(kinds) == 1 and kinds.pop() in _PLAIN:
        array = np.array(labels)
        if list(map(repr, array.tolist())) == list(map(repr, labels)):
            return array
    return as_objects(labels)


# FROM supervised.class_names: Turns the classes' labels into phrases that an encoder can read.

_BETWEEN_WORDS = regex.compile(r"[^\p{L}\p{M}']+|(?<=\p{Ll})(?=\p{Lu})")
# Three letters make a word, or two characters of a script that has no spaces.
_WORD = regex.compile(r"[\p{L}\p{M}]{3}|[\p{Han}\p{Hangul}]{2}")


def class_names(classes: Sequence[Any]) -> list[str] | None:
    """Returns each label's words, or `None` if the labels are mostly codes or numbers.

    A label that has no word of its own gets an empty name.

    >>> class_names(["card_lost", "PlayMusic", "c17"])
    ['card lost', 'Play Music', '']
    >>> class_names(["class_1", "class_2"]) is None
    True
    """
    phrases = [_phrase(label) for label in classes]
    once = {phrase for phrase, count in Counter(phrases).items() if count == 1}
    names = [phrase if phrase in once else "" for phrase in phrases]
    return names if 2 * sum(map(bool, names)) > len(names) else None


def _phrase(label: Any) -> str:
    if not isinstance(label, str) or not _WORD.search(label):
        return ""
    return _BETWEEN_WORDS.sub(" ", label).strip()

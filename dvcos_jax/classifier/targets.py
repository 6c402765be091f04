"""What a model predicts: one class a text, any number of tags, or a number.

`Labels` is the one interface of the three. It holds the training texts' labels, turns them into the
`Targets` that the regressions learn, and turns the regressions' scores back into its own outputs.
`ClassLabels`, for classes and tags, is in `classification`, and `NumericLabels` in `regression`.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.predictor.decoders import Decoder, is_plain
from dvcos_jax.runtime.jit import LANES


class Targets(NamedTuple):
    """What a regression or a network is trained on.

    Attributes:
      label_matrix: `[texts, classes]`, with a 1 where the text is a member of the class. A
        regressor's tags have fractions too.
      exclusive: whether each text has exactly one class, rather than any number of tags.
      weights: how much each text counts, or `None` if all count alike.
    """

    label_matrix: sparse.csr_array
    exclusive: bool
    weights: np.ndarray | None = None

    @property
    def softmax(self) -> bool:
        """Whether the scores share a softmax. Otherwise each has a sigmoid of its own."""
        return self.exclusive and self.label_matrix.shape[1] > 1

    def take(self, rows: np.ndarray) -> "Targets":
        weights = None if self.weights is None else self.weights[rows]
        return Targets(self.label_matrix[rows], self.exclusive, weights)

    def scored(self) -> "Targets":
        """Keeps the classes that get a score. Of two exclusive classes, only the second does."""
        if self.exclusive and self.label_matrix.shape[1] == 2:
            return self._replace(label_matrix=self.label_matrix[:, 1:])
        return self

    def with_untagged_class(self) -> sparse.csr_array:
        """Returns `label_matrix`, with one more class for any texts that have no tag."""
        matrix = self.label_matrix
        untagged = np.diff(matrix.indptr)[:, None] == 0
        if not untagged.any():
            return matrix
        return sparse.hstack([matrix, untagged], format="csr", dtype=matrix.dtype)

    def text_weights(self) -> np.ndarray:
        return np.ones(self.label_matrix.shape[0]) if self.weights is None else self.weights

    def class_sizes(self) -> np.ndarray:
        """Returns the total weight of each class's members."""
        return self.label_matrix.T @ np.asarray(self.text_weights(), np.float64)

    def prior_scores(self) -> np.ndarray:
        """Returns the scores of a text that tells nothing, which follow from the classes' sizes."""
        sizes = self.class_sizes()
        if self.softmax:
            logs = np.log(np.where(sizes > 0, sizes, 0.5))  # A declared class may have no text.
            return logs - logs.mean()
        return log_odds(sizes, self.text_weights().sum())


class OutOfFold(NamedTuple):
    """Some `rows` of the training texts, with `scores` that rest on none of their labels."""

    rows: np.ndarray
    scores: np.ndarray


class ScoreToExplain(NamedTuple):
    """The head of an `Explanation`. `select` takes a column for each score to this one's column."""

    label: Any
    probability: Any
    score: float
    bias: float
    select: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels(Decoder):
    """The labels of the training texts, and the way from a model's scores to new ones.

    Attributes:
      classes: the classes or the tags; for numbers, the names of a few bands.
      label_matrix: `[texts, classes]`. An unlabelled text has an empty row, or none at the end.
      outcomes: `[2, held-out texts]`: each one's confidence and rightness, or its predicted and
        true numbers.
    """

    classes: np.ndarray
    label_matrix: sparse.csr_array
    outcomes: np.ndarray | None = None

    C_factor: ClassVar[float] = 1.0  # on the setting `C`
    noun: ClassVar[str] = "label"

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, label_matrix=self.label_matrix[rows])

    def stripped(self) -> Self:
        """Drops all that only describes the training texts."""
        no_rows = sparse.csr_array((0, len(self.classes)), dtype=np.float32)
        return replace(self, label_matrix=no_rows, outcomes=None)

    def class_sets(self) -> list[tuple[int, ...]]:
        """Returns the columns of each text's classes."""
        columns, starts = self.label_matrix.indices.tolist(), self.label_matrix.indptr.tolist()
        return [tuple(columns[start:stop]) for start, stop in pairwise(starts)]

    def sort_keys(self) -> Sequence[Any]:
        """Returns a value for each text, by which its copies with other labels are put in order."""
        return self.class_sets()

    def training_targets(self, weights: np.ndarray | None) -> Targets:
        """Returns what the model's scores are for."""
        return Targets(self.label_matrix, self.exclusive, weights)

    def score_shifts(self, class_weight: Any, targets: Targets) -> np.ndarray:
        """Returns what `class_weight` adds to the score of each class of the labelled `targets`."""
        return np.zeros(targets.label_matrix.shape[1])

    @abstractmethod
    def describe(self, texts: int) -> str:
        """Names the model that is fitted to so many of these labels, for a line of progress."""

    @abstractmethod
    def keeps_classes(self, labelled: np.ndarray) -> bool:
        """Whether every fold must leave a text of each class to train on."""

    @abstractmethod
    def calibrated(
        self, held_out: OutOfFold, labelled: np.ndarray, weights: np.ndarray | None
    ) -> Self:
        """Returns a copy that is ready to give `outputs`, and has the held-out `outcomes`."""

    @abstractmethod
    def to_explain(self, scores: np.ndarray, bias: np.ndarray, label: Any) -> ScoreToExplain:
        """Picks what to explain of one text's `scores`, `[1, scored classes]`."""

    @abstractmethod
    def label_of(self, row: int) -> Any:
        """Returns a training text's label, tags or number, or `None` if it had none."""

    @abstractmethod
    def truth(
        self, y: Any, texts: int, remembered: Mapping[str, Any], settings: Any = None
    ) -> list[Any]:
        """Returns each scored text's list of labels or its number, or `None` if it has none.

        `remembered` is what the model keeps of its training file; see `Layout`. `settings` are the
        estimator's.
        """

    @abstractmethod
    def losses(self, held_out: OutOfFold) -> np.ndarray:
        """Returns each held-out text's log loss, or its squared error."""

    @abstractmethod
    def doubts(self, held_out: OutOfFold) -> tuple[np.ndarray, list[Any], list[Any]]:
        """Returns each held-out text's doubt, its likelier label and its own. See `Suspect`."""

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the fields and arrays to save. Their names must not change."""
        classes = self.classes.tolist()
        for label in classes:
            if not is_plain(label):
                raise DvcosError(
                    f"The label {label!r} is a {type(label).__name__}, and a saved model, which "
                    f"holds no pickle, takes strings, numbers and booleans. Convert the labels "
                    f"and fit again, or pickle this model yourself."
                )
        arrays = stored_matrix("members", self.label_matrix)
        if self.outcomes is not None:
            arrays["held_out"] = self.outcomes
        return {"labels": classes, "label_form": "single", "always_tagged": True}, arrays


def stored_matrix(name: str, matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    return {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}


def log_odds(members: np.ndarray, texts: float) -> np.ndarray:
    """Returns the log odds of so many members among so many texts, finite even for none or all."""
    return np.log(np.maximum(members, 0.5) / np.maximum(texts - members, 0.5))


def class_blocks(classes: int) -> list[slice]:
    """Splits the classes into blocks that are fitted together, one in each lane of a register."""
    return [slice(first, first + LANES) for first in range(0, classes, LANES)]

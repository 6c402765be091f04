"""What the classifier is trained to predict: the classes of each text, and how much it counts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.simd import LANES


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

"""What a callback is given after each epoch of training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.inputs import as_rows
from dvcos_jax.data.records import is_missing
from dvcos_jax.docvec.vectors import statistics
from dvcos_jax.settings.rules import POSITIVE


@dataclass(frozen=True, eq=False)
class Epoch:
    """The state of the vectors.

    Attributes:
      number: from 1.
      loss: as in `loss_curve_`.
      vectors: a row for each text given to `fit`, as the solver holds it. `transform` finds a
        text's vector anew, against the finished n-grams, and so gives a slightly different one.
    """

    number: int
    loss: float
    vectors: np.ndarray

    def accuracy(self, labels: Iterable[Any], test: Any, C: float | str = 1.0) -> float:
        """Scores a logistic regression on the vectors as they are, as the paper does.

        Args:
          labels: one for each text from the first, or `None` for a text that has none.
          test: the rows to score, as numbers, a slice or a mask. The other labelled rows train.
          C: the inverse of the L2 penalty. `"auto"` cross-validates it on the training rows.
        """
        POSITIVE.or_else("auto").check("C", C)
        labelled, classes = self._classes(labels)
        held = np.zeros(len(classes), bool)
        try:
            held[test if isinstance(test, slice) else np.asarray(test)] = True
        except IndexError as error:
            raise DvcosError(f"`test` must pick from the {len(held):,} labels: {error}.") from error
        if not held.any() or not labelled[held].all():
            raise DvcosError("`test` must pick some rows, and only rows that have a label.")
        train = np.flatnonzero(labelled & ~held)
        scored = np.flatnonzero(held)
        predicted = statistics.classify(
            self.vectors[train], classes[train], self.vectors[scored], C
        )
        return float(np.mean(predicted == classes[scored]))

    def statistics(self, labels: Iterable[Any]) -> dict[str, float]:
        """Measures the labelled rows as the paper's Table 3 does. `labels` is as for `accuracy`.

        `same` and `different` are the mean cosines within and across classes; `norm` is the mean
        length.
        """
        labelled, classes = self._classes(labels)
        return statistics.summarise(self.vectors[np.flatnonzero(labelled)], classes[labelled])

    def _classes(self, labels: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Returns which rows have a label, and a number for each row's class."""
        rows = as_rows(labels, "`labels`", "labels")
        if len(rows) > len(self.vectors):
            raise DvcosError(
                f"There are {len(rows):,} labels and only {len(self.vectors):,} texts. Give `fit` "
                f"the test texts too, as the paper does."
            )
        if any(isinstance(row, list | tuple | set | np.ndarray) for row in rows):
            raise DvcosError("These scores take one label a text, not tags. Use `DocClassifier`.")
        number: dict[Any, int] = {}
        classes = [-1 if is_missing(row) else number.setdefault(row, len(number)) for row in rows]
        return np.array(classes, int) >= 0, np.array(classes, int)


Callback = Callable[[Epoch], object]
# Takes an epoch's number and loss, and a function that copies out the solver's vectors.
Watcher = Callable[[int, float, Callable[[], np.ndarray]], None]


def watcher(callback: Callback | None, places: np.ndarray) -> Watcher:
    """Wraps the user's callback in a function for the solver to call after each epoch.

    The solver keeps one row for each distinct text, in sorted order. `places[i]` is the row of
    text `i`, so the callback gets the vectors in the order in which the texts were given.
    """
    if not (callback is None or callable(callback)):
        raise DvcosError(
            f"`callback` must be a function that takes an epoch, not {callback!r:.40}."
        )

    def watch(number: int, loss: float, vectors: Callable[[], np.ndarray]) -> None:
        if callback is not None:
            callback(Epoch(number, loss, vectors()[places]))

    return watch

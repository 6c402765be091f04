"""What a callback is given after each epoch, with the paper's two measures of document vectors.

Those are the accuracy of a classifier on them (Table 1), and their geometry (Table 3).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import as_rows
from dvcos_jax.data.tables import is_missing
from dvcos_jax.settings.fields import POSITIVE

_PENALTIES = (0.3, 3, 30, 300)  # values of C, for vectors of unit spread
_FOLDS = 3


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
        predicted = classify(self.vectors[train], classes[train], self.vectors[scored], C)
        return float(np.mean(predicted == classes[scored]))

    def statistics(self, labels: Iterable[Any]) -> dict[str, float]:
        """Measures the labelled rows as the paper's Table 3 does. `labels` is as for `accuracy`.

        `same` and `different` are the mean cosines within and across classes; `norm` is the mean
        length.
        """
        labelled, classes = self._classes(labels)
        return _measure_geometry(self.vectors[np.flatnonzero(labelled)], classes[labelled])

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


def classify(known: np.ndarray, classes: np.ndarray, new: np.ndarray, C: float | str) -> np.ndarray:
    """Labels the `new` vectors by a logistic regression on the `known` ones.

    With `C="auto"` the penalty is cross-validated, and the vectors' scale makes no difference.
    """
    from sklearn.linear_model import LogisticRegression  # Most fits never pay for these imports.
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    sizes = np.unique(classes, return_counts=True)[1]
    if len(sizes) < 2:
        raise DvcosError("The training rows have fewer than two classes. Label more of them.")
    # Centring moves only the intercept, which has no penalty, and the fit converges sooner.
    mean = known.mean(axis=0, dtype=np.float64)
    known, new = known - mean, new - mean
    model = LogisticRegression(C=_PENALTIES[2] if C == "auto" else C, max_iter=5000)
    if C == "auto":
        spread = np.sqrt(np.mean(np.sum(known**2, axis=1))) or 1
        known, new = known / spread, new / spread
        if sizes.min() >= _FOLDS:
            folds = StratifiedKFold(_FOLDS)
            model = GridSearchCV(model, {"C": _PENALTIES}, scoring="neg_log_loss", cv=folds)
    return model.fit(known, classes).predict(new)


def _measure_geometry(vectors: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Returns the mean cosines within and across classes, and the mean length.

    The means are over all pairs of non-zero rows, and follow from each class's sum of unit vectors.
    """
    lengths = np.linalg.norm(vectors, axis=1).astype(np.float64)
    kept = lengths > 0
    units, classes = vectors[kept] / lengths[kept, None], classes[kept]
    names, sizes = np.unique(classes, return_counts=True)
    if len(names) < 2 or sizes.max() < 2:
        raise DvcosError("Statistics need two classes, and one with two texts. Label more texts.")
    sums = np.array([units[classes == name].sum(axis=0) for name in names])
    within = np.sum(sums**2)
    pairs = np.sum(sizes**2)
    return {
        "same": float((within - len(units)) / (pairs - len(units))),
        "different": float((np.sum(sums.sum(axis=0) ** 2) - within) / (len(units) ** 2 - pairs)),
        "norm": float(lengths[kept].mean()),
    }

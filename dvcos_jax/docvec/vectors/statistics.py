"""The paper's two measures of document vectors: a classifier on them, and their geometry."""

import numpy as np

from dvcos_jax.common.errors import DvcosError

_PENALTIES = (0.3, 3, 30, 300)  # values of C, for vectors of unit spread
_FOLDS = 3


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


def summarise(vectors: np.ndarray, classes: np.ndarray) -> dict[str, float]:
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

"""Logistic regressions of each class against the rest: one on each view, or one on them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.threads import thread_map
from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.linear.logistic import fit_logistic
from dvcos_jax.supervised.targets import Targets, class_blocks, log_odds
from dvcos_jax.supervised.views.protocol import Design, RegressionRecipe, Rows, View
from dvcos_jax.supervised.views.table import VIEWS


class Regressions(NamedTuple):
    views: tuple[View, ...]
    weights: list[np.ndarray]  # for each view, `[features, classes]`
    biases: np.ndarray  # `[classes, regressions]`, over and above the log odds of the class
    covers: np.ndarray  # `[views, regressions]`: 1 where the regression reads the view
    usual_weights: np.ndarray  # `[regressions]`; see `Design`

    def scores(self, inputs: Inputs) -> np.ndarray:
        """Returns the scores `[texts, classes, regressions]`."""
        pairs = zip(self.views, self.weights, strict=True)
        products = [view.rows(inputs) @ weights for view, weights in pairs]
        return np.stack(products, axis=-1) @ self.covers + self.biases


class _Part(NamedTuple):
    """One view's share of a regression."""

    design: Design
    width: int  # the number of its parameters
    weights: np.ndarray  # `[features, classes]`, which the fits fill in


def fit_regressions(
    inputs: Inputs,
    targets: Targets,
    recipe: RegressionRecipe,
    advance: Callable[[float], object] = lambda _: None,
) -> Regressions:
    """Fits the views to the texts, and then the regressions to the views' rows.

    `advance` is told each share of that work as it is done.
    """
    classes = targets.members.shape[1]
    fitted = [found for kind in VIEWS if (found := kind.fit(inputs, targets, recipe))]
    views = tuple(view for view, _ in fitted)
    parts, features = [], []
    for view, design in fitted:
        if design.weights is not None:  # With no features, no regression is fitted.
            features.append(sparse.csr_array((targets.members.shape[0], 0)))
            parts.append(_Part(design, 0, design.weights))
            continue
        rows = _as_sparse(view.rows(inputs))
        weights = np.zeros((rows.shape[1], classes), np.float32)
        features.append(rows if design.basis is None else rows @ design.basis)
        parts.append(_Part(design, features[-1].shape[1], weights))
        del rows

    # Each regression reads some of the views, which are named here by their places.
    places = list(range(len(views)))
    readings = [places] if recipe.joined else [[place] for place in places]
    features = [sparse.hstack(features, format="csr")] if recipe.joined else features
    biases = np.zeros((classes, len(readings)), np.float32)
    by_class = targets.members.tocsc()

    def fit(job: tuple[int, slice]) -> None:
        number, block = job
        own_parts = [parts[place] for place in readings[number]]
        inside = by_class[:, block].toarray()
        biases[block, number] = _fit_block(
            features[number], own_parts, block, inside, targets.text_weights(), recipe.C
        )
        advance(1 / (len(jobs) + 1))  # Rounding must not take the sum past 1.

    with_features = [number for number, rows in enumerate(features) if rows.nnz]
    jobs = [(number, block) for block in class_blocks(classes) for number in with_features]
    thread_map(fit, jobs)
    covers = np.array([[place in read for read in readings] for place in places], np.float32)
    usual_weights = np.array([parts[read[0]].design.usual_weight for read in readings])
    return Regressions(views, [part.weights for part in parts], biases, covers, usual_weights)


def _as_sparse(rows: Rows) -> sparse.csr_array:
    """Lays dense rows out as sparse ones, without SciPy's slow search for their zeros."""
    if not isinstance(rows, np.ndarray):
        return rows
    if not rows.any():
        return sparse.csr_array(rows.shape, dtype=rows.dtype)
    texts, width = rows.shape
    index = np.int32 if rows.size < 2**31 else np.int64
    columns = np.tile(np.arange(width, dtype=index), texts)
    offsets = width * np.arange(texts + 1, dtype=index)
    return sparse.csr_array((rows.ravel(), columns, offsets), shape=rows.shape)


def _fit_block(
    features: sparse.csr_array,
    parts: list[_Part],
    block: slice,
    inside: np.ndarray,
    text_weights: np.ndarray,
    C: float,
) -> np.ndarray:
    """Fits one regression for a block of classes. Fills in their weights, and returns the biases.

    `inside` is `[texts, the block's classes]`, and says which texts are members of each.
    """
    own_Cs = np.array([C * part.design.C for part in parts])
    largest_C = float(own_Cs.max())
    # Scaling a view by the root of a number multiplies its own C by that number.
    scales = np.sqrt(own_Cs / largest_C, dtype=np.float32)
    widths = [part.width for part in parts]
    starts = np.cumsum(widths)[:-1]
    factors = np.repeat(np.outer(scales, np.ones(inside.shape[1], np.float32)), widths, axis=0)
    for part, own_factors in zip(parts, np.split(factors, starts), strict=True):
        if part.design.factors:
            own_factors *= part.design.factors(block)

    parameters, biases = fit_logistic(features, inside, largest_C, factors, text_weights)
    for part, own in zip(parts, np.split(parameters, starts), strict=True):
        part.weights[:, block] = own if part.design.basis is None else part.design.basis @ own
    return biases - log_odds(text_weights @ inside, text_weights.sum())

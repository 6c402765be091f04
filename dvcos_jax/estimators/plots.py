"""The figure of a trained model."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.model import Predictor
from dvcos_jax.classifier.targets import confusion_counts, membership
from dvcos_jax.classifier.thresholds import coverage_curve
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.model import VectorModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Panel = Callable[[Any], None]  # It draws on the axes that it is given.
_POINTS_ON_A_CURVE = 100
_HELD_OUT = "Held-out training texts"


def draw_vectorizer(model: VectorModel) -> "Figure":
    return _draw(model, np.full(len(model.documents.vectors), -1), [], [])


def draw_classifier(model: Predictor, found: np.ndarray | None, labelled: list[Any]) -> "Figure":
    """Draws a classifier's vectors, losses, confusion matrix and accuracy against coverage.

    The last two are those of the probabilities `found` for some `labelled` texts if they are given,
    and else those of the held-out training texts. Tags have no such curve, since a threshold
    changes a text's answer, and not only whether it gets one.
    """
    from dvcos_jax.metrics import plots

    classes = model.labels.classes.tolist()
    counts, outcomes, title = model.confusion, model.held_out, _HELD_OUT
    if found is not None:
        classes += sorted({tag for tags in labelled for tag in tags} - set(classes), key=str)
        found = np.pad(found, [(0, 0), (0, len(classes) - found.shape[1])])
        counts = confusion_counts(membership(labelled, classes), found)
        top = found.argmax(axis=1).tolist()
        right = [classes[place] in tags for place, tags in zip(top, labelled, strict=True)]
        outcomes, title = np.stack([found.max(axis=1), right]), f"{len(found):,} given texts"
    panels: list[Panel] = []
    if counts.nnz:
        by = "" if model.labels.exclusive else ", by true tag and likeliest tag"
        names = list(map(str, classes))
        panels.append(partial(plots.draw_confusion, counts=counts, names=names, title=title + by))
    if outcomes is not None and outcomes.size and model.labels.exclusive:
        curve = np.array(coverage_curve(outcomes[0], outcomes[1], _POINTS_ON_A_CURVE))
        panels.append(partial(plots.draw_coverage, curve=curve, title=title))
    return _draw_supervised(model, panels)


def draw_regressor(model: Predictor, given: np.ndarray | None) -> "Figure":
    """Draws a regressor's vectors, its losses, and predicted against true numbers `[2, texts]`."""
    from dvcos_jax.metrics import plots

    pairs, title = model.held_out, _HELD_OUT
    if given is not None:
        pairs, title = given, f"{given.shape[1]:,} given texts"
    if pairs is None or not pairs.size:
        return _draw_supervised(model, [])
    return _draw_supervised(model, [partial(plots.draw_numbers, pairs=pairs, title=title)])


def _draw_supervised(model: Predictor, panels: list[Panel]) -> "Figure":
    if not panels:
        model.require_whole("training texts to draw")
    members, shades = model.members, np.full(len(model.vector_model.documents.vectors), -2)
    labelled = np.flatnonzero(np.diff(members.indptr))
    if len(labelled):  # A text with several tags takes the colour of its commonest.
        commonest = sparse.csr_array(members * members.sum(axis=0)[None, :]).argmax(axis=1)
        shades[labelled] = commonest[labelled]
    return _draw(model.vector_model, shades, list(map(str, model.labels.classes.tolist())), panels)


def _draw(model: VectorModel, shades: np.ndarray, known: list[str], more: list[Panel]) -> "Figure":
    """Lays out the panels. `shades` has each document's class: -1 for grey, -2 to leave it out."""
    from dvcos_jax.metrics import plots

    vectors = model.documents.vectors
    shown = (shades > -2) & vectors.any(axis=1)
    if not (shown.any() or more):
        raise DvcosError("This model has no vectors and no held-out texts. Give labelled texts.")
    figure, panels = plots.panels(2 * int(shown.any()) + len(more))
    if shown.any():
        plots.draw_vectors(panels.pop(0), vectors[shown], shades[shown], known)
        plots.draw_losses(panels.pop(0), model.losses)
    for draw, axes in zip(more, panels, strict=True):
        draw(axes)
    return figure

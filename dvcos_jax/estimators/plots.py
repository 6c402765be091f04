"""The figure of a trained model."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.classification import ClassLabels, confusion_counts
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.targets import Labels
from dvcos_jax.classifier.thresholds import coverage_curve
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.docvec.model import VectorModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Panel = Callable[[Any], None]  # It draws on the axes that it is given.
_POINTS_ON_A_CURVE = 100
_HELD_OUT = "Held-out training texts"


def draw_vectorizer(model: VectorModel) -> "Figure":
    return _draw(model, np.full(len(model.documents.vectors), -1), [], [])


def draw_model(model: Model, outputs: np.ndarray | None, truth: list[Any]) -> "Figure":
    """Draws a model's vectors by label, its losses, and how its `outputs` meet the `truth`.

    Without `outputs`, it draws the outcomes of the held-out training texts.
    """
    labels = model.labels
    title = _HELD_OUT if outputs is None else f"{len(outputs):,} given texts"
    if isinstance(labels, ClassLabels):
        panels = _class_panels(labels, outputs, truth, title)
    else:
        panels = _number_panels(labels, outputs, truth, title)
    if not panels:
        model.require_whole("training texts to draw")
    labelled = np.flatnonzero(np.diff((matrix := labels.label_matrix).indptr))
    shades = np.full(len(model.vector_model.documents.vectors), -2 if len(labelled) else -1)
    if len(labelled):  # A text with several tags takes the colour of its commonest.
        commonest = sparse.csr_array(matrix * matrix.sum(axis=0)[None, :]).argmax(axis=1)
        shades[labelled] = commonest[labelled]
    return _draw(model.vector_model, shades, list(map(str, labels.classes.tolist())), panels)


def _class_panels(
    labels: ClassLabels, found: np.ndarray | None, truth: list[Any], title: str
) -> list[Panel]:
    """Returns the confusion matrix, and accuracy against coverage.

    Tags have no such curve, since a threshold changes a text's answer, and not only whether it gets
    one.
    """
    from dvcos_jax.metrics import plots

    classes, counts, outcomes = labels.classes.tolist(), labels.confusion, labels.outcomes
    if found is not None:
        classes += sorted({tag for tags in truth for tag in tags} - set(classes), key=str)
        found = np.pad(found, [(0, 0), (0, len(classes) - found.shape[1])])
        counts = confusion_counts(label_matrix(truth, classes), found)
        top = found.argmax(axis=1).tolist()
        right = [classes[place] in tags for place, tags in zip(top, truth, strict=True)]
        outcomes = np.stack([found.max(axis=1), right])
    panels: list[Panel] = []
    if counts.nnz:
        by = "" if labels.exclusive else ", by true tag and likeliest tag"
        names = list(map(str, classes))
        panels.append(partial(plots.draw_confusion, counts=counts, names=names, title=title + by))
    if outcomes is not None and outcomes.size and labels.exclusive:
        curve = np.array(coverage_curve(outcomes[0], outcomes[1], _POINTS_ON_A_CURVE))
        panels.append(partial(plots.draw_coverage, curve=curve, title=title))
    return panels


def _number_panels(
    labels: Labels, found: np.ndarray | None, truth: list[Any], title: str
) -> list[Panel]:
    """Returns predicted against true numbers."""
    from dvcos_jax.metrics import plots

    pairs = labels.outcomes if found is None else np.stack([found, truth])
    if pairs is None or not pairs.size:
        return []
    return [partial(plots.draw_numbers, pairs=pairs, title=title)]


def _draw(model: VectorModel, shades: np.ndarray, known: list[str], more: list[Panel]) -> "Figure":
    """Lays out the panels. `shades` has each document's class: -1 for grey, -2 to leave it out."""
    from dvcos_jax.metrics import plots

    vectors = model.documents.vectors
    shown = (shades > -2) & vectors.any(axis=1)
    if not (shown.any() or more):
        raise DvcosError("This model has no vectors and no held-out texts. Give labelled texts.")
    figure, panels = plots.panels(2 * int(shown.any()) + len(more))
    if shown.any():
        plots.draw_vectors(panels.pop(0), vectors[shown].astype(np.float32), shades[shown], known)
        plots.draw_losses(panels.pop(0), model.losses)
    for draw, axes in zip(more, panels, strict=True):
        draw(axes)
    return figure

"""The figure of a trained model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.supervised.labels import confusion_counts, membership
from dvcos_jax.supervised.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_vectorizer(model: VectorModel) -> "Figure":
    return _draw(model, np.full(len(model.documents.vectors), -1), [], None, [], "")


def draw_classifier(model: Predictor, found: np.ndarray | None, y: Any) -> "Figure":
    """Draws a classifier's vectors, losses and confusion matrix.

    The matrix is that of the probabilities `found` and the labels `y` if they are given, and else
    that of the held-out training texts.
    """
    classes = model.labels.classes.tolist()
    known = list(map(str, classes))
    counts, title = model.confusion, "Held-out training texts"
    if found is not None:
        truth = [
            tags or [] for tags in model.labels.truth(y, len(found), model.vector_model.columns)
        ]
        classes += sorted({tag for tags in truth for tag in tags} - set(classes), key=str)
        found = np.pad(found, [(0, 0), (0, len(classes) - found.shape[1])])
        counts, title = (
            confusion_counts(membership(truth, classes), found),
            f"{len(found):,} given texts",
        )
    if not model.labels.exclusive:
        title += ", by true tag and likeliest tag"

    # A text with several tags takes the colour of its commonest.
    members, shades = model.members, np.full(len(model.vector_model.documents.vectors), -2)
    commonest = sparse.csr_array(members * members.sum(axis=0)[None, :]).argmax(axis=1)
    labelled = np.flatnonzero(np.diff(members.indptr))
    shades[labelled] = commonest[labelled]
    return _draw(model.vector_model, shades, known, counts, list(map(str, classes)), title)


def _draw(
    model: VectorModel,
    shades: np.ndarray,
    known: list[str],
    counts: sparse.csr_array | None,
    names: list[str],
    title: str,
) -> "Figure":
    """Lays out the panels. `shades` has each document's class: -1 for grey, -2 to leave it out."""
    from dvcos_jax.common import plots

    vectors = model.documents.vectors
    has_matrix = counts is not None and counts.nnz > 0
    shown = (shades > -2) & vectors.any(axis=1)
    if not (shown.any() or has_matrix):
        raise DvcosError("This model has no vectors and no held-out texts. Give labelled texts.")
    figure, panels = plots.panels(2 * int(shown.any()) + has_matrix)
    if shown.any():
        plots.draw_vectors(panels[0], vectors[shown], shades[shown], known)
        plots.draw_losses(panels[1], model.losses)
    if has_matrix:
        plots.draw_confusion(panels[-1], counts, names, title)
    return figure

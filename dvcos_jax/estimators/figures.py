"""The figure of a trained model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.supervised.labels import membership
from dvcos_jax.supervised.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def confusion(truth: sparse.csr_array, probabilities: np.ndarray) -> sparse.csr_array:
    """Counts `[true label or tag, likeliest label]`."""
    top = membership(probabilities.argmax(axis=1)[:, None].tolist(), range(probabilities.shape[1]))
    return sparse.csr_array(truth.T @ top, dtype=np.int64)


def draw_vectorizer(encoder: VectorModel) -> "Figure":
    return _draw(encoder, np.full(len(encoder.documents.vectors), -1), [], None, [], "")


def draw_classifier(model: Predictor, found: np.ndarray | None, y: Any) -> "Figure":
    """The matrix is that of the probabilities `found` and the labels `y`, if they are given."""
    classes, counts = model.labels.classes.tolist(), model.confusion
    known, title = list(map(str, classes)), "Held-out training texts"
    if found is not None:
        truth = [tags or [] for tags in model.labels.truth(y, len(found))]
        classes += sorted({tag for tags in truth for tag in tags} - set(classes), key=str)
        found = np.pad(found, [(0, 0), (0, len(classes) - found.shape[1])])
        counts, title = confusion(membership(truth, classes), found), f"{len(found):,} given texts"
    title += "" if model.labels.exclusive else ", by true tag and likeliest tag"

    # A text with several tags takes the colour of its commonest.
    members, shades = model.members, np.full(len(model.encoder.documents.vectors), -2)
    commonest = sparse.csr_array(members * members.sum(axis=0)[None, :]).argmax(axis=1)
    labelled = np.flatnonzero(np.diff(members.indptr))
    shades[labelled] = commonest[labelled]
    return _draw(model.encoder, shades, known, counts, list(map(str, classes)), title)


def _draw(
    encoder: VectorModel,
    shades: np.ndarray,
    known: list[str],
    counts: sparse.csr_array | None,
    names: list[str],
    title: str,
) -> "Figure":
    """`shades` has a class for each document: -1 for grey, and -2 to leave it out."""
    from dvcos_jax.common import plots

    vectors, has_matrix = encoder.documents.vectors, counts is not None and counts.nnz > 0
    shown = (shades > -2) & vectors.any(axis=1)
    if not (shown.any() or has_matrix):
        raise DvcosError("This model has no vectors and no held-out texts. Give labelled texts.")
    figure, panels = plots.panels(2 * int(shown.any()) + has_matrix)
    if shown.any():
        plots.draw_vectors(panels[0], vectors[shown], shades[shown], known)
        plots.draw_losses(panels[1], encoder.losses)
    if has_matrix:
        plots.draw_confusion(panels[-1], counts, names, title)
    return figure

"""Chooses which texts to label next: those that the model is unsure of, and unlike each other."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.plan import LARGEST_POOL
from dvcos_jax.classifier.pool import compared_features
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.tables import take_texts

_ONE_AT_RANDOM_IN = 10
_SHARE_OF_CANDIDATES, _FEWEST_FOR_A_PICK = 0.2, 3
_MOST_CANDIDATES = 20_000
_TEXTS_AT_ONCE = 8192
_SKETCH_WIDTH = 256


class Selection(list[int]):
    """The row numbers of some texts to label.

    Attributes:
      at_random: whether each was drawn at random. The others are harder than the usual text.
    """

    at_random: list[bool]


def select(
    model: Model,
    texts: Sequence[str],
    count: int,
    seed: int,
    backend: str,
    verbose: bool,
    has_label: np.ndarray | None = None,
) -> Selection:
    """Picks `count` rows, or all that may be picked. `has_label` marks more rows to pass over.

    The texts with the smallest margins are clustered, and each cluster gives its most central. A
    model that has learnt no label cannot tell what it does not know, so then all are clustered.
    """
    # A new round must not draw the texts again that were left unlabelled in the last.
    rng = np.random.default_rng([seed, len(model.seen.labelled)])
    free = rng.permutation(_free_rows(model, texts, has_label))
    if len(free) > (most := max(LARGEST_POOL, count)):
        say(f"Choosing from a sample of {most:,} of the {len(free):,} unlabelled texts", verbose)
        free = free[:most]
    if count >= len(free):  # None is harder than the usual text, where all are taken.
        drawn, picked = free, free[:0]
    else:
        drawn, rest = np.split(free, [count // _ONE_AT_RANDOM_IN])
        wanted = count - len(drawn)
        margins, vectors = _measure(model, take_texts(texts, rest.tolist()), backend, verbose)
        candidates = np.arange(len(rest))
        if len(model.seen.labelled):
            candidates = np.argsort(margins, kind="stable")
            size = int(_SHARE_OF_CANDIDATES * len(rest))
        else:
            size = len(rest)
        candidates = candidates[: max(min(size, _MOST_CANDIDATES), _FEWEST_FOR_A_PICK * wanted)]
        picked = rest[candidates[central_rows(vectors[candidates], wanted, rng)]]

    # The two kinds are mixed, so that a sheet that is filled in from the top has both.
    places = np.concatenate([np.arange(len(own)) / max(len(own), 1) for own in (drawn, picked)])
    order = np.argsort(places, kind="stable")
    selection = Selection(np.append(drawn, picked)[order].tolist())
    selection.at_random = (order < len(drawn)).tolist()
    return selection


def central_rows(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the row at the centre of each of `count` clusters, those of the largest first.

    Where there are fewer distinct vectors than that, the earliest of the other rows make it up.
    """
    from sklearn.cluster import KMeans

    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    count_of_clusters = min(count, len(np.unique(vectors.round(3), axis=0)))
    means = KMeans(count_of_clusters, n_init=1, max_iter=20, random_state=rng.integers(2**31))
    cluster = means.fit_predict(vectors)
    # Rounding breaks ties alike on any number of cores: both rows of a pair are as central.
    nearness = np.einsum("ij,ij->i", vectors, means.cluster_centers_[cluster]).round(4)
    order = np.lexsort((-nearness, cluster))
    _, firsts, sizes = np.unique(cluster[order], return_index=True, return_counts=True)
    central = order[firsts[np.argsort(-sizes, kind="stable")]]
    return np.append(central, np.delete(np.arange(len(vectors)), central))[:count]


def _free_rows(model: Model, texts: Sequence[str], has_label: np.ndarray | None) -> np.ndarray:
    """Returns one row of each text and its copies, unless it is blank or one is labelled."""
    if not model.seen.has_all_labelled:
        raise DvcosError(
            "This model does not record all the texts whose labels it has learnt, so it could pick "
            "them again. Select with a model that was trained anew, and not shrunk."
        )
    hashes, prose = Hashes.of(texts), model.vector_model.categories.prose(texts)
    families = (hashes if prose is texts else Hashes.of(prose)).families()
    is_labelled = model.seen.with_label(hashes)
    if has_label is not None:
        is_labelled |= has_label
    has_text = [bool(text.strip()) for text in prose]
    rows = np.flatnonzero(np.array(has_text, bool) & ~np.isin(families, families[is_labelled]))
    if not len(rows):
        raise DvcosError(
            "Every text is labelled already, or is blank. Add new texts to choose from."
        )
    return rows[np.unique(families[rows], return_index=True)[1]]


def _measure(
    model: Model, texts: Sequence[str], backend: str, verbose: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns how far each text is from another answer, and a vector to compare it by."""
    encoded = model.encode(texts, verbose, cache=True)
    margins, vectors = [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = slice(start, start + _TEXTS_AT_ONCE)
        typed, *_, scores = model.infer(
            texts[batch], backend, encoded=encoded if encoded is None else encoded[batch]
        )
        if model.labels.softmax:
            margins.append(np.ptp(np.partition(scores, -2, axis=1)[:, -2:], axis=1))
        else:
            margins.append(np.abs(scores).min(axis=1))
        features = model.linear.features
        rows = typed.rows[features.index(compared_features(features))]
        vectors.append(rows if isinstance(rows, np.ndarray) else _sketch(rows))
    return np.concatenate(margins), np.vstack(vectors)


def _sketch(rows: sparse.csr_array) -> np.ndarray:
    """Adds each feature into one of a few places, with a sign. That nearly keeps the cosines."""
    rng, width = np.random.default_rng(0), rows.shape[1]
    parts = (
        rng.choice(np.array([-1, 1], np.float32), width),
        rng.integers(_SKETCH_WIDTH, size=width),
    )
    return (
        rows @ sparse.csr_array((*parts, np.arange(width + 1)), (width, _SKETCH_WIDTH))
    ).toarray()

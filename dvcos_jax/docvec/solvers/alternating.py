"""The default solver: improve every n-gram against the documents, then the reverse, and repeat.

With `n_dw` the count of n-gram w in document d, `n_d` its row sum, `P` the noise distribution and
k negatives, the expectation of equations 6 and 7 summed over all pairs is

    sum_dw n_dw softplus(-z_dw)  +  k sum_dw n_d P(w) softplus(z_dw)

With one table fixed, that is an independent loss for each row of the other (see `core.steps`).
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends.base import Backend, Fixed, Problem, RowStream, Side, Start
from dvcos_jax.docvec.objective_spec import ObjectiveSpec
from dvcos_jax.docvec.solvers.base import (
    EpochEnd,
    SolverSettings,
    Trained,
    diverged_error,
    typical_vector,
    warn_of_no_fit,
)
from dvcos_jax.predictor.features import EMBEDDING_MOMENTUM, EMBEDDING_STEPS
from dvcos_jax.runtime.checkpoints import Snapshot
from dvcos_jax.runtime.process import return_freed_memory
from dvcos_jax.text.counts import row_sums

# The lengths of the n-grams' and the documents' steps, and the documents' momentum.
_PLAIN_STEPS, _PLAIN_MOMENTUM = (0.4, 0.15), 0.7
_WHITENED_FIRST, _WHITENED_LAST, _WHITENED_MOMENTUM = (2.0, 0.8), (0.2, 0.06), 0.5
# A dot product starts from short rows, and an n-gram takes a whole step only if it has this many
# uses, or this share of a small corpus's. See `_step_shares`.
_SHORT_START, _USES_FOR_A_WHOLE_STEP, _SHARE_FOR_A_WHOLE_STEP = 0.05, 1000, 1 / 2500


def train(
    counts: sparse.csr_array,
    settings: SolverSettings,
    backend: Backend,
    on_epoch: Callable[[EpochEnd], None],
    resumed: Snapshot | None = None,
) -> tuple[Trained, np.ndarray]:
    """Trains both tables in turn, as `Solver.train` describes.

    It is fastest with the most frequent n-grams in the first columns.
    """
    rng = np.random.default_rng(settings.seed)
    starts_short = settings.objective.is_product(settings.dimensions)

    def random_rows(span: slice) -> np.ndarray:
        rows = rng.random((span.stop - span.start, settings.dimensions), np.float32)
        rows -= 0.5
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return rows * np.float32(_SHORT_START) if starts_short else rows

    whitens = _whitens(settings.objective, settings.sampled_noise)
    momentum = _WHITENED_MOMENTUM if whitens else _PLAIN_MOMENTUM
    documents = document_side(counts, settings, backend, random_rows, momentum)
    ngrams = ngram_side(counts, settings, backend, random_rows)
    total = float(counts.data.sum(dtype=np.float64))
    all_alike = bool(np.isin(np.diff(counts.indptr), (0, counts.shape[1])).all())
    seeds = rng.integers(2**63, size=(settings.epochs, 2)).tolist()

    def list_state() -> list[np.ndarray]:
        return documents.state() + ngrams.state()

    losses: list[float] = []  # at the start, and then after each epoch
    done = 0
    if resumed:
        done, losses = resumed.step, resumed.history.copy()
        state = RowStream(resumed.arrays)
        documents.restore(state)
        ngrams.restore(state)
        del state
    step_lengths = schedule(settings).tolist()
    for epoch in range(done, settings.epochs):
        ngram_step, document_step = step_lengths[epoch]
        start, ngram_penalty = ngrams.improve(
            freeze(documents, ngrams, settings, seeds[epoch][0]), ngram_step
        )
        fit, document_penalty = documents.improve(
            freeze(ngrams, documents, settings, seeds[epoch][1]), document_step
        )
        if not losses:
            losses.append((start + ngram_penalty + document_penalty) / total)
        losses.append((fit + ngram_penalty + document_penalty) / total)
        _check_progress(losses, settings, all_alike)
        return_freed_memory()
        on_epoch(EpochEnd(epoch + 1, losses, list_state, documents.rows))

    table = np.asarray(ngrams.table())[: counts.shape[1]]
    vectors = documents.rows()
    if settings.sampled_noise:
        term = noise.stored_sample(table, ngrams.noise_weights, rng)
    else:
        term = ngrams.moments()
    return Trained(table, term, typical_vector(vectors)), vectors


def embed(
    counts: sparse.csr_array, trained: Trained, settings: SolverSettings, backend: Backend
) -> np.ndarray:
    """Finds new texts' vectors by repeating the documents' half of an epoch.

    It serves every solver: a new text's vector minimises the same loss, with the negatives in
    expectation. A row's vector depends on no other row, and an empty row gets zeros.
    """
    if counts.shape[0] == 0:
        return np.empty((0, settings.dimensions), np.float32)
    known = np.diff(counts.indptr) > 0

    def start(span: slice) -> np.ndarray:
        return known[span, None] * trained.start

    documents = document_side(counts, settings, backend, start, EMBEDDING_MOMENTUM)
    fixed = Fixed(backend.place(trained.ngrams), trained.noise)
    documents.improve(fixed, *(EMBEDDING_STEPS * np.linalg.norm(trained.start)).tolist())
    return documents.rows()


def choose_defaults(
    counts: sparse.csr_array, chosen: Mapping[str, Any], backend: Backend
) -> dict[str, Any]:
    """Chooses the settings left at "auto". The plain dot product takes longer steps."""
    epochs = 10 if _whitens(chosen["objective"], chosen["sampled_noise"]) else 32
    rate = 2.0 if vars(chosen["objective"]) == vars(ObjectiveSpec(spherical=False)) else 1.0
    return {"epochs": epochs, "learning_rate": rate, "annealing": True, "negatives": 2.0}


def estimate_memory(
    counts: sparse.csr_array, settings: SolverSettings, backend: Backend
) -> tuple[float, float]:
    (texts, ngrams), width = counts.shape, settings.dimensions
    if backend.name == "cpu":
        return width * (14 * texts + 6 * ngrams) + (4 + counts.data.itemsize) * counts.nnz, 0
    shared = width * (8 * texts + 4 * ngrams) + 2 * 12 * counts.nnz
    on_device = shared / len(backend.devices) + 2 * width * max(texts, ngrams)
    return 8 * counts.nnz + 8 * width * max(texts, ngrams), on_device


def describe(settings: SolverSettings, backend: Backend) -> str:
    if backend.name != "xla":
        return f"{backend.name} back end"
    from dvcos_jax.runtime import devices  # This imports JAX.

    return f"xla back end on {devices.describe(backend.devices)}"


def schedule(settings: SolverSettings) -> np.ndarray:
    """Returns the length of the n-grams' step and of the documents' in each epoch: `[epochs, 2]`.

    Whitened steps fall geometrically, or hold at the middle of that fall. Plain ones hold for half
    of the run, and annealing then takes them linearly down to a tenth.
    """
    if _whitens(settings.objective, settings.sampled_noise):
        ends = np.log([_WHITENED_FIRST, _WHITENED_LAST])
        first, last = ends if settings.annealing else [ends.mean(axis=0)] * 2
        return settings.learning_rate * np.exp(np.linspace(first, last, settings.epochs))
    shares = np.arange(1, settings.epochs + 1) / settings.epochs
    factors = np.interp(shares, [0.5, 1], [1, 0.1 if settings.annealing else 1])
    return np.outer(settings.learning_rate * factors, _PLAIN_STEPS)


def document_side(
    counts: sparse.csr_array,
    settings: SolverSettings,
    backend: Backend,
    start: Start,
    momentum: float,
) -> Side:
    """Sets up the documents. Each meets `k n_d` negatives, and is penalised once for each pair."""
    lengths = row_sums(counts)
    problem = Problem(
        counts,
        objective=settings.objective,
        sampled_noise=settings.sampled_noise,
        noise_weights=settings.negatives * lengths,
        penalty_weights=lengths,
        momentum=momentum,
        block_rows=backend.block_rows // 8,
    )
    return backend.side(problem, start)


def ngram_side(
    counts: sparse.csr_array, settings: SolverSettings, backend: Backend, start: Start
) -> Side:
    """Sets up the n-grams.

    Each is a negative `k P(w) sum(n_d)` times, and either role is penalised.
    """
    by_ngram = counts.T.tocsr()
    totals = row_sums(by_ngram)
    chances = totals**settings.noise_exponent
    as_negative = settings.negatives * totals.sum() * chances / chances.sum()
    is_product = settings.objective.is_product(settings.dimensions)
    problem = Problem(
        by_ngram,
        objective=settings.objective.for_ngrams(),
        sampled_noise=settings.sampled_noise,
        noise_weights=as_negative,
        penalty_weights=totals + as_negative,
        momentum=0.0,
        block_rows=backend.block_rows,
        step_shares=_step_shares(totals + as_negative) if is_product else None,
    )
    return backend.side(problem, start)


def freeze(side: Side, moving: Side, settings: SolverSettings, seed: int) -> Fixed:
    """Holds `side` fixed for a half-epoch in which `moving` improves."""
    table = side.table()
    if not settings.sampled_noise:
        moments = side.moments()
        whitener = noise.invert_second_moment(**moments) if settings.objective.spherical else None
        return Fixed(table, moments, whitener)
    cumulative = np.cumsum(side.noise_weights)

    def draw(number: int, span: slice) -> np.ndarray:
        size = noise.sample_size(moving.noise_weights[span].max())
        return noise.stratified_rows(cumulative, size, np.random.default_rng([seed, number]))

    return Fixed(table, [draw(*block) for block in enumerate(moving.spans)])


def _step_shares(uses: np.ndarray) -> np.ndarray:
    """Shortens the steps of rare n-grams in proportion to their uses, as `sgd` does by itself.

    Nothing bounds a dot product, so with whole steps they would memorise their few documents.
    """
    enough = min(_USES_FOR_A_WHOLE_STEP, _SHARE_FOR_A_WHOLE_STEP * uses.sum())
    return np.minimum(uses / enough, 1)


def _whitens(objective: ObjectiveSpec, sampled_noise: bool) -> bool:
    """Whether steps are turned by `Moments.whitener`. It would make dot products classify worse."""
    return objective.spherical and not sampled_noise


def _check_progress(losses: list[float], settings: SolverSettings, all_alike: bool) -> None:
    """Judges a run from its loss at the start and after each epoch so far.

    Steps of bounded length seldom overflow. When they are too long the loss swings instead, and
    still does in the last eighth of the run, where a sound one sets new lows.
    Where the documents are `all_alike`, each holds every n-gram. A swing then does no harm.
    """
    finished = len(losses) > settings.epochs and not all_alike
    recent = losses[-(1 + settings.epochs // 8) :]
    best = min(losses[: -len(recent)]) if finished else min(losses)
    if not math.isfinite(losses[-1]) or (finished and max(recent) > best + losses[0] / 20):
        rise = f"from {best:.4g} to {np.max(recent):.4g} by epoch {len(losses) - 1}"
        raise diverged_error(f"the loss rose {rise}", settings)
    if finished:
        warn_of_no_fit(losses[-1], settings, "Raise `epochs`")

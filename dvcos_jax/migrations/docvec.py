"""Reads the document vectors' models and checkpoints of earlier formats."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any


def upgrade_vector_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the fields of a stored `VectorModel` that came after its format."""
    added: dict[str, Any] = {"salt": None}
    if fields["format_version"] == 1:
        added |= {"tokens": 1, "text_width": None}
    return added | dict(fields)


def format_1_checksums(
    settings: Any, counts: Any, automatic: Collection[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each checksum by which format 1 could have named a run, with the choice behind it.

    The run has these `SolverSettings` and weighted `counts`. The checksum took in sgd's automatic
    batch size, which depends on the device.
    """
    if settings.changed_options():
        return
    objective = settings.objective
    sums = [zlib.crc32(array) for array in (counts.data, counts.indices, counts.indptr)]
    scores = objective.similarity and [f"{score:.4g}" for score in objective.similarity.scores]
    names = "dimensions negatives sampled_noise epochs learning_rate seed annealing batch_size"
    identity = {
        "solver": settings.solver,
        "objective": [objective.spherical, objective.scale, objective.l2, scores],
        **{name: getattr(settings, name) for name in names.split()},
        "texts or labels": [*map(int, counts.shape), *sums],
    }
    choices: list[dict[str, Any]] = [{}]
    if "batch_size" in automatic:
        choices += [{"batch_size": 1 << power} for power in range(11)]
    for choice in choices:
        yield zlib.crc32(repr(identity | choice).encode()), choice

"""Upgrades what formats 1 and 2 stored in a manifest, and of the texts that a model has seen."""

from collections.abc import Mapping
from typing import Any

_KEY_BITS, _SLOTS = 40, 32  # of a key and of a signature, in format 3


def has_checksum(manifest: Mapping[str, Any]) -> bool:
    """Whether a manifest must match a checksum of its own, which format 1 did not have."""
    return manifest["format_version"] >= 2 or "checksum" in manifest


def upgrade_seen(
    labelled: Any,
    unlabelled: Any = None,
    has_all_labelled: bool = True,
    has_all_unlabelled: bool = True,
) -> dict[str, Any]:
    """Turns arrays of texts' fingerprints into the stored form of a `Seen`.

    Formats 1 and 2 kept no signatures, so the record knows copies and no near copies.
    """
    import numpy as np

    def keys(fingerprints: Any) -> np.ndarray:
        return np.unique(np.asarray(fingerprints, np.uint64) >> np.uint64(64 - _KEY_BITS))

    return {
        "seen_keys": keys(labelled),
        "seen_signatures": np.empty((0, _SLOTS), np.uint16),
        "seen_unlabelled_keys": keys(() if unlabelled is None else unlabelled),
        "seen_complete": np.array([has_all_labelled, has_all_unlabelled, 1], np.float64),
    }

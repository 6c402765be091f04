"""What a model has seen: the texts that trained it, or anything that it was built on.

No score, threshold, stack or calibration may rest on a label that the record holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.copies import SLOTS, Example, Hashes, near_copies

_KEY_BITS = 40  # A new text is taken for one of a million seen ones once in a million times.
_FEW_NEAR_COPIES = 0.01  # of a test set, which may pass unnoticed by a sample of signatures
_FEWEST_SIGNATURES = 10


def _no_keys() -> np.ndarray:
    return np.empty(0, np.uint64)


class SeenError(DvcosError):
    """No text is left to score."""


class Scored(NamedTuple):
    """The `rows` of a test set that count, and the fields that describe them in its scores.

    `is_new` says whether those rows' labels are known to be unseen, as a promise needs.
    """

    rows: np.ndarray
    fields: dict[str, Any]
    is_new: bool


@dataclass(frozen=True, eq=False)
class Seen:
    """Hashes of texts, which hold no text. `Seen()` has seen nothing, and `a | b` all of both.

    Attributes:
      labelled: the sorted keys of the texts whose labels were learnt.
      signatures: those of the long ones among them; see `Hashes`.
      unlabelled: the sorted keys of the texts that were read without a label.
      has_all_labelled, has_all_unlabelled: false where some source kept no such record.
      share_of_signatures: how many of them are kept, which is under 1 only after `within`.
    """

    labelled: np.ndarray = field(default_factory=_no_keys)
    signatures: np.ndarray = field(default_factory=lambda: np.empty((0, SLOTS), np.uint16))
    unlabelled: np.ndarray = field(default_factory=_no_keys)
    has_all_labelled: bool = True
    has_all_unlabelled: bool = True
    share_of_signatures: float = 1.0

    @classmethod
    def of(
        cls,
        labelled: Sequence[Example],
        unlabelled: Sequence[Example] = (),
        labels: Sequence[Any] | None = None,
    ) -> "Seen":
        return cls.of_hashes(Hashes.of(labelled, labels), Hashes.of(unlabelled).keys)

    @classmethod
    def of_hashes(cls, labelled: Hashes, unlabelled_keys: np.ndarray) -> "Seen":
        keys, firsts = np.unique(_truncate(labelled.keys), return_index=True)
        signatures = labelled.signatures[firsts]
        return cls(keys, signatures[signatures.any(axis=1)], _union(_truncate(unlabelled_keys)))

    def __or__(self, other: "Seen") -> "Seen":
        signatures = np.vstack([self.signatures, other.signatures])
        if len(self.signatures) and len(other.signatures):
            signatures = np.unique(signatures, axis=0)
        return Seen(
            _union(self.labelled, other.labelled),
            signatures,
            _union(self.unlabelled, other.unlabelled),
            self.has_all_labelled and other.has_all_labelled,
            self.has_all_unlabelled and other.has_all_unlabelled,
            min(self.share_of_signatures, other.share_of_signatures),
        )

    def without_labels(self) -> "Seen":
        """Returns the record of a part that read these texts, and learnt none of their labels."""
        complete = self.has_all_labelled and self.has_all_unlabelled
        return Seen(unlabelled=_union(self.labelled, self.unlabelled), has_all_unlabelled=complete)

    def as_if_labelled(self) -> "Seen":
        """Returns the record for a task whose texts are their own labels."""
        complete = self.has_all_labelled and self.has_all_unlabelled
        labelled = _union(self.labelled, self.unlabelled)
        return replace(self, labelled=labelled, has_all_labelled=complete)

    def with_label(self, examples: Sequence[Example] | Hashes) -> np.ndarray:
        """Says of each example whether its label was learnt, or that of a copy or a near copy."""
        hashes = examples if isinstance(examples, Hashes) else Hashes.of(examples)
        found = _contains(self.labelled, hashes)
        long = np.flatnonzero(hashes.signatures.any(axis=1) & ~found)
        found[long[near_copies(self.signatures, hashes.signatures[long])[1]]] = True
        return found

    def without_label(self, examples: Sequence[Example]) -> np.ndarray:
        """Says of each example whether it is known to have been read without a label."""
        return _contains(self.unlabelled, Hashes.of(examples))

    def may_know(self, examples: Sequence[Example] | Hashes) -> np.ndarray:
        """Does `with_label`, but marks every example if the record may have missed some."""
        hashes = examples if isinstance(examples, Hashes) else Hashes.of(examples)
        found = self.with_label(hashes)
        return found | (not self._finds_all(hashes, found))

    def scored(self, examples: Sequence[Example], inherited: "Seen | None" = None) -> Scored:
        """Leaves the examples with a seen label out of a score, and names its protocol.

        inductive       the scored texts were kept out of training, the vocabulary included
        transductive    they joined the training without their labels
        training set    every one was trained on with its label, so none is left out
        unknown         the model has no record of some of the texts that trained it

        `inherited` is what the model's sources had seen. If that is every example, there is no
        score, since the user did not train this model on them and may take them for new.
        """
        hashes = Hashes.of(examples)
        labelled = self.with_label(hashes)
        unlabelled = _contains(self.unlabelled, hashes)
        if len(self.unlabelled) and len(examples) and not isinstance(examples[0], str):
            for side in zip(*examples, strict=True):  # A pair's texts may have been read apart.
                unlabelled |= _contains(self.unlabelled, Hashes.of(side))
        unlabelled &= ~labelled
        rows, is_new = np.flatnonzero(~labelled), self._finds_all(hashes, labelled)
        if len(labelled) and labelled.all():
            if inherited is not None and inherited.with_label(hashes).all():
                raise SeenError(
                    f"The model that this one started from had learnt the labels of all "
                    f"{len(examples):,} texts, so they give no score. Score other texts."
                )
            protocol, rows, is_new = "training set", np.arange(len(examples)), False
        elif not is_new:
            protocol = "unknown"
        elif unlabelled[rows].all():
            protocol = "transductive"
        else:
            protocol = "inductive" if self.has_all_unlabelled else "unknown"
        fields = {
            "protocol": protocol,
            "seen_with_label": int(labelled.sum()),
            "seen_without_label": int(unlabelled.sum()),
        }
        return Scored(rows, fields, is_new)

    def within(self, size: float) -> "Seen":
        """Returns as much of the record as compresses to about `size` bytes."""
        key_bytes = (_KEY_BITS + 2 - np.log2(len(self.labelled) + 1)) / 8
        size -= key_bytes * len(self.labelled)
        if size < self.signatures[:_FEWEST_SIGNATURES].nbytes:
            return UNKNOWN
        small = self
        if key_bytes * len(self.unlabelled) > size / 2:
            small = replace(self, unlabelled=_no_keys(), has_all_unlabelled=False)
        size -= key_bytes * len(small.unlabelled)
        if self.signatures.nbytes <= size:
            return small
        kept = self.signatures[: int(size) // self.signatures[0].nbytes]  # in the order of a hash
        share = self.share_of_signatures * len(kept) / len(self.signatures)
        return replace(small, signatures=kept, share_of_signatures=share)

    def to_stored(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Returns the arrays to save. Their names must not change."""
        complete = [self.has_all_labelled, self.has_all_unlabelled, self.share_of_signatures]
        return {
            f"{prefix}seen_keys": self.labelled,
            f"{prefix}seen_signatures": self.signatures,
            f"{prefix}seen_unlabelled_keys": self.unlabelled,
            f"{prefix}seen_complete": np.array(complete, np.float64),
        }

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> "Seen | None":
        """Returns `None` if the arrays hold no record under this prefix."""
        if f"{prefix}seen_keys" not in arrays:
            return None
        names = "seen_keys", "seen_signatures", "seen_unlabelled_keys"
        keys, signatures, unlabelled = (np.array(arrays[prefix + name]) for name in names)
        all_labelled, all_unlabelled, share = arrays[f"{prefix}seen_complete"].tolist()
        return cls(keys, signatures, unlabelled, bool(all_labelled), bool(all_unlabelled), share)

    def _finds_all(self, hashes: Hashes, found: np.ndarray) -> bool:
        """A sample of signatures cannot name every near copy, but shows where there are many."""
        if not self.has_all_labelled or self.share_of_signatures == 1:
            return self.has_all_labelled
        near = (found & ~_contains(self.labelled, hashes)).sum()
        missed = near / self.share_of_signatures - near
        return bool(missed <= _FEW_NEAR_COPIES * len(found))


def _contains(keys: np.ndarray, hashes: Hashes) -> np.ndarray:
    """A record may know a text by its key, or by its fingerprint."""
    wanted = _truncate(np.stack([hashes.keys, hashes.prints]))
    by_key, by_print = keys.searchsorted(wanted, "right") > keys.searchsorted(wanted)
    return by_key | by_print


def _union(*keys: np.ndarray) -> np.ndarray:
    """Sorts the distinct keys. `np.union1d` hashes them first, which is slower."""
    found = np.sort(np.concatenate(keys))
    return np.delete(found, np.flatnonzero(found[1:] == found[:-1]))


def _truncate(keys: np.ndarray) -> np.ndarray:
    return keys >> np.uint64(64 - _KEY_BITS)


UNKNOWN = Seen(has_all_labelled=False, has_all_unlabelled=False)

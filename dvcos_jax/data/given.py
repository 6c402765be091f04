"""A corpus from the arguments of a Python call: lists, or the names that the command takes."""

import os
from dataclasses import replace
from itertools import compress
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.inputs import Texts, as_column, as_texts, is_missing
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Corpus, Labelled, as_text
from dvcos_jax.data.sources import read_corpus, read_test, with_unlabeled

Data = tuple[Texts, Any] | str | os.PathLike[str] | Corpus


def as_corpus(data: Data, test: Data | None, unlabeled: Texts | str | None) -> Corpus:
    """Labels become text. Texts with no label join the unlabelled ones."""
    if isinstance(data, str | os.PathLike):
        corpus = read_corpus(os.fspath(data), None, None, Layout())
    else:
        corpus = _from_lists(data, "data")
    layout = Layout(remembered=corpus.columns)
    if isinstance(test, str | os.PathLike):
        corpus = replace(corpus, test=read_test(os.fspath(test), layout), folds=None)
    elif test is not None:
        scored = _from_lists(test, "test")
        if scored.unlabeled:
            missing = len(scored.unlabeled)
            raise DvcosError(f"{missing:,} texts of `test` have no label. Leave them out.")
        corpus = replace(corpus, test=scored.train, folds=None)
    if isinstance(unlabeled, str | os.PathLike):
        return with_unlabeled(corpus, os.fspath(unlabeled), layout)
    more = [] if unlabeled is None else as_texts(unlabeled, "unlabeled")
    ids = corpus.unlabeled_ids + [""] * len(more)
    return replace(corpus, unlabeled=corpus.unlabeled + more, unlabeled_ids=ids)


def _from_lists(data: Any, name: str) -> Corpus:
    if isinstance(data, Corpus):
        return data
    if not (isinstance(data, tuple) and len(data) == 2):
        raise DvcosError(f"`{name}` must be a pair (texts, labels), a file or a benchmark's name.")
    texts = as_texts(data[0], f"{name}[0]")
    labels = [_as_label(label) for label in as_column(data[1], "labels", len(texts))]
    present = [label is not None for label in labels]
    if not (known := list(compress(labels, present))):
        raise DvcosError(f"`{name}` has no labelled text. Give some.")
    if any(isinstance(label, tuple) for label in known):
        known = [label if isinstance(label, tuple) else (label,) for label in known]
    rest = [text for text, labelled in zip(texts, present, strict=True) if not labelled]
    return Corpus(Labelled(list(compress(texts, present)), known), None, rest, [""] * len(rest))


def _as_label(label: Any) -> str | tuple[str, ...] | None:
    if isinstance(label, list | tuple | set) or getattr(label, "ndim", 0):
        return tuple(sorted(map(as_text, label)))
    return None if is_missing(label) else as_text(label)

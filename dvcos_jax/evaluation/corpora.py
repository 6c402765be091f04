"""A corpus from the arguments of a Python call: lists, or the names that the command takes."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import spool
from dvcos_jax.data.inputs import Texts, as_texts
from dvcos_jax.data.label_rules import LabelRules
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Corpus, Labelled, as_text
from dvcos_jax.data.sources import classes_of, read_corpus, read_test, with_unlabeled
from dvcos_jax.supervised.labels import as_tag_lists, as_training_tags

Data = tuple[Texts, Any] | str | os.PathLike[str] | Corpus


def as_corpus(
    data: Data, test: Data | None, unlabeled: Texts | str | None, models: Iterable[Any] = ()
) -> Corpus:
    """Reads the arguments. Labels become strings, and texts with none join the unlabelled ones.

    The labels are read by the settings of the first of the `models` that has any for them.
    """
    stated = next(filter(None, (LabelRules.of(model).to_remember() for model in models)), {})
    layout = Layout(remembered=stated)
    if isinstance(data, str | os.PathLike):
        corpus = read_corpus(os.fspath(data), None, None, layout)
    else:
        corpus = _from_lists(data, "data", layout)
    layout = Layout(remembered=corpus.columns | stated, tagged=corpus.train.tagged)
    classes = classes_of(corpus.train)
    if isinstance(test, str | os.PathLike):
        corpus = replace(corpus, test=read_test(os.fspath(test), layout, classes), folds=None)
    elif test is not None:
        scored = _from_lists(test, "test", layout, classes)
        if scored.unlabeled:
            missing = len(scored.unlabeled)
            raise DvcosError(f"{missing:,} texts of `test` have no label. Leave them out.")
        corpus = replace(corpus, test=scored.train, folds=None)
    if isinstance(unlabeled, str | os.PathLike):
        return with_unlabeled(corpus, os.fspath(unlabeled), layout)
    more = [] if unlabeled is None else as_texts(unlabeled, "unlabeled")
    ids = corpus.unlabeled_ids + [""] * len(more)
    return replace(corpus, unlabeled=spool.joined(corpus.unlabeled, more), unlabeled_ids=ids)


def _from_lists(data: Any, name: str, layout: Layout, classes: list[Any] | None = None) -> Corpus:
    """Reads `(texts, labels)` to train on, or else to score a model of those `classes`."""
    if isinstance(data, Corpus):
        return data
    if not (isinstance(data, tuple) and len(data) == 2):
        raise DvcosError(f"`{name}` must be a pair (texts, labels), a file or a benchmark's name.")
    texts = as_texts(data[0], f"{name}[0]")
    rules = LabelRules.of(layout)
    if classes is None:
        form, tags, _ = as_training_tags(data[1], len(texts), rules, name)
    else:
        form, tags, _ = as_tag_lists(data[1], len(texts))
        tags = rules.for_scoring(tags, classes)
    known = [tuple(map(as_text, row)) for row in tags if row is not None]
    if not known:
        raise DvcosError(f"`{name}` has no labelled text. Give some.")
    labels = [label for (label,) in known] if form == "single" else known
    rest = list(compress(texts, (row is None for row in tags)))
    labelled = Labelled(list(compress(texts, (row is not None for row in tags))), labels)
    return Corpus(labelled, unlabeled=rest, unlabeled_ids=[""] * len(rest))

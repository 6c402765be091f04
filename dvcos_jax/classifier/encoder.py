"""The encoder's step in a classifier's fit: it is tuned if that was asked for, and then run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.class_names import class_names
from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.classifier.features.base import Inputs
from dvcos_jax.classifier.plan import Plan
from dvcos_jax.classifier.pool import with_vectors
from dvcos_jax.classifier.pretrained import announce, encode
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common.progress import say
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.settings.estimators import SupervisedSettings

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder

# Texts outside the pool are embedded only for `similar`. They may cost this, or what the rest do.
_CHARACTERS_TO_SEARCH = 1_000_000
_COPIES_OF_A_NAME = 3  # among the examples that an encoder is tuned on


class Embedded(NamedTuple):
    """One encoder's vectors. See `Inputs`."""

    examples: np.ndarray  # in the order of `Dataset.examples`
    pool: np.ndarray  # in that of `Plan.pool`
    names: np.ndarray | None

    def added_to(self, inputs: Inputs) -> Inputs:
        pool = inputs.pool and with_vectors(inputs.pool, self.pool)
        return replace(inputs, encoded=self.examples, encoded_names=self.names, pool=pool)


class Encoding(NamedTuple):
    """The model's encoder, and what the later steps need of it.

    Attributes:
      encoder: the one that the model keeps.
      embedded: its vectors.
      by_fold: for each fold, the vectors of an encoder that has not learnt that fold's labels. It
        is `None` where the encoder has learnt no labels.
      documents: the vectors of all the training texts, unless the unlabelled ones are too many.
    """

    encoder: "TextEncoder"
    embedded: Embedded
    by_fold: list[Embedded] | None
    documents: np.ndarray | None


def encode_training(
    encoder: "TextEncoder",
    dataset: Dataset,
    plan: Plan,
    settings: SupervisedSettings,
    seed: int,
    checkpointing: Checkpointing,
) -> Encoding:
    verbose = settings.verbose
    rows = np.append(dataset.examples, plan.pool)
    texts = [dataset.prose[row] for row in rows.tolist()]
    names = [*dataset.prose[dataset.size :]] or class_names(dataset.labels.classes.tolist())
    tunes = settings.fine_tune and len(dataset.labelled) > 0
    say("No fine-tuning: it needs labelled texts", verbose and settings.fine_tune and not tunes)

    def embedded_by(encoder: "TextEncoder") -> Embedded:
        vectors = encode(encoder, texts + (names or []), verbose, len(plan.pool) > 0 and not tunes)
        examples, pool, of_names = np.split(vectors, [len(dataset.examples), len(texts)])
        return Embedded(examples, pool, of_names if names else None)

    by_fold = None
    if tunes:
        labelled, targets = texts[: len(dataset.labelled)], dataset.targets.take(dataset.labelled)
        copies = _tuned_copies(
            encoder, labelled, targets, names, plan, seed, checkpointing, verbose
        )
        by_fold = [embedded_by(next(copies)) for _ in plan.folds]
        encoder = next(copies)
    embedded = embedded_by(encoder)
    documents = _documents(encoder, np.vstack(embedded[:2]), rows, dataset, verbose)
    return Encoding(encoder, embedded, by_fold, documents)


def _tuned_copies(
    encoder: "TextEncoder",
    texts: list[str],
    targets: Targets,
    names: list[str] | None,
    plan: Plan,
    seed: int,
    checkpointing: Checkpointing,
    verbose: bool,
) -> Iterator["TextEncoder"]:
    """Yields an encoder tuned without each fold in turn, and then one tuned on all the texts.

    Each class's name is among its examples.
    """
    from dvcos_jax.multitask.fine_tune import FineTuner

    groups = targets.with_untagged_class()
    names = names or []
    named = np.flatnonzero([bool(name) for name in names]).repeat(_COPIES_OF_A_NAME)
    own_class = sparse.eye_array(groups.shape[1], format="csr", dtype=groups.dtype)
    label_matrix = sparse.vstack([groups, own_class[named]], format="csr")
    weights = np.append(targets.text_weights(), np.ones(len(named)))
    tuner = FineTuner(
        encoder, texts + [names[place] for place in named], label_matrix, weights, seed
    )

    everything = np.arange(len(weights))
    runs = [*(np.delete(everything, fold) for fold in plan.folds), everything]
    announce(f"Fine-tuning {encoder.name}", sum(map(tuner.estimate_seconds, runs)), verbose)
    for number, rows in enumerate(runs, 1):
        held = len(everything) - len(rows)
        subset = f"holding out {held:,} texts to weigh the features" if held else "on all the texts"
        say(f"Fine-tuning {number} of {len(runs)}: {subset}", verbose)
        yield tuner.fine_tune(rows, checkpointing, verbose)


def _documents(
    encoder: "TextEncoder", vectors: np.ndarray, rows: np.ndarray, dataset: Dataset, verbose: bool
) -> np.ndarray | None:
    """Adds the other texts' vectors to those of the `rows`, unless they are too many."""
    lengths = np.fromiter(map(len, dataset.prose), int)
    others = np.delete(np.arange(len(lengths)), rows)
    if lengths[others].sum() > max(_CHARACTERS_TO_SEARCH, lengths[rows].sum()):
        say(f"{len(others):,} unlabelled texts train the vectors, and skip the encoder", verbose)
        return None
    documents = np.empty((len(lengths), vectors.shape[1]), np.float32)
    documents[rows] = vectors
    texts = [dataset.prose[row] for row in others.tolist()]
    documents[others] = encode(encoder, texts, verbose, cache=len(rows) > len(dataset.examples))
    return documents[: dataset.size]

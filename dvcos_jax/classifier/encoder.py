"""The encoder's step in a classifier's fit: it is tuned if that was asked for, and then run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import regex
from scipy import sparse

from dvcos_jax.classifier.dataset import Dataset, Plan
from dvcos_jax.classifier.features.base import Inputs
from dvcos_jax.classifier.pretrained import announce, encode
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common.progress import say
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.settings.estimators import SupervisedSettings

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder

# Unlabelled texts are embedded only for `similar`. They may cost this, or as much as the labelled.
_CHARACTERS_TO_SEARCH = 1_000_000
_COPIES_OF_A_NAME = 3  # among the examples that an encoder is tuned on
_BETWEEN_WORDS = regex.compile(r"[^\p{L}\p{M}']+|(?<=\p{Ll})(?=\p{Lu})")
# Three letters make a word, or two characters of a script that has no spaces.
_WORD = regex.compile(r"[\p{L}\p{M}]{3}|[\p{Han}\p{Hangul}]{2}")


class Embedded(NamedTuple):
    """One encoder's vectors. See `Inputs`."""

    labelled: np.ndarray  # in the order of `Dataset.labelled`
    names: np.ndarray | None

    def added_to(self, inputs: Inputs) -> Inputs:
        return replace(inputs, encoded=self.labelled, encoded_names=self.names)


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
    texts = [dataset.texts[row] for row in dataset.labelled]
    names = class_names(dataset.labels.classes.tolist())

    def embedded_by(encoder: "TextEncoder") -> Embedded:
        vectors = encode(encoder, texts + (names or []), verbose)
        return Embedded(vectors[: len(texts)], vectors[len(texts) :] if names else None)

    by_fold = None
    if settings.fine_tune:
        targets = dataset.targets.take(dataset.labelled)
        copies = _tuned_copies(encoder, texts, targets, names, plan, seed, checkpointing, verbose)
        by_fold = [embedded_by(next(copies)) for _ in plan.folds]
        encoder = next(copies)
    embedded = embedded_by(encoder)
    return Encoding(encoder, embedded, by_fold, _documents(encoder, embedded, dataset, verbose))


def class_names(classes: Sequence[Any]) -> list[str] | None:
    """Returns each label's words, or `None` if the labels are mostly codes or numbers.

    A label that has no word of its own gets an empty name.

    >>> class_names(["card_lost", "PlayMusic", "c17"])
    ['card lost', 'Play Music', '']
    >>> class_names(["class_1", "class_2"]) is None
    True
    """
    phrases = [_phrase(label) for label in classes]
    once = {phrase for phrase, count in Counter(phrases).items() if count == 1}
    names = [phrase if phrase in once else "" for phrase in phrases]
    return names if 2 * sum(map(bool, names)) > len(names) else None


def _phrase(label: Any) -> str:
    if not isinstance(label, str) or not _WORD.search(label):
        return ""
    return _BETWEEN_WORDS.sub(" ", label).strip()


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
    encoder: "TextEncoder", embedded: Embedded, dataset: Dataset, verbose: bool
) -> np.ndarray | None:
    lengths = np.fromiter(map(len, dataset.texts), int)
    others = np.delete(np.arange(len(lengths)), dataset.labelled)
    if lengths[others].sum() > max(_CHARACTERS_TO_SEARCH, lengths[dataset.labelled].sum()):
        say(
            f"The {len(others):,} unlabelled texts train the vectors, and skip the encoder", verbose
        )
        return None
    documents = np.empty((len(lengths), embedded.labelled.shape[1]), np.float32)
    documents[dataset.labelled] = embedded.labelled
    documents[others] = encode(encoder, [dataset.texts[row] for row in others.tolist()], verbose)
    return documents

"""The steps of a supervised fit. `SupervisedEstimator` takes them in the order of this file."""

import math
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.dataset import Given, Plan
from dvcos_jax.classifier.encoder import Embedded, Encoding
from dvcos_jax.classifier.familiarity import Familiarity, SearchIndex
from dvcos_jax.classifier.features.base import FeatureOptions, Inputs
from dvcos_jax.classifier.features.ngrams import (
    MIN_DOCUMENTS,
    MOST_WEIGHTS,
    largest_ratios,
    subword_basis,
)
from dvcos_jax.classifier.model import Predictor
from dvcos_jax.classifier.regression import Scale
from dvcos_jax.classifier.sequence.batches import NgramSequences
from dvcos_jax.classifier.sequence.model import Reader
from dvcos_jax.classifier.stack import Fold, fit_linear_model
from dvcos_jax.classifier.targets import Targets, confusion_counts
from dvcos_jax.classifier.typos import Spelling, add_corrections
from dvcos_jax.common.progress import say
from dvcos_jax.data import tables
from dvcos_jax.data.seen import Seen
from dvcos_jax.docvec import training_set
from dvcos_jax.docvec.checkpoints import Checkpointing
from dvcos_jax.docvec.model import Embedding, VectorModel
from dvcos_jax.docvec.training_set import TrainingSet
from dvcos_jax.runtime.resources import require_memory
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.text.counts import Order
from dvcos_jax.text.tokenizer import Folding
from dvcos_jax.text.vocabulary import (
    FEWEST_TO_SHOW,
    Vocabulary,
    build_vocabulary,
    is_hidden,
    united,
)

# FROM supervised.label_weights: Label weights: an n-gram that tells the classes apart counts for
# more in the vectors.

_MOST_GUESSED = 200_000  # texts; they are copied several times


def label_weights(
    counts: sparse.csr_array,
    labelled: np.ndarray,
    targets: Targets,
    unlabelled: np.ndarray,
    recipe: FeatureOptions,
) -> np.ndarray:
    """Returns a weight for each n-gram, by its largest Naive Bayes ratio `|r|` over the classes.

    Zhang and Arefyev (2022) keep an occurrence with the chance `min(1, exp(|r| / 2) / 3)`. Such
    weights write each training text's own label into its vector. Ratios from the model's guesses
    for other texts do not, so where there are enough of those, the weights can be steeper.

    `labelled` and `unlabelled` are rows of `counts`, and `targets` are those of the first.
    """
    if recipe.joined and len(unlabelled) >= len(labelled):
        others = counts[unlabelled[:: math.ceil(len(unlabelled) / _MOST_GUESSED)]]
        guesses = _guess_two_classes(counts[labelled], targets, others, recipe)
        return np.minimum(1, np.exp(largest_ratios(others, guesses)) / 8)
    ratios = largest_ratios(counts[labelled], targets.scored())
    return np.minimum(1, np.exp(ratios / 2) / 3)


def labels_checksum(places: np.ndarray, targets: Targets, C: float) -> int:
    """Sums up what `label_weights` reads beside the counts. `places` are the texts' sorted rows."""
    members = targets.members
    weights = np.empty(0) if targets.weights is None else targets.weights
    total = 0
    for values in (places, members.indices, members.indptr, [C], weights):
        total = zlib.crc32(np.array(values, "<f8").tobytes(), total)
    return total


def unlabelled_rows(order: Order, prints: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Returns one row for each distinct text that is no copy of a labelled one, sorted by text."""
    return order.firsts[~np.isin(prints[order.firsts], prints[labelled])]


def _guess_two_classes(
    known: sparse.csr_array, targets: Targets, new: sparse.csr_array, recipe: FeatureOptions
) -> Targets:
    """Labels the `new` texts by a regression on the counts of the `known` ones."""
    recipe = recipe._replace(use_bag=True)
    linear = fit_linear_model(Inputs.without_vectors(known), targets, [], recipe).model
    is_second_class = linear.scores(linear.transform(Inputs.without_vectors(new))) > 0
    return Targets(sparse.csr_array(is_second_class, dtype=np.float32), exclusive=True)


# FROM supervised.reused: Trained vectors that a new model takes over, and does not move.


class Reused(NamedTuple):
    """A `model`, its vectors' `settings`, and what those vectors have `seen`."""

    model: VectorModel
    settings: dict[str, Any]
    seen: Seen
    has_encoder: bool

    def count_ngrams(
        self, given: Given, most: int | None
    ) -> tuple[Vocabulary, sparse.csr_array, Embedding]:
        """Adds the new texts' n-grams to the vocabulary, for the bag, and counts those texts."""
        old, embedding = self.model.vocabulary, self.model.embedding
        assert embedding is not None
        new, _ = build_vocabulary(
            given.texts, old.order, MIN_DOCUMENTS, 1, old.tokenizer, most, old.folding
        )
        vocabulary, columns = united(old, new)
        moved = columns[embedding.columns].astype(embedding.columns.dtype)
        return vocabulary, vocabulary.count(given.texts), replace(embedding, columns=moved)


# FROM supervised.training:

_FEW_LABELS = 5000
_C_FOR_NUMBERS = 3.0


def suggest_encoder(plan: Plan, verbose: bool) -> None:
    message = (
        f"With {len(plan.labelled):,} labelled texts, a pretrained encoder often helps: try "
        f"--encoder, or --preset few-shot"
    )
    say(message, verbose and len(plan.labelled) < _FEW_LABELS)


def count_ngrams(
    given: Given, plan: Plan, settings: SupervisedSettings, checkpointing: Checkpointing
) -> tuple[Vocabulary, sparse.csr_array]:
    """Counts the n-grams of every text. The bag reads rarer ones than those that get a vector."""
    for_words = for_longer = training_set.vector_threshold(len(given.texts), settings)
    if settings.features != "vectors":
        for_words = 1
        for_longer = min(for_longer, MIN_DOCUMENTS)
    folding = max(Folding) if settings.features == "bag" else checkpointing.folding()
    vocabulary, counts = training_set.count(given.texts, settings, for_words, for_longer, folding)
    _require_memory(counts, plan.labelled, len(given.labels.classes), settings.dimensions)
    return vocabulary, counts


def hide_rare_words(
    vocabulary: Vocabulary, spelling: Spelling, reused: Reused | None
) -> Vocabulary:
    """Hides the words that few texts hold, but for those that reused vectors have shown."""
    rare = spelling.frequencies < FEWEST_TO_SHOW
    if reused is not None and (old := reused.model.vocabulary).salt is not None:
        rare[: len(old.words)] &= np.array(list(map(is_hidden, old.words)))
    return vocabulary.hiding(rare)


def regression_recipe(
    vocabulary: Vocabulary,
    given: Given,
    plan: Plan,
    reused: Reused | None,
    settings: SupervisedSettings,
) -> FeatureOptions:
    use_bag = settings.features != "vectors"
    C = settings.C if given.numbers is None else _C_FOR_NUMBERS * settings.C
    texts = len(given.texts if reused is None else reused.model.documents.vectors)
    recipe = FeatureOptions(len(vocabulary.words), use_bag, plan.joined, C)
    return recipe._replace(texts_per_label=texts / len(plan.labelled))


def weigh_ngrams(
    counts: sparse.csr_array,
    vocabulary: Vocabulary,
    spelling: Spelling,
    given: Given,
    plan: Plan,
    recipe: FeatureOptions,
    settings: SupervisedSettings,
) -> TrainingSet:
    """Returns what the vectors train on, with the label weights if the plan has them."""
    folding = vocabulary.folding
    if not plan.use_label_weights:
        return training_set.training_set(counts, given.order, folding, settings)
    rows = plan.not_held_out
    targets = given.targets.take(rows)
    unlabelled = unlabelled_rows(given.order, plan.hashes.keys, plan.labelled)
    if recipe.joined and spelling.characters is not None:
        recipe = recipe._replace(word_basis=subword_basis(vocabulary.words))
    weights = label_weights(counts, rows, targets, unlabelled, recipe)
    training = training_set.training_set(counts, given.order, folding, settings, weights)
    checksum = labels_checksum(given.order.places[rows], targets, settings.C)
    return training._replace(labels_checksum=checksum)


def train_sequence_network(
    model: VectorModel,
    given: Given,
    plan: Plan,
    settings: SupervisedSettings,
    seed: int,
    checkpointing: Checkpointing,
) -> tuple[Reader, np.ndarray] | None:
    """Returns the network and its scores for the held-out texts, if the plan has such a network."""
    if not (plan.sequence_epochs and model.embedding):
        return None
    from dvcos_jax.classifier.sequence.training import train_reader  # This imports JAX.

    say("Training the sequence network", settings.verbose)
    texts_of_X = given.texts[: len(given.labelled)]
    sequences = NgramSequences(model.vocabulary.positions(texts_of_X), model.embedding)
    reader = train_reader(
        sequences,
        plan.not_held_out,
        given.learnt(),
        plan.sequence_epochs,
        seed,
        settings.backend,
        checkpointing,
        settings.verbose,
    )
    return reader, reader.scores(sequences, plan.held_out, settings.backend)


def stack_regressions(
    model: VectorModel,
    labelled_counts: sparse.csr_array,
    spelling: Spelling,
    encoding: Encoding | None,
    network: tuple[Reader, np.ndarray] | None,
    given: Given,
    plan: Plan,
    recipe: FeatureOptions,
    class_shifts: np.ndarray,
    inherited: Seen,
    settings: SupervisedSettings,
) -> tuple[Predictor, np.ndarray]:
    """Fits the regressions and their stack, and gathers all the trained parts.

    `class_shifts` is what `class_weight` adds to each class's score. The held-out texts' scores
    are returned too.
    """
    reader, sequence_scores = network or (None, None)
    inputs = Inputs(labelled_counts, model.documents.vectors[plan.labelled], spelling.characters)
    inputs = replace(inputs, texts=tables.taken(given.texts, plan.labelled.tolist()))
    targets = given.targets.take(plan.labelled)
    learnt = given.learnt().take(plan.labelled)
    index = spelling.search_index
    if encoding is not None:
        inputs = _with_encoded(inputs, encoding.embedded)
        if encoding.documents is not None:
            index = SearchIndex.of_encoded(encoding.documents)
    folds = [Fold(held, inputs) for held in plan.folds]
    if encoding is not None and encoding.by_fold is not None:
        pairs = zip(plan.folds, encoding.by_fold, strict=True)
        folds = [Fold(held, _with_encoded(inputs, own)) for held, own in pairs]

    if (speller := spelling.speller) is not None:
        folds = [add_corrections(fold, speller, model, settings.backend) for fold in folds]

    fitted = fit_linear_model(inputs, learnt, folds, recipe, sequence_scores, settings.verbose)
    if speller is not None:
        speller = speller.tuned(fitted, folds, learnt)
    if plan.ngram_folds:  # Labels that the n-grams cannot predict were perhaps learnt by heart.
        ngrams = replace(Inputs.without_vectors(labelled_counts), characters=spelling.characters)
        own_folds = [Fold(held, ngrams) for held in plan.ngram_folds]
        trust = fit_linear_model(ngrams, learnt, own_folds, recipe._replace(use_bag=True)).trust
        fitted = fitted._replace(model=fitted.model.tempered(trust))
    if reader is not None and fitted.sequence_mixing is not None:
        reader = reader.times(fitted.sequence_mixing)

    linear = fitted.model.shifted(class_shifts)
    scores = fitted.held_out_scores + (linear.bias - fitted.model.bias)
    classes = len(given.labels.classes)
    confusion, scale = sparse.csr_array((classes, classes), dtype=np.int64), None
    if given.numbers is None:
        found = linear.probabilities(scores, targets.exclusive)
        members = given.targets.members[plan.held_out]
        confusion = confusion_counts(members, found)
        right = members.toarray()[np.arange(len(found)), found.argmax(axis=1)]
        held_out = np.stack([found.max(axis=1), right]).astype(np.float32)
    else:
        numbers = given.numbers[plan.held_out]
        weights = given.targets.text_weights()[plan.held_out]
        mean = float(np.average(given.usual_numbers()[plan.labelled], weights=targets.weights))
        scale = Scale.fit(given.knots(), linear.damping, mean, scores, numbers, weights)
        held_out = np.stack([scale.numbers(scores), numbers])
    unlabelled = np.delete(plan.hashes.keys, plan.labelled)
    seen = Seen.of_hashes(plan.hashes.take(plan.labelled), unlabelled)
    predictor = Predictor(
        vector_model=model,
        labels=given.labels,
        linear=linear,
        reader=reader,
        members=given.targets.members,
        confusion=confusion,
        seen=seen | inherited,
        inherited=inherited,
        speller=speller,
        pretrained=None if encoding is None else encoding.encoder,
        index=index,
        familiarity=Familiarity.fit(linear.features, inputs, targets, folds, scores),
        scale=scale,
        numbers=given.numbers,
        held_out=held_out,
    )
    return predictor, scores


def _with_encoded(inputs: Inputs, embedded: Embedded) -> Inputs:
    return replace(inputs, encoded=embedded.labelled, encoded_names=embedded.names)


def _require_memory(
    counts: sparse.csr_array, labelled: np.ndarray, classes: int, dimensions: int
) -> None:
    weights = min(classes * counts.shape[1], 2 * MOST_WEIGHTS)
    entries = np.diff(counts.indptr)[labelled].sum(dtype=np.int64) + len(labelled) * dimensions
    require_memory(
        8 * weights + 32 * entries,
        f"A classifier of {len(labelled):,} texts into {classes:,} classes",
        "Lower `max_ngram`, set `features` to 'vectors', or use fewer texts.",
    )

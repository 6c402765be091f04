"""The steps of training a classifier. `DocClassifier.fit` takes them in the order of this file."""

import numpy as np
from scipy import sparse

from dvcos_jax.common.memory import require_memory
from dvcos_jax.common.progress import say
from dvcos_jax.docvec.vectors import counting
from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.docvec.vectors.training_set import TrainingSet
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.settings.classifier import ClassifierSettings
from dvcos_jax.supervised.given import Given
from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.label_weights import label_weights, labels_checksum, unlabelled_rows
from dvcos_jax.supervised.labels import confusion_counts
from dvcos_jax.supervised.linear.scorer import fit_scorer
from dvcos_jax.supervised.planning import Plan
from dvcos_jax.supervised.predictor import Predictor
from dvcos_jax.supervised.sequence.batches import NgramSequences
from dvcos_jax.supervised.sequence.reader import Reader
from dvcos_jax.supervised.views import bag, protocol
from dvcos_jax.supervised.views.protocol import RegressionRecipe
from dvcos_jax.text.folding import Folding
from dvcos_jax.text.vocabulary import Vocabulary


def count_ngrams(
    given: Given, plan: Plan, settings: ClassifierSettings, checkpointing: Checkpointing
) -> tuple[Vocabulary, sparse.csr_array]:
    """Counts the n-grams of every text. The bag reads rarer ones than those that get a vector."""
    for_words = for_longer = counting.vector_threshold(len(given.texts), settings)
    if settings.features != "vectors":
        for_words = 1
        for_longer = min(for_longer, bag.MIN_DOCUMENTS)
    folding = Folding.PLAIN_FORMS if settings.features == "bag" else checkpointing.folding()
    vocabulary, counts = counting.count(given.texts, settings, for_words, for_longer, folding)
    _require_memory(counts, plan.labelled, len(given.labels.classes), settings.dimensions)
    return vocabulary, counts


def regression_recipe(
    counts: sparse.csr_array, vocabulary: Vocabulary, plan: Plan, settings: ClassifierSettings
) -> RegressionRecipe:
    use_bag = settings.features != "vectors"
    labelled = counts[plan.labelled]
    return RegressionRecipe.of(labelled, vocabulary.words, use_bag, plan.joined, settings.C)


def weigh_ngrams(
    counts: sparse.csr_array,
    folding: Folding,
    given: Given,
    plan: Plan,
    recipe: RegressionRecipe,
    settings: ClassifierSettings,
) -> TrainingSet:
    """Returns what the vectors train on, with the label weights if the plan has them."""
    if not plan.use_label_weights:
        return counting.training_set(counts, given.order, folding, settings)
    rows = plan.not_held_out
    targets = given.targets.take(rows)
    unlabelled = unlabelled_rows(given.order, given.prints, plan.labelled)
    weights = label_weights(counts, rows, targets, unlabelled, recipe)
    training = counting.training_set(counts, given.order, folding, settings, weights)
    checksum = labels_checksum(given.order.places[rows], targets, settings.C)
    return training._replace(labels_checksum=checksum)


def train_sequence_network(
    model: VectorModel, given: Given, plan: Plan, settings: ClassifierSettings, seed: int
) -> tuple[Reader, np.ndarray] | None:
    """Returns the network and its scores for the held-out texts, if the plan has such a network."""
    if not (plan.sequence_epochs and model.embedding):
        return None
    from dvcos_jax.supervised.sequence.training import train_reader  # This imports JAX.

    say("Training the sequence network", settings.verbose)
    texts_of_X = given.texts[: len(given.labelled)]
    sequences = NgramSequences(model.vocabulary.positions(texts_of_X), model.embedding)
    reader = train_reader(
        sequences,
        plan.not_held_out,
        given.targets,
        plan.sequence_epochs,
        seed,
        settings.backend,
        settings.verbose,
    )
    return reader, reader.scores(sequences, plan.held_out, settings.backend)


def stack_regressions(
    model: VectorModel,
    labelled_counts: sparse.csr_array,
    network: tuple[Reader, np.ndarray] | None,
    given: Given,
    plan: Plan,
    recipe: RegressionRecipe,
    class_shifts: np.ndarray,
) -> Predictor:
    """Fits the regressions and their stack, and gathers all the trained parts.

    `class_shifts` is what `class_weight` adds to each class's score.
    """
    reader, sequence_scores = network or (None, None)
    inputs = Inputs(labelled_counts, model.documents.vectors[plan.labelled])
    targets = given.targets.take(plan.labelled)
    fitted = fit_scorer(inputs, targets, plan.folds, recipe, sequence_scores)
    if reader is not None and fitted.sequence_mixing is not None:
        reader = reader.times(fitted.sequence_mixing)

    held_out = fitted.scorer.probabilities(fitted.held_out_scores, targets.exclusive)
    held_members = given.targets.members[plan.held_out]
    return Predictor(
        vector_model=model,
        labels=given.labels,
        scorer=fitted.scorer.shifted(class_shifts),
        reader=reader,
        members=given.targets.members,
        confusion=confusion_counts(held_members, held_out * np.exp(class_shifts)),
        seen_labelled=given.prints[plan.labelled],
        seen_unlabelled=np.delete(given.prints, plan.labelled),
    )


def _require_memory(
    counts: sparse.csr_array, labelled: np.ndarray, classes: int, dimensions: int
) -> None:
    weights = min(classes * counts.shape[1], 2 * protocol.MOST_WEIGHTS)
    entries = np.diff(counts.indptr)[labelled].sum(dtype=np.int64) + len(labelled) * dimensions
    require_memory(
        8 * weights + 32 * entries,
        f"A classifier of {len(labelled):,} texts into {classes:,} classes",
        "Lower `max_ngram`, set `features` to 'vectors', or use fewer texts.",
    )

"""Trains a classifier or a regressor. `fit` has every step in order, and the details follow."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.classifier.encoder import Encoding, encode_training
from dvcos_jax.classifier.familiarity import Familiarity, SearchIndex
from dvcos_jax.classifier.features import ngrams
from dvcos_jax.classifier.features.base import FeatureOptions, Inputs
from dvcos_jax.classifier.label_weights import unlabelled_rows, weigh_ngrams
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.plan import (
    FEW_LABELS,
    Plan,
    check_class_weight,
    plan_cross_validation,
    plan_fit,
)
from dvcos_jax.classifier.pretrained import sharing_encoders
from dvcos_jax.classifier.saved import ReusedVectors, Sources, default_encoder, open_sources
from dvcos_jax.classifier.sequence.model import NgramSequences, SequenceModel
from dvcos_jax.classifier.stack import Fold, LinearFit, LinearModel, fit_linear_model
from dvcos_jax.classifier.targets import OutOfFold, Targets
from dvcos_jax.classifier.typos import Spelling, add_corrections, fit_spelling
from dvcos_jax.common.errors import listed
from dvcos_jax.common.progress import say
from dvcos_jax.data import tables
from dvcos_jax.docvec.callback import Callback
from dvcos_jax.docvec.checkpoints import choose_folding, earlier_selections
from dvcos_jax.docvec.model import Documents, Embedding, VectorModel
from dvcos_jax.docvec.training import train_vectors
from dvcos_jax.docvec.training_set import (
    TrainingSet,
    Weighting,
    build_training_set,
    count_corpus,
    vector_threshold,
)
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.runtime.resources import in_background, require_memory
from dvcos_jax.settings.estimators import COMPACT_DIMENSIONS, DIMENSIONS, SupervisedSettings
from dvcos_jax.text.counts import document_frequencies, take_columns
from dvcos_jax.text.tokenizer import Folding
from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW, Vocabulary, prune_vocabulary
from dvcos_jax.text.words import is_hidden

_COMPACT_NGRAMS, _COMPACT_EPOCHS = 650_000, 8
_MANY_NUMBERS = 1 << 21  # of the documents' vectors, which are then stored in half the space


class FitRun(NamedTuple):
    """How one fit is run, beside its settings.

    To `cross_validate` is to hold out every fold in turn, as `audit` and `tune` do. The model then
    keeps its `out_of_fold` scores.
    """

    seed: int
    callback: Callback | None = None
    checkpointing: Checkpointing = Checkpointing()
    cross_validate: bool = False


def fit(dataset: Dataset, settings: SupervisedSettings, run: FitRun) -> Model:
    """Trains a model of the dataset's labels, be they classes, tags or numbers."""
    # 1. Open what was trained before. Count the n-grams, and find the texts' copies meanwhile.
    with sharing_encoders():
        if dataset.described:
            labelled = int(dataset.has_label.sum())
            encoder = default_encoder(settings, labelled, dataset.size - labelled)
            settings = replace(settings, encoder=encoder)
        sources = open_sources(settings).for_texts(dataset.prose)
    if not run.cross_validate:
        check_class_weight(dataset, settings)
    if places := dataset.categories.places:
        names = dataset.columns.get("text") or range(1, (dataset.categories.width or 0) + 1)
        say(
            f"Read as categories, and not as prose: {listed([names[at] for at in places])}",
            settings.verbose,
        )
    wait_for_copies = in_background(lambda: (dataset.families, dataset.labelled))
    vocabulary, counts, embedding = _count_ngrams(dataset, sources.vectors, settings, run)
    wait_for_copies()

    # 2. Choose the folds to hold out, the pool and the parts to train, and spell out the words.
    plan = _make_plan(dataset, sources, settings, run)
    spelling = fit_spelling(
        counts, vocabulary, dataset.examples, plan.pool, dataset.families, settings
    )
    settings, most_vectors = _size_vectors(vocabulary, plan, settings)
    _require_memory(dataset, counts, settings.dimensions)
    options = _feature_options(dataset, vocabulary, plan, sources.vectors, settings)

    # 3. Weight the n-grams by the labels, and train the document vectors on all the texts.
    if embedding is None and settings.features != "bag":
        training = _training_set(
            dataset, counts, vocabulary, spelling, plan, options, most_vectors, run.checkpointing
        )
        counts = counts[dataset.examples]  # This frees the rest before the solver needs the room.
        pruned = in_background(partial(_drop_unused, vocabulary, counts, training.columns))
        del counts
        embedding, vectors = train_vectors(
            training, settings, run.seed, run.callback, run.checkpointing
        )
        del training
        vocabulary, counts, columns = pruned()
        embedding = replace(embedding, columns=columns)
    else:
        vectors, counts = _embed(counts, embedding, settings), counts[dataset.examples]
    if not settings.keep_texts:
        vocabulary = _hide_rare_words(vocabulary, spelling, sources.vectors)
    vector_model = _vector_model(dataset, vocabulary, embedding, vectors, sources.vectors, settings)

    # 4. Train the sequence network, and fine-tune and run the encoder, if the model has them.
    sequence, sequence_scores = _train_sequence(dataset, vector_model, plan, settings, run)
    encoding = _run_encoder(dataset, sources, plan, settings, run)

    # 5. Fit a regression to each kind of features and one to the pool, and stack them on the folds.
    say(f"Fitting the {dataset.labels.describe(len(dataset.labelled))}", settings.verbose)
    inputs, folds = _gather_inputs(
        dataset, counts, vectors, vector_model, spelling, encoding, plan, settings
    )
    targets = dataset.of_examples(dataset.training_targets())
    stacked = fit_linear_model(inputs, targets, folds, options, sequence_scores, settings.verbose)
    linear, out_of_fold = _calibrate(stacked, inputs, targets, dataset, plan, options)

    # 6. Learn from the held-out scores how to give outputs, trust typos and measure familiarity.
    labels = replace(dataset.labels, prior=linear.prior, damping=linear.damping)
    classes = dataset.of_examples(dataset.targets)
    usual, usual_folds = _without_uncertain(dataset, out_of_fold, folds)
    return Model(
        vector_model=vector_model,
        linear=linear,
        labels=labels.calibrated(usual, dataset.labelled, dataset.weights),
        sequence=sequence and _weigh_sequence(sequence, stacked),
        encoder=None if encoding is None else encoding.encoder,
        speller=spelling.speller and spelling.speller.tuned(stacked, folds, targets),
        index=_search_index(spelling, encoding, dataset.size),
        familiarity=Familiarity.fit(linear.features, inputs, classes, usual_folds, usual.scores),
        seen=dataset.seen() | sources.seen,
        inherited=sources.seen,
        out_of_fold=out_of_fold if run.cross_validate else None,
    )


def _make_plan(
    dataset: Dataset, sources: Sources, settings: SupervisedSettings, run: FitRun
) -> Plan:
    if run.cross_validate:
        return plan_cross_validation(dataset, run.seed, sources.seen)
    plan = plan_fit(dataset, settings, run.seed, sources.seen, sources.encoder is not None)
    is_final = run.checkpointing.stage is None  # and no fit for a validation score
    if is_final and sources.encoder is None and settings.encoder is None:
        message = (
            f"With {len(dataset.labelled):,} labelled texts, a pretrained encoder often helps: try "
            f"--encoder, or --preset few-shot"
        )
        say(message, settings.verbose and len(dataset.labelled) < FEW_LABELS)
    return plan


def _count_ngrams(
    dataset: Dataset, reused: ReusedVectors | None, settings: SupervisedSettings, run: FitRun
) -> tuple[Vocabulary, sparse.csr_array, Embedding | None]:
    """Counts the n-grams of every text. Reused vectors bring an embedding of some of them."""
    if reused is not None:
        vocabulary, embedding = reused.extend(dataset.prose, settings.max_vocabulary)
        counts = vocabulary.count(dataset.prose)
    else:
        for_words = for_longer = vector_threshold(len(dataset.texts), settings)
        if settings.features != "vectors":  # The bag reads rarer n-grams than those with a vector.
            for_words, for_longer = 1, min(for_longer, ngrams.MIN_DOCUMENTS)
        folding = max(Folding) if settings.features == "bag" else choose_folding(run.checkpointing)
        vocabulary, counts = count_corpus(dataset.prose, settings, for_words, for_longer, folding)
        embedding = None
    return vocabulary if settings.keep_texts else vocabulary.with_salt(), counts, embedding


def _size_vectors(
    vocabulary: Vocabulary, plan: Plan, settings: SupervisedSettings
) -> tuple[SupervisedSettings, int | None]:
    """Settles `dimensions` and perhaps `epochs`, and says how many n-grams may get a vector.

    The weights from many labels let half the dimensions, and fewer n-grams and epochs, do as well.
    """
    is_compact = (
        plan.use_label_weights
        and plan.has_many_labels
        and (settings.solver, settings.objective) == ("alternating", "cosine")
        and not plan.sequence_epochs
        and vocabulary.folding == max(Folding)  # or an earlier run is resumed
    )
    if settings.dimensions == "auto":
        settings = replace(settings, dimensions=COMPACT_DIMENSIONS if is_compact else DIMENSIONS)
    if is_compact and settings.epochs == "auto" and settings.noise != "sampled":
        settings = replace(settings, epochs=_COMPACT_EPOCHS)
    return settings, _COMPACT_NGRAMS if is_compact and settings.min_documents == "auto" else None


def _require_memory(dataset: Dataset, counts: sparse.csr_array, dimensions: int) -> None:
    labelled, classes = dataset.labelled, len(dataset.labels.classes)
    weights = min(classes * counts.shape[1], 2 * ngrams.MOST_WEIGHTS)
    entries = np.diff(counts.indptr)[labelled].sum(dtype=np.int64) + len(labelled) * dimensions
    require_memory(
        8 * weights + 32 * entries,
        f"A classifier of {len(labelled):,} texts into {classes:,} classes",
        "Lower `max_ngram`, set `features` to 'vectors', or use fewer texts.",
    )


def _feature_options(
    dataset: Dataset,
    vocabulary: Vocabulary,
    plan: Plan,
    reused: ReusedVectors | None,
    settings: SupervisedSettings,
) -> FeatureOptions:
    texts = len(dataset.texts if reused is None else reused.model.documents.vectors)
    return FeatureOptions(
        words=len(vocabulary.words),
        use_bag=settings.features != "vectors",
        joined=plan.joined,
        C=dataset.labels.C_factor * settings.C,
        texts_per_label=texts / len(dataset.examples),
        settings=settings,
    )


def _training_set(
    dataset: Dataset,
    counts: sparse.csr_array,
    vocabulary: Vocabulary,
    spelling: Spelling,
    plan: Plan,
    options: FeatureOptions,
    most_vectors: int | None,
    checkpointing: Checkpointing,
) -> TrainingSet:
    """Returns what the vectors train on, with the label weights if the plan has them."""
    order, folding, settings = dataset.order, vocabulary.folding, options.settings
    earlier = earlier_selections(checkpointing)  # Every process must ask, whatever its plan.
    if not plan.use_label_weights:
        return build_training_set(counts, order, folding, settings)
    say("Weighting the n-grams by the labels", settings.verbose)
    if options.joined and spelling.characters is not None:
        options = options._replace(word_basis=ngrams.subword_basis(vocabulary.words))
    weights, checksum = weigh_ngrams(dataset, counts, plan, options, folding < max(Folding))
    weighting = Weighting(weights, checksum, most_vectors, earlier)
    return build_training_set(counts, order, folding, settings, weighting)


def _drop_unused(
    vocabulary: Vocabulary, labelled_counts: sparse.csr_array, with_vectors: np.ndarray
) -> tuple[Vocabulary, sparse.csr_array, np.ndarray]:
    """Forgets the n-grams that have no vector, and too few labelled texts for the bag.

    It returns the new columns of those `with_vectors` too.
    """
    is_used = document_frequencies(labelled_counts) >= ngrams.MIN_DOCUMENTS
    is_used[: len(vocabulary.words)] = is_used[with_vectors] = True
    if is_used.all():
        return vocabulary, labelled_counts, with_vectors
    vocabulary, new = prune_vocabulary(vocabulary, np.flatnonzero(is_used))
    counts = take_columns(labelled_counts, np.flatnonzero(new >= 0))
    return vocabulary, counts, new[with_vectors].astype(np.int32)


def _embed(
    counts: sparse.csr_array, embedding: Embedding | None, settings: SupervisedSettings
) -> np.ndarray:
    """Returns the texts' vectors, which have no dimensions in a model without any."""
    if embedding is None:
        return np.empty((counts.shape[0], 0), np.float32)
    return embedding.embed(counts, settings.backend)


def _hide_rare_words(
    vocabulary: Vocabulary, spelling: Spelling, reused: ReusedVectors | None
) -> Vocabulary:
    """Hides the words that few texts hold, but for those that reused vectors have shown."""
    rare = spelling.frequencies < FEWEST_TO_SHOW
    if reused is not None and (old := reused.model.vocabulary).salt is not None:
        rare[: len(old.words)] &= np.array(list(map(is_hidden, old.words)))
    return vocabulary.hide_words(rare)


def _vector_model(
    dataset: Dataset,
    vocabulary: Vocabulary,
    embedding: Embedding | None,
    vectors: np.ndarray,
    reused: ReusedVectors | None,
    settings: SupervisedSettings,
) -> VectorModel:
    if embedding and embedding.settings["objective"]["spherical"] and vectors.size > _MANY_NUMBERS:
        vectors = vectors.astype(np.float16)  # They have length 1, and serve only `similar` now.
    texts = dataset.texts[: dataset.size] if settings.keep_texts else None
    documents = Documents.of(dataset.ids, vectors[: dataset.size], texts)
    settled = None if reused is None else reused.settings
    width, places = dataset.categories
    return VectorModel(
        vocabulary, embedding, documents, dataset.columns, width, None, settled, places
    )


def _train_sequence(
    dataset: Dataset, model: VectorModel, plan: Plan, settings: SupervisedSettings, run: FitRun
) -> tuple[SequenceModel | None, np.ndarray | None]:
    """Returns the network and its scores for the held-out texts, if the plan has such a network."""
    if not (plan.sequence_epochs and model.embedding and len(dataset.labelled)):
        return None, None
    from dvcos_jax.classifier.sequence.training import train_sequence_model  # This imports JAX.

    say("Training the sequence network", settings.verbose)
    texts = dataset.prose[: len(dataset.rows)]
    rows, held_out = plan.split(dataset.labelled)
    if settings.adversarial:
        others = unlabelled_rows(dataset.order, dataset.hashes.keys, dataset.labelled)
        others = np.random.default_rng(run.seed).permutation(others)
        others = others[: plan.sequence_epochs * len(rows)]
        texts = tables.concat_texts(texts, tables.take_texts(dataset.prose, others))
    sequences = NgramSequences(model.vocabulary.positions(texts), model.embedding)
    network = train_sequence_model(
        sequences,
        rows,
        dataset.training_targets(),
        plan.sequence_epochs,
        run.seed,
        settings.backend,
        run.checkpointing,
        settings.verbose,
        settings.adversarial,
        range(len(dataset.rows), len(texts)),
    )
    return network, network.scores(sequences, held_out, settings.backend)


def _run_encoder(
    dataset: Dataset, sources: Sources, plan: Plan, settings: SupervisedSettings, run: FitRun
) -> Encoding | None:
    if sources.encoder is None:
        return None
    return encode_training(sources.encoder, dataset, plan, settings, run.seed, run.checkpointing)


def _gather_inputs(
    dataset: Dataset,
    labelled_counts: sparse.csr_array,
    vectors: np.ndarray,
    model: VectorModel,
    spelling: Spelling,
    encoding: Encoding | None,
    plan: Plan,
    settings: SupervisedSettings,
) -> tuple[Inputs, list[Fold]]:
    """Returns the examples in each form that features read, and the folds of them."""

    def inputs_of(rows: np.ndarray, first: int, counts: sparse.csr_array | None = None) -> Inputs:
        prose, characters = tables.take_texts(dataset.prose, rows), spelling.characters
        if characters is not None and len(plan.pool):
            characters = characters.take(first + np.arange(len(rows)))
        counts = model.vocabulary.count(prose) if counts is None else counts
        categories = dataset.categories.values(tables.take_texts(dataset.texts, rows))
        return Inputs(counts, vectors[rows], characters, texts=prose, categories=categories)

    pool = inputs_of(plan.pool, len(dataset.examples)) if len(plan.pool) else None
    inputs = inputs_of(dataset.examples, 0, labelled_counts)
    inputs = replace(inputs, described=dataset.described, pool=pool)
    if encoding is not None:
        inputs = encoding.embedded.added_to(inputs)
    folds = [Fold(held, inputs) for held in plan.folds]
    if encoding is not None and encoding.by_fold is not None:
        pairs = zip(plan.folds, encoding.by_fold, strict=True)
        folds = [Fold(held, own.added_to(inputs)) for held, own in pairs]
    if (speller := spelling.speller) is not None:
        folds = [add_corrections(fold, speller, model, settings.backend) for fold in folds]
    return inputs, folds


def _calibrate(
    stacked: LinearFit,
    inputs: Inputs,
    targets: Targets,
    dataset: Dataset,
    plan: Plan,
    options: FeatureOptions,
) -> tuple[LinearModel, OutOfFold]:
    """Returns the final linear model, with the class weights in it, and its held-out scores."""
    unshifted = stacked.model
    if plan.ngram_folds:  # Labels that the n-grams cannot predict were perhaps learnt by heart.
        no_vectors = inputs.vectors[:, :0]
        counted = replace(inputs, vectors=no_vectors, encoded=None, encoded_names=None, pool=None)
        folds = [Fold(held, counted) for held in plan.ngram_folds]
        trust = fit_linear_model(counted, targets, folds, options._replace(use_bag=True)).trust
        unshifted = unshifted.tempered(trust)
    linear = unshifted.shifted(plan.shifts)
    _, held_out = plan.split(dataset.labelled)
    return linear, OutOfFold(held_out, stacked.held_out_scores + (linear.bias - unshifted.bias))


def _without_uncertain(
    dataset: Dataset, held_out: OutOfFold, folds: list[Fold]
) -> tuple[OutOfFold, list[Fold]]:
    """Keeps the held-out texts that are like new ones, as those picked for being hard are not."""
    is_usual = ~dataset.is_uncertain[dataset.labelled]
    folds = [fold._replace(held=fold.held[is_usual[fold.held]]) for fold in folds]
    return OutOfFold(*(part[~dataset.is_uncertain[held_out.rows]] for part in held_out)), folds


def _weigh_sequence(sequence: SequenceModel, stacked: LinearFit) -> SequenceModel:
    assert stacked.sequence_mixing is not None
    return sequence.times(stacked.sequence_mixing)


def _search_index(spelling: Spelling, encoding: Encoding | None, size: int) -> SearchIndex | None:
    if encoding is not None and encoding.documents is not None:
        return SearchIndex.of_encoded(encoding.documents)
    return (index := spelling.search_index) and index._replace(rows=index.rows[:size])

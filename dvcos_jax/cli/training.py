"""Runs `dvcos train` and `dvcos evaluate`."""

import json
import time
import warnings
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

from dvcos_jax.cli.file_flags import given_layout
from dvcos_jax.cli.models import open_classifier, read_scored
from dvcos_jax.cli.reports import describe_scores
from dvcos_jax.cli.settings import CLASSIFIER, given_settings
from dvcos_jax.common import processes
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import say
from dvcos_jax.common.storage import claimed
from dvcos_jax.data.records import Corpus
from dvcos_jax.data.sources import read_corpus
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.evaluation import protocols
from dvcos_jax.settings.rules import POSITIVE
from dvcos_jax.supervised.pretrained import open_encoder, sharing_encoders


def train(options: Namespace) -> None:
    """Trains, scores and saves a classifier, while the first process holds a claim on --out."""
    with claimed(options.out) if processes.is_first() else nullcontext(), sharing_encoders():
        _train(options)


def _train(options: Namespace) -> None:
    started = time.perf_counter()
    settings = given_settings(options, CLASSIFIER)
    model = DocClassifier.from_preset(options.preset, **settings, verbose=True)
    model._check_settings()
    POSITIVE.check("checkpoint_minutes", options.checkpoint_minutes)
    checkpointing = {"checkpoints": options.out, "checkpoint_minutes": options.checkpoint_minutes}
    corpus = _read_corpus(options)
    if model.encoder is not None:  # Validation would turn a fault here into a warning.
        open_encoder(model.encoder, model.fine_tune)
    has_test = bool(corpus.test or corpus.folds)
    if options.transductive and not has_test:
        raise DvcosError("--transductive trains on the test texts, and there are none. Add --test.")

    scores: dict[str, Any] = {}
    if options.validation and not has_test:
        try:
            scores = protocols.validate(model, corpus, **checkpointing)
            say(f"Validation accuracy {scores['accuracy']:.2%}. Training on everything")
        except DvcosError as error:  # the whole corpus may still be enough
            warnings.warn(f"No validation score: {error}", DvcosWarning, stacklevel=1)

    protocols.fit_corpus(model, corpus, options.transductive, **checkpointing).save(options.out)
    say(f"Saved {options.out}", processes.is_first())
    if corpus.test:
        scores = protocols.score(model, corpus.test)
    elif corpus.folds and options.validation:
        scores = protocols.cross_validate(model, corpus, options.transductive)
    run = {
        "model": options.out,
        "classes": model.classes_.tolist(),
        "training_documents": len(corpus.train.texts),
        "unlabeled_documents": len(corpus.unlabeled),
        "seconds": round(time.perf_counter() - started, 1),
    }
    print(json.dumps(scores | run) if options.json else describe_scores(scores))


def _read_corpus(options: Namespace) -> Corpus:
    """Reads the files that the command names, and says which columns were used."""
    say(f"Reading {options.source}")
    corpus = read_corpus(options.source, options.test, options.unlabeled, given_layout(options))
    columns = corpus.columns
    if "text" in columns:
        labels = columns.get("tag_columns") or [columns["label"]]
        say(f"Texts from {listed(columns['text'])}, labels from {listed(labels)}")
    return corpus


def evaluate(options: Namespace) -> None:
    model = open_classifier(options)
    scores = protocols.score(model, read_scored(options, model))
    print(json.dumps(scores) if options.json else describe_scores(scores))

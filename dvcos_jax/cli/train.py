"""Runs `dvcos train`, and `dvcos audit`, which takes the same flags."""

import json
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.classifier.audit import Suspect
from dvcos_jax.classifier.pretrained import sharing_encoders
from dvcos_jax.classifier.saved import default_encoder, open_sources
from dvcos_jax.cli import output, repeat
from dvcos_jax.cli.flags import CLASSIFIER, as_flags, parse_layout, stated_settings
from dvcos_jax.cli.reports import format_scores, format_share
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.model_folder import claim_folder, read_manifest
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.classes import read_classes
from dvcos_jax.data.corpus import read_corpus, read_unlabeled, read_with_rows
from dvcos_jax.data.labels import typed_labels
from dvcos_jax.data.seen import SeenError
from dvcos_jax.data.tables import Corpus
from dvcos_jax.estimators.base import check_for_training, vector_model_of
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.supervised import audit_corpus, tune_corpus
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation import protocols
from dvcos_jax.predictor.decoders import decimals_for
from dvcos_jax.runtime import process
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.runtime.provenance import digest_of
from dvcos_jax.settings.estimators import reads_unlabelled
from dvcos_jax.settings.fields import POSITIVE, declared

_FOR_LABELS = (
    *("test", "transductive", "numeric", "tune", "classes", "rename"),
    *("label", "group", "tag_separator", "decimal"),
)
_AUDIT_COLUMNS = ["doubt", "likelier_label", "labels_of_copies", "place"]


def train(options: Namespace) -> None:
    """Trains, scores and saves a model, while the first process holds a claim on --out."""
    started = time.perf_counter()
    POSITIVE.check("checkpoint_minutes", options.checkpoint_minutes)
    checkpointing = Checkpointing(options.out, options.checkpoint_minutes)
    for name in ("vectors", "encoder"):
        require_apart(options.out, getattr(options, name, None), f"the model that --{name} names")
    repeat.check_repeat(options)
    if "tuned" in options.recorded:  # A search goes by the clock, so its winners stand for it.
        vars(options).update(options.recorded["tuned"] | vars(options))
    vars(options).update(repeat.pinned_encoder(options))
    with claim_folder(options.out) if process.is_first() else nullcontext(), sharing_encoders():
        work = _train_supervised if options.labels else _train_vectors
        result = work(options, checkpointing)
    result["seconds"] = round(time.perf_counter() - started, 1)
    print(json.dumps(result) if options.json else _format_result(result, options))


def _train_supervised(options: Namespace, checkpointing: Checkpointing) -> dict[str, Any]:
    model = _build_supervised(options)
    has_use_for_unlabelled = reads_unlabelled(model) or options.classes is not None
    if not has_use_for_unlabelled and (options.unlabeled or options.transductive):
        raise DvcosError(
            "--unlabeled and --transductive add texts to the vectors' training, and those of "
            "--vectors are trained already. Add the texts to the run with --no-labels."
        )
    if options.tune is not None and process.is_distributed():
        raise DvcosError("--tune goes by the clock, so it needs one process. Tune first, alone.")
    corpus = _read_corpus(options, has_use_for_unlabelled)
    labelled = len(corpus.train.texts)
    if corpus.classes:
        model.encoder = default_encoder(model, labelled, len(corpus.unlabeled))
    if options.tune is not None and not labelled:
        raise DvcosError("--tune judges settings by true labels, and there are none. Leave it out.")
    # Validation would make a warning of a fault here.
    encoder = open_sources(model, stated=vars(options)).encoder
    data = _digests(corpus, options)
    if options.transductive and not (corpus.test or (corpus.folds and options.tune is None)):
        raise DvcosError("--transductive trains on the test texts, and there are none. Add --test.")

    # A search must not see the labels that are then scored, so a corpus's own folds give way.
    may_validate = options.validation and labelled and not corpus.test
    holds_out = may_validate and (options.tune or not corpus.folds)
    folds = None
    with _without_score(DvcosError, "validation score"):
        folds = protocols.validation_folds(model, corpus) if holds_out else None
    tuned = {}
    if options.tune is not None:
        if folds is not None:
            folds = np.where(folds == folds[folds >= 0].min(), 0, -1)
        searched = corpus if folds is None else protocols.split(corpus, folds == 0)
        found = options.recorded.get("tuned")
        tuned["tuned"] = _tune(model, searched, options) if found is None else found
    scores: dict[str, Any] = {}
    with _without_score(DvcosError, "validation score"):
        scores = {} if folds is None else _validate(model, corpus, folds, checkpointing)

    protocols.fit_corpus(model, corpus, options.transductive, checkpointing).save(options.out)
    repeat.record_command(
        options,
        data=data,
        encoder=encoder.provenance(str(model.encoder)) if encoder and model.encoder else None,
        **tuned,
    )
    say(f"Saved {options.out}", process.is_first())
    say(
        "No text has a true label, so there is no score",
        options.json and not (labelled or corpus.test),
    )
    with _without_score(SeenError, "score"):
        if corpus.test:
            scores = protocols.score(model, corpus.test)
        elif corpus.folds and options.validation and not holds_out:
            scores = protocols.cross_validate(model, corpus, options.transductive)
    return {
        **scores,
        "model": options.out,
        **({} if options.numeric else {"classes": model.classes_.tolist()}),
        "training_documents": labelled,
        "unlabeled_documents": len(corpus.unlabeled),
        **tuned,
    }


def _build_supervised(options: Namespace) -> DocClassifier | DocRegressor:
    """Makes the model that the flags describe, and checks its settings."""
    return _build_estimator(
        DocRegressor if options.numeric else DocClassifier, options, "--numeric"
    )


def _build_estimator(kind: Any, options: Namespace, chosen_by: str) -> Any:
    settings = stated_settings(options, CLASSIFIER)
    for name in settings:
        if name not in declared(kind):
            raise DvcosError(f"`{name}` has no use with {chosen_by}. Leave it out.")
    model = kind.from_preset(options.preset, **settings, verbose=True)
    check_for_training(model)
    return model


def _train_vectors(options: Namespace, checkpointing: Checkpointing) -> dict[str, Any]:
    for name in _FOR_LABELS:
        if getattr(options, name):
            flag = name.replace("_", "-")
            raise DvcosError(f"--{flag} has no use with --no-labels. Leave it out.")
    if options.preset in ("accurate", "few-shot"):
        raise DvcosError(f"--preset {options.preset} needs labels. Leave it out, or --no-labels.")
    model = _build_estimator(DocVectorizer, options, "--no-labels")
    sources = [*options.source, *filter(None, [options.unlabeled])]
    say(f"Reading {', '.join(sources)}")
    corpus = read_unlabeled(sources, parse_layout(options))
    if "text" in corpus.columns:
        say(f"Texts from {listed(corpus.columns['text'])}")
    data = _digests(corpus, options)
    model.fit(
        corpus.unlabeled,
        ids=corpus.unlabeled_ids,
        checkpoints=checkpointing.folder,
        checkpoint_minutes=checkpointing.minutes,
    )
    vector_model_of(model).columns = corpus.columns
    model.save(options.out)
    repeat.record_command(options, data=data)
    say(f"Saved {options.out}", process.is_first())
    documents = len(corpus.unlabeled)
    return {"model": options.out, "training_documents": 0, "unlabeled_documents": documents}


def _digests(corpus: Corpus, options: Namespace) -> dict[str, Any]:
    """Hashes what the run has read, and with --repeat, requires that it is what was read then."""
    data: dict[str, Any] = {
        name: digest_of(part.texts, part.labels, part.groups)
        for name, part in (("train", corpus.train), ("test", corpus.test))
        if part is not None
    }
    data["unlabeled"] = digest_of(corpus.unlabeled)
    if corpus.classes:
        data["classes"] = digest_of(list(corpus.classes), list(corpus.classes.values()))
    if any(uncertain := corpus.train.uncertain or []):
        data["picked"] = digest_of([], uncertain)
    if vectors := getattr(options, "vectors", None):
        data["vectors"] = read_manifest(vectors)["arrays"]
    repeat.require_same_data(options, data)
    return data


def _tune(
    model: DocClassifier | DocRegressor, corpus: Corpus, options: Namespace
) -> dict[str, Any]:
    """Gives the model the winning values of the settings that no flag has set."""
    tuned = tune_corpus(model, corpus, options.tune, stated=stated_settings(options, CLASSIFIER))
    say(_format_winners(tuned))
    return tuned


@contextmanager
def _without_score(fault: type[DvcosError], score: str) -> Iterator[None]:
    """Lets the run go on after such a fault, since the model may still be good."""
    try:
        yield
    except fault as error:
        warnings.warn(f"No {score}: {error}", DvcosWarning, stacklevel=1)


def _validate(
    model: DocClassifier | DocRegressor,
    corpus: Corpus,
    folds: np.ndarray,
    checkpointing: Checkpointing,
) -> dict[str, Any]:
    scores = protocols.validate(model, corpus, folds, checkpointing)
    if "rmse" in scores:
        say(f"Validation RMSE {scores['rmse']:.4g}. Training on everything")
    else:
        say(f"Validation accuracy {format_share(scores, 'accuracy')}. Training on everything")
    return scores


def _read_corpus(options: Namespace, has_use_for_unlabelled: bool) -> Corpus:
    """Reads the files that the command names, and says which columns were used."""
    say(f"Reading {', '.join(options.source)}")
    fate = "train without one" if has_use_for_unlabelled else "are not used"
    layout = parse_layout(options)
    classes = None if options.classes is None else read_classes(options.classes, layout)
    say(f"{len(classes or ()):,} classes: {listed([*(classes or ())])}", bool(classes))
    corpus = read_corpus(options.source, options.test, options.unlabeled, layout, fate, classes)
    columns = corpus.columns
    if "text" in columns and not corpus.train.labels:
        say(f"Texts from {listed(columns['text'])}")
    elif "text" in columns:
        labels = columns.get("tag_columns") or [columns["label"]]
        say(f"Texts from {listed(columns['text'])}, labels from {listed(labels)}")
    return corpus if has_use_for_unlabelled else replace(corpus, unlabeled=[], unlabeled_ids=[])


def _format_winners(tuned: dict[str, Any]) -> str:
    if not tuned:
        return "Tuning kept the defaults: nothing that it tried beat them clearly."
    return f"The winning flags: {as_flags(tuned)}"


def _format_result(result: dict[str, Any], options: Namespace) -> str:
    if not options.labels:
        return (
            f"Trained vectors on {result['unlabeled_documents']:,} texts. Use them with --vectors."
        )
    if not (result["training_documents"] or "documents" in result):
        return (
            "No score: no text has a true label, so the model rests on guesses, and its "
            "probabilities are not calibrated. To choose texts to label, run `dvcos select`."
        )
    text = format_scores(result if "documents" in result else {})
    if "tuned" in result:
        text += f"\n\n{_format_winners(result['tuned'])}"
    return text


def audit(options: Namespace) -> None:
    """Writes every labelled row with its own columns, the most doubtful first."""
    model = _build_supervised(options)
    out = as_path(options.out)
    output.refuse_to_overwrite(options)
    streams.check_destination(out)
    say(f"Reading {options.source}")
    corpus, header, rows = read_with_rows(options.source, parse_layout(options))
    train = corpus.train
    if model.vectors is not None:
        corpus = replace(corpus, unlabeled=[], unlabeled_ids=[])
    suspects = audit_corpus(model, corpus)

    as_typed = corpus.columns.get("typed_labels") and not (train.tagged or options.numeric)
    typed = typed_labels(list(set(train.labels))) if as_typed else {}
    own = [rows[suspect.row].cells for suspect in suspects]
    span = max(train.labels) - min(train.labels) if options.numeric else 1
    decimals = decimals_for(span)
    added = [_cells(s, rows[s.row].where, options.source, typed, decimals) for s in suspects]
    streams.write_file(out, [output.append_columns(header, own, _AUDIT_COLUMNS, added)])

    counts = {"conflicting": sum(bool(suspect.conflicting) for suspect in suspects)}
    text = f"{counts['conflicting']:,} have a copy with another label"
    if not options.numeric:
        counts["disputed"] = sum(suspect.likelier is not None for suspect in suspects)
        text = f"{counts['disputed']:,} have a likelier label than their own, and {text}"
    if options.json:
        print(json.dumps({"out": options.out, "documents": len(suspects), **counts}))
    else:
        print(f"Wrote {len(suspects):,} rows to {options.out}, the most doubtful first.\n{text}.")


def _cells(
    suspect: Suspect, where: str, source: str, typed: dict[Any, Any], decimals: int
) -> list[Any]:
    likelier = suspect.likelier
    if isinstance(likelier, float):
        likelier = round(likelier, decimals)
    elif isinstance(likelier, str):
        likelier = typed.get(likelier, likelier)
    place = where.removeprefix(f"{source}, ")
    return [round(suspect.doubt, decimals), likelier, suspect.conflicting or None, place]

"""Runs the commands that look into a saved estimator: similar, explain and plot."""

import json
from argparse import Namespace
from typing import Any

import numpy as np

from dvcos_jax.classifier.model import Explanation
from dvcos_jax.classifier.regression import NumericLabels
from dvcos_jax.classifier.saved import no_classifier
from dvcos_jax.cli.evaluate import layout_for
from dvcos_jax.cli.reports import (
    format_table,
    one_line,
    write_plot,
)
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.corpus import read_test
from dvcos_jax.data.tables import as_text
from dvcos_jax.estimators import open_estimator
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.supervised import model_of
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation.any_model import AnyModel
from dvcos_jax.predictor.decoders import decimals_for

_EXCERPT = 100  # characters of a text that `similar` shows


def similar(options: Namespace) -> None:
    """Prints the training documents nearest to a text, leaving out columns that are empty."""
    neighbours = _open_estimator(options).similar(options.query, options.top)
    if options.json:
        print(json.dumps({"neighbours": [found._asdict() for found in neighbours]}))
        return
    table = {
        "similarity": [f"{found.similarity:.3f}" for found in neighbours],
        "id": [str(found.id) for found in neighbours],
        "label": [_label_text(found.label) for found in neighbours],
        "text": [_excerpt(found.text or "") for found in neighbours],
    }
    filled = [[name, *cells] for name, cells in table.items() if any(cells)]
    print(format_table(list(zip(*filled, strict=True)), right=1))


def explain(options: Namespace) -> None:
    """Prints how much each n-gram, and each other part of the model, adds to a text's score."""
    model = _open_supervised(options)
    if isinstance(model, DocClassifier):
        label_of = {as_text(label): label for label in model.classes_.tolist()}
        if options.explained is not None and options.explained not in label_of:
            raise DvcosError(f"--for {options.explained!r} is not among {listed(list(label_of))}.")
        found = model.explain(options.query, label_of.get(options.explained))
        title = f"{one_line(as_text(found.label))}, with probability {found.probability:.3f}"
        decimals = 3
    elif options.explained is None:
        found = model.explain(options.query)
        labels = model_of(model).labels
        assert isinstance(labels, NumericLabels)
        decimals = decimals_for(float(np.ptp(labels.range)), digits=4)
        title = f"{found.score:.{decimals}f}"
    else:
        raise DvcosError(f"{options.model} predicts a number, and has no labels. Leave out --for.")
    if options.json:
        print(json.dumps(found._asdict()))
        return
    vectors = "(vectors)" if model_of(model).encoder is None else "(vectors and encoder)"
    rows = _explanation_rows(found, options.top, vectors)
    print(f"{title}\n")
    print(format_table([[f"{part:+.{decimals}f}", *rest] for part, *rest in rows], right=1))


def _explanation_rows(found: Explanation, top: int, vectors: str) -> list[list[Any]]:
    """Lists the `top` n-grams for and against, the other parts of the score, and their sum."""
    ranked = list(found.ngrams.items())
    shown = [pair for pair in ranked[:top] if pair[1] > 0]
    shown += [pair for pair in ranked[::-1][:top] if pair[1] < 0]
    rows: list[list[Any]] = [
        [part, "for" if part > 0 else "against", ngram] for ngram, part in shown
    ]
    if others := len(ranked) - len(shown):
        rest = sum(found.ngrams.values()) - sum(part for _, part in shown)
        rows.append([rest, "", f"({others:,} other n-grams)"])
    rows.append([found.vectors, "", vectors])
    if found.sequence:
        rows.append([found.sequence, "", "(sequence)"])
    rows.append([found.bias, "", "(bias)"])
    rows.append([found.score, "=", "(score)"])
    return rows


def plot(options: Namespace) -> None:
    if options.source is None:
        figure = _open_estimator(options).plot()
    else:
        model = _open_supervised(options)
        own = AnyModel.of(model)
        test = read_test(options.source, layout_for(own, options), own.names)
        figure = model.plot(test.texts, test.labels)
    write_plot(figure, options)


def _label_text(label: Any) -> str:
    return ", ".join(map(as_text, label)) if isinstance(label, list) else as_text(label)


def _excerpt(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _EXCERPT else f"{text[: _EXCERPT - 3]}..."


def _open_estimator(options: Namespace) -> DocClassifier | DocRegressor | DocVectorizer:
    return open_estimator(model_folder.load(options.model)).set_params(backend=options.backend)


def _open_supervised(options: Namespace) -> DocClassifier | DocRegressor:
    if isinstance(model := _open_estimator(options), DocVectorizer):
        raise no_classifier(options.model)
    return model

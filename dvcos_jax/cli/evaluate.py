"""Runs the commands that look into a saved estimator: evaluate, shrink, similar, explain, plot."""

import json
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.classifier.model import Explanation
from dvcos_jax.classifier.regression import NumericLabels
from dvcos_jax.classifier.saved import no_classifier
from dvcos_jax.classifier.thresholds import check_abstaining
from dvcos_jax.cli.flags import parse_layout
from dvcos_jax.cli.output import decimals_for
from dvcos_jax.cli.reports import (
    format_abstaining,
    format_scores,
    format_table,
    one_line,
    write_plot,
)
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.data.corpus import read_test
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.tables import Labelled, as_text
from dvcos_jax.estimators import open_estimator
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation import protocols
from dvcos_jax.evaluation.protocols import abstaining, confused_pairs
from dvcos_jax.settings.fields import POSITIVE

_EXCERPT = 100  # characters of a text that `similar` shows
# The rows that `shrink` prints, where it has them: a JSON key, its title and its format.
_COSTS = (
    ("megabytes", "megabytes", ",.3f"),
    ("ngrams", "n-grams", ","),
    ("ngram_vectors", "with a vector", ","),
    ("accuracy", "accuracy", ".2%"),
    ("macro_f1", "macro F1", ".2%"),
    ("calibration_error", "calibration error", ".4f"),
    ("rmse", "RMSE", ".4g"),
)


def evaluate(options: Namespace) -> None:
    wanted = options.min_confidence, options.target_accuracy
    check_abstaining(*wanted)
    model = _open_supervised(options)
    if isinstance(model, DocRegressor) and wanted != (None, None):
        raise DvcosError(
            f"{options.model} predicts numbers, which have no confidence. Leave out "
            f"--min-confidence and --target-accuracy."
        )
    outcomes = protocols.predict(model, _read_test(options.source, options, model))
    scores = protocols.report(outcomes, model_of(model))
    if not isinstance(model, DocRegressor):
        scores |= abstaining(model_of(model), outcomes, *wanted)
        scores["confused"] = confused_pairs(outcomes)
    if options.json:
        print(json.dumps(scores))
    else:
        print("\n\n".join([format_scores(scores), *format_abstaining(scores)]))


def shrink(options: Namespace) -> None:
    """Saves a small copy of a model, and prints the size and the scores of both."""
    POSITIVE.check("megabytes", options.megabytes)
    model = _open_supervised(options)
    source, out = as_path(options.model), as_path(options.out)
    require_apart(out, source, "the model being shrunk")
    model_folder.check_destination(out)
    test = None if options.test is None else _read_test(options.test, options, model)
    small = model.shrink(options.megabytes)
    scores = [{} if test is None else protocols.score(one, test) for one in (model, small)]
    small.save(out)
    before, after = _sizes(model, source) | scores[0], _sizes(small, out) | scores[1]
    if options.json:
        print(json.dumps({"model": options.out, **after, "before": before}))
        return
    rows = [
        [format(before[key], spec), format(after[key], spec), title]
        for key, title, spec in _COSTS
        if key in before
    ]
    print(format_table([["before", "after", ""], *rows]))
    if model_of(small) is model_of(model):
        print("\nThe model was small enough, and is unchanged.")
        return
    print()
    if model_of(small).encoder is not None:
        print("The encoder's weights are now int8.")
    if model_of(small).is_shrunk:
        if after["ngrams"] == before["ngrams"]:
            print("Every n-gram fitted, so only their numbers were rounded.")
        print("The small model has no `similar` and no familiarity.")
    if test is None:
        print("To see what it lost in accuracy, add --test FILE, or run `dvcos evaluate` on both.")


def _sizes(model: SupervisedEstimator, folder: Any) -> dict[str, Any]:
    vectors = vector_model_of(model)
    return {
        "megabytes": model_folder.size_of(folder) / 1e6,
        "ngrams": len(vectors.vocabulary),
        "ngram_vectors": len(vectors.embedding.columns) if vectors.embedding else 0,
    }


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
        test = _read_test(options.source, options, model)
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


def _read_test(source: str, options: Namespace, model: DocClassifier | DocRegressor) -> Labelled:
    """Reads the labelled texts to score, with the columns and the kind of labels of training."""
    rules = LabelRules.of(model, vector_model_of(model).columns)
    layout = parse_layout(options, {**rules.remembered, **rules.to_remember()})
    labels = model_of(model).labels
    if not isinstance(labels, NumericLabels):
        layout = replace(layout, tagged=not labels.exclusive)
        return read_test(source, layout, labels.classes.tolist())
    remembered = {"range": labels.range, **layout.remembered}
    return read_test(source, replace(layout, numeric=True, remembered=remembered))

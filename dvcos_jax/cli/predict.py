"""Runs `dvcos predict` with a classifier or a regressor. It imports no scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.classifier.model import Model, Prediction
from dvcos_jax.classifier.regression import NumericLabels
from dvcos_jax.classifier.saved import no_classifier, open_saved
from dvcos_jax.cli import output
from dvcos_jax.cli.output import Ranking
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.streams import TextStream


def predict(options: Namespace) -> None:
    if (model := open_saved(model_folder.load(options.model)).model) is None:
        raise no_classifier(options.model)
    if isinstance(model.labels, NumericLabels) and (options.top or options.min_confidence):
        raise DvcosError(f"{options.model} predicts numbers. Leave out --top and --min-confidence.")
    stream = output.open_stream(options, model.vector_model.columns)
    output.write_predictions(options, stream, _predict_batches(model, stream, options))


def _predict_batches(
    model: Model, stream: TextStream, options: Namespace
) -> Iterator[streams.RowBatch]:
    """Yields each batch with its predictions added, and then reports the texts that got none."""
    ranking = Ranking(options, model.labels.classes.tolist(), model.vector_model.columns)
    as_lists = not model.labels.exclusive and options.top is None  # One cell holds all the tags.
    names = (
        ranking.names(["known_share"])
        if isinstance(model.labels, ClassLabels)
        else ["prediction", "known_share"]
    )
    last_names = [] if model.familiarity is None else ["familiarity"]
    say(f"No familiarity column. {model.why_no_familiarity()}", not (last_names or model.is_shrunk))
    unknown = np.zeros(2, int)
    unanswered = 0
    for header, rows, texts in stream:
        inference = model.infer(texts, options.backend, verbose=True)
        scored = inference.scores, inference.known_shares(), None
        if isinstance(model.labels, NumericLabels):
            pairs = zip(model.labels.outputs(scored[0]).tolist(), scored[1].tolist(), strict=True)
            decimals = output.decimals_for(float(np.ptp(model.labels.range)))
            added = [[round(number, decimals), round(known, 4)] for number, known in pairs]
        elif as_lists:
            added = list(map(_as_lists, model.top(*scored, None, options.min_confidence)))
        else:
            found = model.top(*scored, ranking.ranks, 0)
            added = [ranking.cells(p.labels, p.probabilities, [round(p.known, 4)]) for p in found]
        if last_names:
            for cells, value in zip(added, model.familiarities(inference).tolist(), strict=True):
                cells.append(round(value, 6))
        unknown += inference.count_unknown()
        unanswered += sum(cells[0] in (None, []) for cells in added)
        yield output.append_columns(header, rows, names + last_names, added)
    model.warn_of_unknown(unknown, stream.documents)
    output.report_unanswered(options, unanswered, stream.documents)


def _as_lists(prediction: Prediction) -> list[Any]:
    """Returns a text's cells for tags: the tags, their probabilities, and `known_share`."""
    probabilities = [round(p, 6) for p in prediction.probabilities]
    return [prediction.labels, probabilities, round(prediction.known, 4)]

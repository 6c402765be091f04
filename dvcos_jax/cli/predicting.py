"""Runs `dvcos predict` with a classifier on document vectors."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from dvcos_jax.cli import streaming
from dvcos_jax.cli.ranking import Ranking
from dvcos_jax.common import storage
from dvcos_jax.data import writers
from dvcos_jax.data.streams import TextStream
from dvcos_jax.docvec.vectors.model import warn_of_unknown
from dvcos_jax.saved import no_classifier, open_saved
from dvcos_jax.supervised.predictor import Prediction, Predictor


def predict(options: Namespace) -> None:
    if (model := open_saved(storage.load(options.model)).predictor) is None:
        raise no_classifier(options.model)
    stream = streaming.open_stream(options, model.vector_model.columns)
    streaming.write_predictions(options, stream, _predicted(model, stream, options))


def _predicted(
    model: Predictor, stream: TextStream, options: Namespace
) -> Iterator[writers.RowBatch]:
    """Yields each batch with its predictions added, and then reports the texts that got none."""
    ranking = Ranking(options, model.labels.classes.tolist(), model.vector_model.columns)
    as_lists = not model.labels.exclusive and options.top is None  # One cell holds all the tags.
    unknown = unanswered = 0
    for header, rows, texts in stream:
        if as_lists:
            found = model.top(texts, None, options.min_confidence, options.backend)
            added = list(map(_as_lists, found))
        else:
            found = model.top(texts, ranking.ranks, 0, options.backend)
            added = [ranking.cells(p.labels, p.probabilities, [round(p.known, 4)]) for p in found]
        unknown += sum(not prediction.known for prediction in found)
        unanswered += sum(cells[0] in (None, []) for cells in added)
        yield streaming.joined(header, rows, ranking.names(["known_share"]), added)
    warn_of_unknown(unknown, stream.documents, "the class prior")
    streaming.report_unanswered(options, unanswered, stream.documents)


def _as_lists(prediction: Prediction) -> list[Any]:
    """Returns a text's cells for tags: the tags, their probabilities, and `known_share`."""
    probabilities = [round(p, 6) for p in prediction.probabilities]
    return [prediction.labels, probabilities, round(prediction.known, 4)]

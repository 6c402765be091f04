"""Runs `dvcos predict` with a classifier or a regressor. It imports no scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dvcos_jax.cli import output
from dvcos_jax.cli.output import Ranking
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.streams import TextStream
from dvcos_jax.predictor.decoders import (
    ClassDecoder,
    NumberDecoder,
    Prediction,
    TextScores,
    why_no_familiarity,
)
from dvcos_jax.predictor.model import FEW_WHEN_COLD, are_few, open_predictor

if TYPE_CHECKING:
    from dvcos_jax.classifier.model import Model


class _SavedModel:
    """Scores by the light `Predictor` if it can, until a large batch is worth the whole model."""

    def __init__(self, contents: model_folder.Contents, backend: str) -> None:
        self.contents, self._backend = contents, backend
        self._predictor = None if backend == "xla" else open_predictor(contents)
        self.decoder = self._predictor.decoder if self._predictor else self._whole.labels

    def score(self, texts: Sequence[str]) -> TextScores:
        if self._predictor and are_few(texts, FEW_WHEN_COLD):
            return self._predictor.score(texts, in_detail=True)
        self._predictor = None
        return self._whole.score_batch(texts, self._backend, verbose=True, in_detail=True)

    @cached_property
    def _whole(self) -> "Model":
        from dvcos_jax.classifier.saved import no_classifier, open_saved  # This imports numba.

        if (model := open_saved(self.contents).model) is None:
            raise no_classifier(self.contents.folder)
        return model


def predict(options: Namespace) -> None:
    model = _SavedModel(model_folder.load(options.model), options.backend)
    if isinstance(model.decoder, NumberDecoder) and (options.top or options.min_confidence):
        raise DvcosError(f"{options.model} predicts numbers. Leave out --top and --min-confidence.")
    stream = output.open_stream(options, model.contents.fields["columns"])
    output.write_predictions(options, stream, _predict_batches(model, stream, options))


def _predict_batches(
    model: _SavedModel, stream: TextStream, options: Namespace
) -> Iterator[streams.RowBatch]:
    """Yields each batch with its predictions added, and then reports the texts that got none."""
    decoder, (_, fields, arrays) = model.decoder, model.contents
    names = ["prediction", "known_share"]
    if isinstance(decoder, ClassDecoder):
        ranking = Ranking(options, decoder.classes.tolist(), fields["columns"])
        names = ranking.names(["known_share"])
        is_guess = "held_out" in arrays and not arrays["held_out"].size
        say("The probabilities are not calibrated: no true label could be held out", is_guess)
    if "familiarity_levels" in arrays:
        names.append("familiarity")
    elif "packed" not in fields:
        say(f"No familiarity column. {why_no_familiarity(False, 'held_out' in arrays)}")
    blank = by_letters = unanswered = 0
    for header, rows, texts in stream:
        scored = model.score(texts)
        if not isinstance(decoder, ClassDecoder):
            assert isinstance(decoder, NumberDecoder)
            pairs = zip(decoder.outputs(scored.scores).tolist(), scored.known, strict=True)
            decimals = output.decimals_for(decoder.range[1] - decoder.range[0])
            added = [[round(number, decimals), round(known, 4)] for number, known in pairs]
        elif not decoder.exclusive and options.top is None:  # One cell holds all the tags.
            added = list(map(_as_lists, decoder.top(scored, None, options.min_confidence)))
        else:
            found = decoder.top(scored, ranking.ranks, 0)
            added = [ranking.cells(p.labels, p.probabilities, [round(p.known, 4)]) for p in found]
        if scored.familiarity:
            for cells, value in zip(added, scored.familiarity, strict=True):
                cells.append(round(value, 6))
        blank, by_letters = blank + scored.blank, by_letters + scored.by_letters
        unanswered += sum(cells[0] in (None, []) for cells in added)
        yield output.append_columns(header, rows, names, added)
    decoder.warn_of_unknown(blank, by_letters, stream.documents)
    output.report_unanswered(options, unanswered, stream.documents)


def _as_lists(prediction: Prediction) -> list[Any]:
    """Returns a text's cells for tags: the tags, their probabilities, and `known_share`."""
    probabilities = [round(p, 6) for p in prediction.probabilities]
    return [prediction.labels, probabilities, round(prediction.known, 4)]

"""Runs `dvcos predict` and `dvcos serve`, with any model. It imports no scikit-learn."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from dvcos_jax.cli import output
from dvcos_jax.cli.reports import policy_flags
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.labels import typed_labels
from dvcos_jax.loading import load
from dvcos_jax.predictor.answers import Answerer, EstimatorAnswerer
from dvcos_jax.predictor.decoders import ClassDecoder, Policy, TextScores, why_no_familiarity
from dvcos_jax.predictor.model import FEW_WHEN_COLD, are_few, open_predictor
from dvcos_jax.runtime.process import import_quickly

if TYPE_CHECKING:
    from dvcos_jax.classifier.model import Model


def predict(options: Namespace) -> None:
    answerer, layout, policy = _open(options)
    stream = output.open_stream(options, answerer.columns, layout)

    def batches() -> Iterator[streams.RowBatch]:
        for header, rows, texts in stream:
            yield output.append_columns(header, rows, answerer.names, answerer.cells(texts))
        answerer.warn()
        count = f"{answerer.counts['unanswered']:,} of {stream.documents:,}"
        why = "familiarity and confidence" if policy.min_familiarity else "confidence"
        say(f"{count} texts have no label at that {why}", any(policy))

    output.write_predictions(options, stream, batches())


def serve(options: Namespace) -> None:
    from dvcos_jax import server

    token = os.environ.get(server.TOKEN, "").strip()
    with server.bind(options.host, options.port, token) as listener:
        answerer, *_ = _open(options, stays_light=True)

        def announce(url: str) -> None:
            print(json.dumps({"url": url}) if options.json else f"Serving at {url}", flush=True)

        server.run(answerer, listener, token, announce)


def _open(options: Namespace, stays_light: bool = False) -> tuple[Answerer, type[Layout], Policy]:
    """Returns the model's answerer, the kind of file that it reads, and the policy in force."""
    stated = Policy.stated(options.min_confidence, options.min_familiarity)
    if model_folder.is_multitask(options.model):
        kind, policy = (
            import_quickly("dvcos_jax.multitask.answers").TaskAnswerer,
            stated or Policy(),
        )
        answerer = kind(load(options.model), options.task, options.top, policy)
        return answerer, type(answerer.spec.layout), policy

    model = _SavedModel(model_folder.load(options.model), options.backend, stays_light)
    decoder, (_, fields, arrays), written = model.decoder, model.contents, {}
    policy = stated or decoder.policy
    if isinstance(decoder, ClassDecoder):
        is_guess = "held_out" in arrays and not arrays["held_out"].size
        say("The probabilities are not calibrated: no true label could be held out", is_guess)
        if fields["columns"].get("typed_labels"):
            written = typed_labels(decoder.classes.tolist())
    elif options.top or any(policy):
        raise DvcosError(
            f"{options.model} predicts numbers. Leave out --top, --min-confidence and "
            f"--min-familiarity."
        )
    if not (has_familiarity := "familiarity_levels" in arrays):
        why = why_no_familiarity("packed" in fields, "held_out" in arrays)
        if policy.min_familiarity:
            raise DvcosError(f"--min-familiarity cannot apply. {why}")
        say(f"No familiarity column. {why}", "packed" not in fields)
    say(f"Applying the saved {policy_flags(policy)}", stated is None and any(policy))
    say(
        f"Setting aside the saved {policy_flags(decoder.policy)}",
        bool(stated and any(decoder.policy)),
    )
    parts = decoder, model.score, fields["columns"], has_familiarity
    return EstimatorAnswerer(*parts, options.top, policy, written), Layout, policy


class _SavedModel:
    """Scores by the light `Predictor` if it can, until a large batch is worth the whole model.

    One that `stays_light` never changes over, since that would keep a server's callers waiting.
    """

    def __init__(self, contents: model_folder.Contents, backend: str, stays_light: bool) -> None:
        self.contents, self._backend, self._stays_light = contents, backend, stays_light
        self._predictor = None if backend == "xla" else open_predictor(contents)
        self.decoder = self._predictor.decoder if self._predictor else self._whole.labels

    def score(self, texts: Sequence[str]) -> TextScores:
        if self._predictor and (self._stays_light or are_few(texts, FEW_WHEN_COLD)):
            return self._predictor.score(texts, in_detail=True)
        self._predictor = None
        return self._whole.score_batch(texts, self._backend, not self._stays_light, in_detail=True)

    @cached_property
    def _whole(self) -> "Model":
        from dvcos_jax.classifier.saved import no_classifier, open_saved  # This imports numba.

        if (model := open_saved(self.contents).model) is None:
            raise no_classifier(self.contents.folder)
        return model

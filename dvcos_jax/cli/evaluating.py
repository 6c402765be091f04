"""Runs `dvcos evaluate` and `dvcos shrink`, which both score a saved model."""

import json
from argparse import Namespace
from typing import Any

from dvcos_jax.cli.models import open_supervised, read_scored
from dvcos_jax.cli.reports import columns, describe_abstaining, describe_scores
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.paths import as_path, require_apart
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.evaluation import protocols
from dvcos_jax.evaluation.abstaining import abstaining, confused_pairs
from dvcos_jax.settings.rules import POSITIVE
from dvcos_jax.supervised.coverage import check_abstaining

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
    model = open_supervised(options)
    if isinstance(model, DocRegressor) and wanted != (None, None):
        raise DvcosError(
            f"{options.model} predicts numbers, which have no confidence. Leave out "
            f"--min-confidence and --target-accuracy."
        )
    outcomes = protocols.predict(model, read_scored(options.source, options, model))
    scores = protocols.report(outcomes, model._predictor)
    if not isinstance(model, DocRegressor):
        scores |= abstaining(model._predictor, outcomes, *wanted)
        scores["confused"] = confused_pairs(outcomes)
    if options.json:
        print(json.dumps(scores))
    else:
        print("\n\n".join([describe_scores(scores), *describe_abstaining(scores)]))


def shrink(options: Namespace) -> None:
    """Saves a small copy of a model, and prints the size and the scores of both."""
    POSITIVE.check("megabytes", options.megabytes)
    model = open_supervised(options)
    source, out = as_path(options.model), as_path(options.out)
    require_apart(out, source, "the model being shrunk")
    storage.check_destination(out)
    test = None if options.test is None else read_scored(options.test, options, model)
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
    print(columns([["before", "after", ""], *rows]))
    if small._predictor is model._predictor:
        print("\nThe model was small enough, and is unchanged.")
        return
    if after["ngrams"] == before["ngrams"]:
        print("\nEvery n-gram fitted, so only their numbers were rounded.", end="")
    print("\nThe small model has no `similar` and no familiarity.")
    if test is None:
        print("To see what it lost in accuracy, add --test FILE, or run `dvcos evaluate` on both.")


def _sizes(model: SupervisedEstimator, folder: Any) -> dict[str, Any]:
    vectors = model._vector_model
    return {
        "megabytes": storage.size_of(folder) / 1e6,
        "ngrams": len(vectors.vocabulary),
        "ngram_vectors": len(vectors.embedding.columns) if vectors.embedding else 0,
    }

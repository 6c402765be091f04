"""The table that `compare` returns."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from statistics import mean, stdev
from typing import Any

from sklearn.base import clone

from dvcos_jax.classifier.pretrained import shared_encoder
from dvcos_jax.common.errors import DivergedError, DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.common.model_folder import read_manifest
from dvcos_jax.common.progress import say
from dvcos_jax.data.arguments import Texts, as_rows
from dvcos_jax.data.tables import Corpus, as_text
from dvcos_jax.docvec.training import objective_of
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation import protocols
from dvcos_jax.evaluation.protocols import Data, as_corpus, probe
from dvcos_jax.runtime.run_record import digest, record, recorded, require_writable
from dvcos_jax.settings.fields import identifying, whole

# FROM evaluation.comparison:


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of `compare`, which print as a table. `pandas.DataFrame` takes `rows` or `runs`.

    Attributes:
      runs: for each variant and seed, its settings, scores and seconds, or its `error`.
    """

    runs: list[dict[str, Any]]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """For each variant, its accuracy's `mean`, `std`, `min` and `max` over the seeds.

        Runs that `diverged` are counted and left out. A figure that has too few runs is `None`.
        """
        return [self._row(name) for name in dict.fromkeys(run["variant"] for run in self.runs)]

    def _row(self, variant: str) -> dict[str, Any]:
        runs = [run for run in self.runs if run["variant"] == variant]
        scores = [run["accuracy"] for run in runs if "error" not in run]
        return {
            "variant": variant,
            "seeds": len(scores),
            "diverged": len(runs) - len(scores),
            "mean": mean(scores) if scores else None,
            "std": stdev(scores) if len(scores) > 1 else None,
            "min": min(scores, default=None),
            "max": max(scores, default=None),
            "seconds": mean(run["seconds"] for run in runs),
        }

    def __repr__(self) -> str:
        cells = [["Variant", "Seeds", "Accuracy, %", "Std", "Min", "Max", "Seconds"]]
        for row in self.rows:
            seeds = str(row["seeds"])
            if row["diverged"]:
                seeds += f" ({row['diverged']} diverged)"
            figures = (row[name] for name in ("mean", "std", "min", "max"))
            percents = ["-" if figure is None else f"{100 * figure:.2f}" for figure in figures]
            cells.append([row["variant"], seeds, *percents, f"{row['seconds']:.0f}"])
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ["  ".join([a.ljust(first), *map(str.rjust, rest, widths)]) for a, *rest in cells]
        if scored := next((run for run in self.runs if "error" not in run), None):
            share, size = scored["accuracy"], scored["documents"]
            lines.append(
                f"{size:,} texts, {scored['protocol']}. Std is over seeds; other texts would move "
                f"a score by about {100 * (share * (1 - share) / size) ** 0.5:.1f}."
            )
        return "\n".join(lines)


# FROM evaluation.comparing: `compare`: runs variants of a model over several seeds, and keeps what
# is finished.

Variant = DocClassifier | DocVectorizer
# The settings of release 0.1. A later one is part of a run's key only where it is not the default.
_FIRST_SETTINGS = {
    *(
        "objective",
        "solver",
        "dimensions",
        "max_ngram",
        "min_documents",
        "max_vocabulary",
        "epochs",
    ),
    *(
        "learning_rate",
        "annealing",
        "batch_size",
        "alpha",
        "l2",
        "negatives",
        "noise",
        "keep_texts",
    ),
    *("backend", "random_state", "verbose", "features", "label_weights", "sequence_epochs", "C"),
    "class_weight",
}


def compare(
    variants: Mapping[str, Variant],
    data: Data,
    *,
    test: Data | None = None,
    unlabeled: Texts | str | None = None,
    seeds: int | Iterable[int] = 3,
    transductive: bool = False,
    results: str | os.PathLike[str] | None = None,
    verbose: bool = True,
) -> Comparison:
    """Trains and scores each variant with each seed.

    Args:
      variants: unfitted models by name. A `DocVectorizer` is scored by a logistic regression on
        its vectors, whose penalty is cross-validated on the training texts.
      data: `(texts, labels)`, or a file, folder or benchmark's name as `dvcos train` takes them.
      test: the same. Without it, a benchmark's own test set or folds are scored, or five folds.
      unlabeled: more texts for the vectors, or a file of them.
      seeds: how many, from 0, or which.
      transductive: whether the vectors also train on the scored texts, as in the paper.
      results: a JSON file that takes each run as it ends. A run that it holds is not repeated,
        unless its settings, its functions or the data have changed.
      verbose: whether to report each run on standard error.

    Returns:
      A table of each variant's accuracy over the seeds.

    Example:
      >>> texts = [f"a {mood} film, take {n}" for n in range(10) for mood in ("good", "bad")]
      >>> variants = {"bag": DocClassifier(features="bag")}
      >>> compare(variants, (texts, ["pos", "neg"] * 10), seeds=1, verbose=False).rows[0]["mean"]
      1.0
    """
    chosen = _checked_seeds(seeds)
    _check_variants(variants)
    path = None if results is None else as_path(results)
    finished = recorded(path) if path else {}
    corpus = as_corpus(data, test, unlabeled, variants.values())
    if corpus.test is None and corpus.folds is None:
        corpus = replace(corpus, folds=protocols.deal(corpus.train, 0, verbose).tolist())
    task = digest([corpus.train.groups, corpus.folds, bool(transductive), *_contents(corpus)])
    described = {name: _describe(model, corpus) for name, model in variants.items()}

    runs = []
    for seed in chosen:  # seed by seed, so that a run cut short has every variant
        for name, model in variants.items():
            key = f"{name}/{seed}/{digest([task, described[name]])}"
            if key in finished:
                run = {k: value for k, value in finished[key].items() if k != "machine"}
            else:
                if path:
                    require_writable(path)
                run = {"variant": name, "seed": seed, "settings": described[name]}
                run |= _run(clone(model).set_params(random_state=seed), corpus, transductive)
                if path:
                    record(path, key, run)
            outcome = run.get("error") or f"{run['accuracy']:.2%}"
            if key in finished:
                outcome += " (finished before)"
            say(f"{name}, seed {seed}: {outcome}", verbose)
            runs.append(run)
    return Comparison(runs)


def _run(model: Variant, corpus: Corpus, transductive: bool) -> dict[str, Any]:
    """Trains and scores one model. A run that diverges gives an `error` in place of its scores."""
    if isinstance(weights := getattr(model, "class_weight", None), Mapping):
        model.set_params(class_weight={as_text(label): w for label, w in weights.items()})
    started = time.perf_counter()
    try:
        if isinstance(model, DocVectorizer):
            scores = probe(model, corpus, transductive)
        elif corpus.test is None:
            scores = protocols.cross_validate(model, corpus, transductive)
        else:
            scores = protocols.score(protocols.fit_corpus(model, corpus, transductive), corpus.test)
    except DivergedError as error:
        scores = {"error": str(error)}
    scores.pop("per_class", None)
    return scores | {"seconds": round(time.perf_counter() - started, 1)}


def _checked_seeds(seeds: Any) -> list[int]:
    listed = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    chosen = as_rows(listed, "`seeds`", "seeds")
    for seed in chosen:
        whole(0).check("seeds", seed)
    if not chosen or len(set(chosen)) < len(chosen):
        raise DvcosError(f"`seeds` must be a count of at least 1, or distinct seeds, not {seeds}.")
    return list(map(int, chosen))


def _check_variants(variants: Any) -> None:
    example = "as in {'dot': DocVectorizer(objective='dot')}"
    if not isinstance(variants, Mapping) or not variants:
        raise DvcosError(f"`variants` must be a dict of models by name, {example}.")
    for name, model in variants.items():
        if not (isinstance(name, str) and isinstance(model, Variant)):
            raise DvcosError(
                f"The variant {name!r} must be a DocVectorizer or a DocClassifier, named by a "
                f"string, {example}."
            )
        try:
            model._check_settings()
        except DvcosError as error:
            raise DvcosError(f"In the variant {name!r}, {error}") from error


def _describe(model: Variant, corpus: Corpus) -> dict[str, Any]:
    """Returns a variant's settings as JSON, by which a finished run is found again.

    A function is known by what it gives, since its name may be reused.
    """
    settings = identifying(model._plain_settings(), model, _FIRST_SETTINGS)
    settings["model"] = type(model).__name__
    for name in ("random_state", "verbose"):
        del settings[name]
    if similarity := objective_of(model).similarity:
        settings["objective"] = f"function {digest([f'{x:.4g}' for x in similarity.scores])}"
    if tokenizer := model.tokenizer:
        settings["tokenizer"] = f"function {digest(list(tokenizer(t)) for t in corpus.train.texts)}"
    if isinstance(weights := settings.get("class_weight"), Mapping):
        settings["class_weight"] = {as_text(label): float(w) for label, w in weights.items()}
    if isinstance(model, SupervisedEstimator):  # A folder may since have got other weights.
        if model.encoder is not None:
            settings["encoder_weights"] = shared_encoder(model.encoder, False).digest()
        if model.vectors is not None:
            settings["vectors_weights"] = read_manifest(model.vectors)["arrays"]
    return settings


def _contents(corpus: Corpus) -> list[Any]:
    parts = corpus.train, corpus.test
    return [list(corpus.unlabeled), *(part and (list(part.texts), part.labels) for part in parts)]

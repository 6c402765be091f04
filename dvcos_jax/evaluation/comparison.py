"""`compare`: trains and scores variants of a model over several seeds, and keeps finished runs."""

import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral
from statistics import mean, stdev
from typing import Any

import numpy as np
from sklearn.base import clone

from dvcos_jax.classifier.pretrained import shared_encoder
from dvcos_jax.common.errors import DivergedError, DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.common.model_folder import read_manifest
from dvcos_jax.common.progress import say
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import Texts, as_rows, as_tag_lists, as_texts, as_training_tags
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_corpus, read_test, with_unlabeled
from dvcos_jax.data.labels import LabelRules, distinct_labels, label_matcher, warn_of_unseen
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import Corpus, Labelled, as_text
from dvcos_jax.docvec.callback import Epoch, classify
from dvcos_jax.docvec.training import objective_of
from dvcos_jax.estimators.base import check_for_training, plain_settings
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation import protocols
from dvcos_jax.runtime.run_record import digest, read_results, record, require_writable
from dvcos_jax.settings.estimators import named_encoder
from dvcos_jax.settings.fields import whole

Data = tuple[Texts, Any] | str | os.PathLike[str] | Corpus
Variant = DocClassifier | DocVectorizer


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
    chosen = _as_seeds(seeds)
    _check_variants(variants)
    path = None if results is None else as_path(results)
    finished = read_results(path) if path else {}
    corpus = _as_corpus(data, test, unlabeled, variants.values())
    if corpus.test is None and corpus.folds is None:
        corpus = replace(corpus, folds=protocols.make_folds(corpus.train, 0, verbose).tolist())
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
            scores = _probe(model, corpus, transductive)
        elif corpus.test is None:
            scores = protocols.cross_validate(model, corpus, transductive)
        else:
            scores = protocols.score(protocols.fit_corpus(model, corpus, transductive), corpus.test)
    except DivergedError as error:
        scores = {"error": str(error)}
    scores.pop("per_class", None)
    return scores | {"seconds": round(time.perf_counter() - started, 1)}


def _probe(model: DocVectorizer, corpus: Corpus, transductive: bool) -> dict[str, Any]:
    """Scores the vectors on the test set, or else pooled over the corpus's folds."""
    train = corpus.train
    test = corpus.test or Labelled([], [])
    if any(isinstance(label, tuple) for label in train.labels + test.labels):
        raise DvcosError("Vectors are scored on one label a text. For tags, use a DocClassifier.")
    names = sorted(set(train.labels))
    truth = list(map(label_matcher(names), test.labels))
    warn_of_unseen(truth, names)
    texts = tables.concat_texts(train.texts, test.texts)
    classes = np.unique(np.array(train.labels + truth, object), return_inverse=True)[1]
    if corpus.test:
        tests = [np.arange(len(texts)) >= len(corpus.train.texts)]
    else:
        folds = np.array(corpus.folds)
        tests = [folds == fold for fold in np.unique(folds[folds >= 0])]

    def scored_rows(held: np.ndarray) -> np.ndarray:
        """Returns the held-out rows that are no copies of the others."""
        rows, others = np.flatnonzero(held), np.flatnonzero(~held)
        seen = Seen.of(tables.take_texts(texts, others), labels=classes[others].tolist())
        return rows[~seen.with_label(tables.take_texts(texts, rows))]

    parts = [(held, rows) for held in tests if len(rows := scored_rows(held))]
    if not (scored := sum(len(rows) for _, rows in parts)):
        raise DvcosError("Every test text is a copy of a training text. Score other texts.")

    def right(vectors: np.ndarray, held: np.ndarray, rows: np.ndarray) -> int:
        """Counts the `rows` that a regression on the texts which are not `held` labels rightly."""
        known = vectors[: len(held)][~held]
        found = classify(known, classes[~held], vectors[rows], "auto")
        return int(np.sum(found == classes[rows]))

    def unseen(held: np.ndarray) -> np.ndarray:
        """Returns every text's vector, from a model that never saw the held-out ones."""
        part = corpus if corpus.test else protocols.split(corpus, held)
        return model.fit(tables.concat_texts(part.train.texts, part.unlabeled)).transform(texts)

    if not transductive:
        accuracy = sum(right(unseen(held), held, rows) for held, rows in parts) / scored
        return {"accuracy": accuracy, "documents": scored, "protocol": "inductive"}
    last: deque[Epoch] = deque(maxlen=1)
    vectors = model.fit_transform(
        tables.concat_texts(texts, corpus.unlabeled), callback=last.append
    )
    return {
        "accuracy": sum(right(vectors, *part) for part in parts) / scored,
        "trained_accuracy": sum(right(last[0].vectors, *part) for part in parts) / scored,
        "documents": scored,
        "protocol": "transductive",
    }


def _as_corpus(
    data: Data, test: Data | None, unlabeled: Texts | str | None, models: Iterable[Variant]
) -> Corpus:
    """Reads the arguments. Labels become strings, and texts with none join the unlabelled ones.

    The labels are read once, by the settings that the `models` have for them.
    """
    rules = list(filter(None, (LabelRules.of(model).to_remember() for model in models)))
    stated = rules[0] if rules else {}
    if any(other != stated for other in rules):
        raise DvcosError(
            "The variants differ in `missing_label` or `exact_labels`, so they would be scored on "
            "different labels. Give them the same."
        )
    layout = Layout(remembered=stated)
    if isinstance(data, str | os.PathLike):
        corpus = read_corpus(os.fspath(data), None, None, layout)
    else:
        corpus = _from_lists(data, "data", layout)
    layout = Layout(remembered=corpus.columns | stated, tagged=corpus.train.tagged)
    classes = distinct_labels(corpus.train.labels)
    if isinstance(test, str | os.PathLike):
        corpus = replace(corpus, test=read_test(os.fspath(test), layout, classes), folds=None)
    elif test is not None:
        scored = _from_lists(test, "test", layout, classes)
        if scored.unlabeled:
            missing = len(scored.unlabeled)
            raise DvcosError(f"{missing:,} texts of `test` have no label. Leave them out.")
        corpus = replace(corpus, test=scored.train, folds=None)
    if isinstance(unlabeled, str | os.PathLike):
        return with_unlabeled(corpus, os.fspath(unlabeled), layout)
    return corpus if unlabeled is None else corpus.add_unlabeled(as_texts(unlabeled, "unlabeled"))


def _from_lists(data: Any, name: str, layout: Layout, classes: list[Any] | None = None) -> Corpus:
    """Reads `(texts, labels)` to train on, or else to score a model of those `classes`."""
    if isinstance(data, Corpus):
        return data
    if not (isinstance(data, tuple) and len(data) == 2):
        raise DvcosError(f"`{name}` must be a pair (texts, labels), a file or a benchmark's name.")
    texts = as_texts(data[0], f"{name}[0]")
    rules = LabelRules.of(layout)
    if classes is None:
        form, tags, _ = as_training_tags(data[1], len(texts), rules, name)
    else:
        form, tags, _ = as_tag_lists(data[1], len(texts))
        tags = rules.for_scoring(tags, classes)
    known = [tuple(map(as_text, row)) for row in tags if row is not None]
    if not known:
        raise DvcosError(f"`{name}` has no labelled text. Give some.")
    labels = [label for (label,) in known] if form == "single" else known
    rest = list(compress(texts, (row is None for row in tags)))
    labelled = Labelled(list(compress(texts, (row is not None for row in tags))), labels)
    return Corpus(labelled).add_unlabeled(rest)


def _as_seeds(seeds: Any) -> list[int]:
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
            check_for_training(model)
        except DvcosError as error:
            raise DvcosError(f"In the variant {name!r}, {error}") from error


def _describe(model: Variant, corpus: Corpus) -> dict[str, Any]:
    """Returns a variant's settings as JSON, by which a finished run is found again.

    A function is known by what it gives, since its name may be reused.
    """
    settings = plain_settings(model)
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
        if (encoder := named_encoder(model)) is not None:
            settings["encoder_weights"] = shared_encoder(encoder, model.dtype).digest()
        if model.vectors is not None:
            settings["vectors_weights"] = read_manifest(model.vectors)["arrays"]
    return settings


def _contents(corpus: Corpus) -> list[Any]:
    parts = corpus.train, corpus.test
    return [list(corpus.unlabeled), *(part and (list(part.texts), part.labels) for part in parts)]

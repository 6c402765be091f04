"""Runs `dvcos multitask`, and `evaluate`, `predict` and `plot` with the model that it saves."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.cli import output, reports
from dvcos_jax.cli.flags import MULTITASK, RESUMING, parse_layout, stated_settings
from dvcos_jax.cli.output import Ranking
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.examples import read_examples
from dvcos_jax.multitask import MultitaskModel, Task, benchmark_tasks, train
from dvcos_jax.multitask.benchmarks import NAMES
from dvcos_jax.multitask.evaluate import decode_labels, to_predictions
from dvcos_jax.multitask.inputs import split_by_text
from dvcos_jax.multitask.task_file import TaskFile, read_task_file
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import process


def multitask(options: Namespace) -> None:
    """Trains one model on all the tasks, saves it, and prints its dev scores."""
    started = time.perf_counter()
    if process.is_first():
        # `train` claims it again, but only once the files are read.
        with model_folder.claim_folder(options.out):
            pass
    say(f"Reading {options.source}")
    task_file = _read_tasks(options)
    tasks = _weighted_tasks(task_file, options)
    flags = stated_settings(options, MULTITASK | RESUMING)
    preset = options.preset or task_file.preset or "cpu"
    model = train(tasks, preset, out=options.out, verbose=True, **task_file.settings | flags)
    say(f"Saved {options.out}, with metrics.jsonl and plot.png", process.is_first())
    run = {
        "tasks": model.scores,
        "model": options.out,
        "steps": model.history[-1]["step"],
        "tokens": model.history[-1]["tokens"],
        "seconds": round(time.perf_counter() - started, 1),
    }
    print(json.dumps(run) if options.json else reports.format_tasks(model.scores))


def _read_tasks(options: Namespace) -> TaskFile:
    """Reads the benchmark or the task file that the command names."""
    if options.source in NAMES:
        return TaskFile(benchmark_tasks(options.source, yelp=options.yelp), None, {})
    if options.yelp:
        raise DvcosError('--yelp is for cs224n and sst. In a task, write first = "FILE".')
    return read_task_file(as_path(options.source))


def _weighted_tasks(task_file: TaskFile, options: Namespace) -> list[Task]:
    """Returns the tasks, with the weights that --weight gives in place of their own."""
    weights = dict(options.weight or ())
    names = [task.name for task in task_file.tasks]
    if unknown := [name for name in weights if name not in names]:
        raise DvcosError(f"--weight names {listed(unknown)}, and the tasks are {listed(names)}.")
    return [replace(task, weight=weights.get(task.name, task.weight)) for task in task_file.tasks]


def evaluate(options: Namespace) -> None:
    if (options.min_confidence, options.target_accuracy) != (None, None):
        raise DvcosError(
            "--min-confidence and --target-accuracy score a model from `dvcos train`. Leave them "
            "out, or train one with this model as its --encoder."
        )
    model = _open(options)
    spec = model.spec(options.task)
    layout = _layout(options, spec)
    examples, *_ = read_examples(options.source, layout, spec.allowed_scores, spec.classes)
    scores = model.evaluate_examples(examples, spec.name, verbose=True)
    print(json.dumps(scores) if options.json else reports.format_scores(scores))


def predict(options: Namespace) -> None:
    model = _open(options)
    spec = model.spec(options.task)
    if (spec.by_word or not spec.classes) and (options.top or options.min_confidence):
        gives = "a label for each word" if spec.by_word else "scores"
        raise DvcosError(f"{spec.name!r} gives {gives}. Leave out --top and --min-confidence.")
    stream = output.open_stream(options, spec.columns, type(spec.layout))
    ranking = Ranking(options, spec.classes, spec.columns)
    ours = ranking.names() if spec.classes else ["prediction"]

    def cells(found: np.ndarray) -> list[Any]:
        """Returns one text's added cells, from its score or its probabilities."""
        if not spec.classes:
            return [round(float(found), 6)]
        if spec.by_word:
            return [decode_labels(spec, found), _round(found.max(axis=1))]
        likeliest = np.argsort(-found, kind="stable")
        if spec.has_tags and not options.top:
            tags = likeliest[found[likeliest] >= (options.min_confidence or spec.threshold)]
            return [[spec.classes[c] for c in tags], _round(found[tags])]
        likeliest = likeliest[: ranking.ranks]
        return ranking.cells([spec.classes[c] for c in likeliest], found[likeliest].tolist())

    def batches() -> Iterator[streams.RowBatch]:
        """Yields each batch with its predictions, then reports cut and unanswered texts."""
        cut = unanswered = 0
        for header, rows, texts in stream:
            outputs, count = model.forward(texts, spec.name)
            found = to_predictions(spec, outputs)
            added = list(map(cells, split_by_text(found, texts) if spec.by_word else found))
            cut += count
            unanswered += sum(row[0] in (None, []) for row in added)
            yield output.append_columns(header, rows, ours, added)
        model.tokenizer.warn_of_cuts(cut, stream.documents)
        output.report_unanswered(options, unanswered, stream.documents)

    output.write_predictions(options, stream, batches())


def shrink(options: Namespace) -> None:
    if options.test:
        raise DvcosError("Leave out --test, and score each task of both models with `evaluate`.")
    source, out = as_path(options.model), as_path(options.out)
    require_apart(out, source, "the model being shrunk")
    model_folder.check_destination(out)
    _open(options).shrink(options.megabytes).save(out)
    before, after = (model_folder.size_of(folder) / 1e6 for folder in (source, out))
    sizes = {"model": options.out, "megabytes": after, "before": {"megabytes": before}}
    print(json.dumps(sizes) if options.json else f"From {before:,.3f} MB to {after:,.3f} MB.")


def plot(options: Namespace) -> None:
    if options.source:
        raise DvcosError(
            f"A multitask model's plot shows its training. Leave out {options.source}."
        )
    reports.write_plot(_open(options).plot(), options)


def _open(options: Namespace) -> MultitaskModel:
    return MultitaskModel.from_stored(model_folder.load(options.model))


def _layout(options: Namespace, spec: TaskSpec) -> Layout:
    if options.tag_separator and not spec.has_tags:
        raise DvcosError(f"The task {spec.name!r} has no tags. Leave out --tag-separator.")
    layout = parse_layout(options, spec.columns, type(spec.layout))
    return replace(layout, tagged=spec.has_tags)


def _round(probabilities: np.ndarray) -> list[float | None]:
    """Returns a list for one cell. A word that was cut off has no probability."""
    return [None if np.isnan(p) else round(p, 6) for p in probabilities.tolist()]

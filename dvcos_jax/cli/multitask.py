"""Runs `dvcos multitask`, and `evaluate`, `shrink` and `plot` with the model that it saves."""

import json
import time
import warnings
from argparse import Namespace
from dataclasses import replace

from dvcos_jax.cli import repeat, reports
from dvcos_jax.cli.flags import MULTITASK, RESUMING, parse_layout, stated_settings
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.examples import read_examples, read_texts
from dvcos_jax.multitask import MultitaskModel, benchmark_tasks, train
from dvcos_jax.multitask.benchmarks import NAMES
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.importing import open_classifier
from dvcos_jax.multitask.run import data_digests
from dvcos_jax.multitask.task_file import TaskFile, read_task_file, with_options
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import process


def multitask(options: Namespace) -> None:
    """Trains one model on all the tasks, saves it, and prints its dev scores."""
    started = time.perf_counter()
    repeat.check_repeat(options)
    if process.is_first():
        # `train` claims it again, but only once the files are read.
        with model_folder.claim_folder(options.out):
            pass
    say(f"Reading {options.source}")
    task_file = _read_tasks(options)
    tasks = with_options(task_file.tasks, options.task_options or [])
    flags = stated_settings(options, MULTITASK | RESUMING) | repeat.pinned_encoder(options)
    if options.recorded:
        with warnings.catch_warnings(action="ignore"):  # `train` gives them.
            repeat.require_same_data(options, data_digests(check_tasks(tasks, "towers")))
    preset = options.preset or task_file.preset or "cpu"
    model = train(tasks, preset, out=options.out, verbose=True, **task_file.settings | flags)
    repeat.record_command(options, task_file=task_file.text)
    say(f"Saved {options.out}, with metrics.jsonl, plot.png and run.json", process.is_first())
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
    return read_task_file(as_path(options.source), options.recorded.get("task_file"))


def evaluate(options: Namespace) -> None:
    thresholds = {options.min_confidence, options.target_accuracy, options.min_familiarity}
    if options.save or thresholds != {None}:
        raise DvcosError(
            "--min-confidence, --target-accuracy and --save are for a model from `dvcos train`. "
            "Leave them out, or make one with `shrink --unlabeled`, or with this as its --encoder."
        )
    model = _open(options)
    spec = model.spec(options.task)
    layout = _layout(options, spec)
    if spec.scores_without_labels:
        examples, *_ = read_texts(options.source, layout)
    else:
        examples, *_ = read_examples(options.source, layout, spec.allowed_scores, spec.classes)
    scores = model.evaluate_examples(examples, spec.name, verbose=True)
    print(json.dumps(scores) if options.json else reports.format_scores(scores))


def shrink(options: Namespace) -> None:
    if options.calibrate or options.task:
        raise DvcosError("--calibrate and --task are for a model that is taught. Add --unlabeled.")
    if options.test:
        raise DvcosError("Leave out --test, and score each task of both models with `evaluate`.")
    source, out = as_path(options.model), as_path(options.out)
    require_apart(out, source, "the model being shrunk")
    model_folder.check_destination(out)
    model = _open(options)
    model.shrink(options.megabytes).save(out)
    is_foreign = model_folder.is_foreign(options.model)  # Only then must it be saved, to be sized.
    before = model.megabytes() if is_foreign else model_folder.size_of(source) / 1e6
    after = model_folder.size_of(out) / 1e6
    sizes = {"model": options.out, "megabytes": after, "before": {"megabytes": before}}
    print(json.dumps(sizes) if options.json else f"From {before:,.3f} MB to {after:,.3f} MB.")


def plot(options: Namespace) -> None:
    if options.source:
        raise DvcosError(
            f"A multitask model's plot shows its training. Leave out {options.source}."
        )
    if not (model := _open(options)).history:
        raise DvcosError(f"{options.model} was trained elsewhere, so it has no log to plot.")
    reports.write_plot(model.plot(), options)


def _open(options: Namespace) -> MultitaskModel:
    if model_folder.is_foreign(options.model):
        return open_classifier(options.model)
    return MultitaskModel.from_stored(model_folder.load(options.model))


def _layout(options: Namespace, spec: TaskSpec) -> Layout:
    if options.tag_separator and not spec.has_tags:
        raise DvcosError(f"The task {spec.name!r} has no tags. Leave out --tag-separator.")
    layout = parse_layout(options, spec.columns, type(spec.layout))
    return replace(layout, tagged=spec.has_tags)

"""Reads a TOML file of tasks, and the files that it names."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, listed, prefix_errors
from dvcos_jax.data.columns import FORMATS, QUOTES, Layout, PairLayout
from dvcos_jax.data.examples import ANY_SCORE, read_examples, read_texts
from dvcos_jax.data.files import File
from dvcos_jax.data.soft_labels import classes_of
from dvcos_jax.multitask.benchmarks import NAMES, TASKS, benchmark_tasks
from dvcos_jax.multitask.checks import check_options
from dvcos_jax.multitask.tasks import (
    OPTIONS,
    SCORED,
    SIMCSE,
    UNLABELLED,
    FileTask,
    Task,
    layout_for,
)
from dvcos_jax.settings.fields import LABELS, SWITCH, Rule, one_of
from dvcos_jax.settings.multitask import PRESETS, Settings, check_changes

_TEXT = Rule(lambda x: isinstance(x, str) and bool(x), "text in quotes")
_TEXTS = Rule(
    lambda x: _TEXT.accepts(x) or (isinstance(x, list) and all(map(_TEXT.accepts, x))),
    "a column's name in quotes, or a list of them",
)
_FILES = ("train", "dev", "first")
_LAYOUT = {
    "text": _TEXTS,
    "label": _TEXTS,
    "group": _TEXT,
    "tag_separator": _TEXT,
    "format": one_of(*FORMATS),
    "encoding": _TEXT,
    "separator": Rule(
        lambda x: isinstance(x, str) and len(x) == 1 and x not in "\r\n\"'",
        'one character, as in ";" or "\\t"',
    ),
    "quote": one_of(*QUOTES),
    "header": SWITCH,
    "sheet": _TEXT,
    "missing_label": LABELS,
    "exact_labels": SWITCH,
    "decimal": one_of(".", ","),
}


class TaskFile(NamedTuple):
    """What a TOML file says: the tasks with their examples, a preset, and changes to it."""

    tasks: list[Task]
    preset: str | None
    settings: dict[str, Any]
    text: str | None = None  # of the file


def read_task_file(path: Path, text: str | None = None) -> TaskFile:
    """Reads a TOML file of tasks, or that `text` in its place, and their examples.

    Every key is checked before any example is read. Paths start at the file's folder.
    """
    text = _read(path) if text is None else text
    document = _parse(path, text)
    with prefix_errors(str(path)):
        _check_keys(document, ("preset", "settings", "tasks"))
        one_of(*PRESETS).or_else(None).check("preset", document.get("preset"))
        tables = document.get("tasks")
        if not tables or not isinstance(tables, dict):
            raise DvcosError("there is no task. Start each with a line such as [tasks.mood].")
    with prefix_errors(f"{path}, [settings]"):
        settings = document.get("settings", {})
        _check_keys(settings, vars(Settings()))
        settings = {name: None if value == "none" else value for name, value in settings.items()}
        check_changes(settings)
        if "encoder" in settings:
            beside = path.parent / settings["encoder"]
            if beside.is_dir():
                settings["encoder"] = str(beside)
    for name, table in tables.items():
        with prefix_errors(f"{path}, [tasks.{name}]"):
            _check_task(name, table)
    tasks = []
    for name, table in tables.items():
        with prefix_errors(f"{path}, [tasks.{name}]"):
            tasks.append(_read_task(name, table, path.parent))
    return TaskFile(tasks, document.get("preset"), settings, text)


def with_options(tasks: list[Task], changes: list[tuple[str, str, Any]]) -> list[Task]:
    """Applies what flags say of tasks, each as a task's name, an option and its value."""
    by_name = {task.name: task for task in tasks}
    for name, option, value in changes:
        if name not in by_name:
            raise DvcosError(f"A flag names {name!r}, and the tasks are {listed(list(by_name))}.")
        with prefix_errors(f"Task {name!r}"):
            _check_keys({option: value}, OPTIONS)
        change: Any = {option: None if value == "none" else value}
        by_name[name] = replace(by_name[name], **change)
    return list(by_name.values())


def _read(path: Path) -> str:
    if not path.is_file():
        raise DvcosError(f"There is no file {path}. Give a TOML file, or one of {listed(NAMES)}.")
    try:
        return "".join(File.at(str(path)).lines(None))
    except DvcosError as error:
        raise DvcosError(f"{path} cannot be read as text. Save it as UTF-8.") from error


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise DvcosError(
            f"{path} is not TOML: {error}. It lists tasks, as `dvcos multitask --help` shows. Put "
            f"text in straight quotes, and a path with backslashes in single ones."
        ) from error


def _check_keys(table: Any, known: Collection[str]) -> None:
    if not isinstance(table, Mapping):
        raise DvcosError(f"this is {table!r:.40}. Make it a table, under a line in [brackets].")
    for key in table:
        if key not in known:
            near = get_close_matches(key, known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else f"Use {listed(list(known), 40)}."
            raise DvcosError(f"the key {key!r} is unknown here. {remedy}")


def _check_task(name: str, table: Any) -> None:
    """Checks the keys and values of one task's table, and reads none of its files."""
    if isinstance(table, dict) and "benchmark" in table:
        _check_keys(table, ("benchmark", *(name for name in OPTIONS if name != "range")))
        one_of(*TASKS).check("benchmark", table["benchmark"])
        kind = TASKS[table["benchmark"]][0]
    else:
        _check_keys(table, ("kind", "benchmark", *_FILES, *OPTIONS, *_LAYOUT))
        kind = table.get("kind")
        for key, rule in (_LAYOUT | dict.fromkeys(_FILES, _TEXT)).items():
            if key in table:
                rule.check(key, table[key])
        if "train" not in table:
            raise DvcosError('there are no examples. Add a line such as train = "train.csv".')
    check_options(Task(name, kind, ([], []), **_only(table, OPTIONS)))  # type: ignore[arg-type]


def _read_task(name: str, table: dict[str, Any], folder: Path) -> Task:
    """Reads one task's files. The columns that `train` is read by are used for the others too."""
    options = _only(table, OPTIONS)
    if "benchmark" in table:
        return replace(*benchmark_tasks(table["benchmark"]), name=name, **options)
    kind = table["kind"]
    layout = _make_layout(table)
    scores = options.get("range", ANY_SCORE) if kind in SCORED else None
    paths = {split: str(folder / Path(table[split]).expanduser()) for split in _only(table, _FILES)}
    if kind in UNLABELLED:
        train, columns, groups = read_texts(paths.pop("train"), layout)
        layout = replace(layout, remembered=columns, group=None)
        for split, path in paths.items():
            if (kind, split) == (SIMCSE, "dev"):
                options[split] = read_examples(path, PairLayout(), ANY_SCORE).examples
            else:
                options[split] = read_texts(path, layout).examples
        return FileTask(name, kind, train, **options, groups=groups, columns=columns)
    train, columns, groups = read_examples(paths.pop("train"), layout, scores)
    layout = replace(layout, remembered=columns, group=None)
    if (
        not layout.tagged and "tag_columns" in columns
    ):  # Beside soft labels, a dev set may have one.
        layout = replace(layout, label=None)
    classes = None if scores else classes_of(train.labels)
    for split, path in paths.items():
        options[split] = read_examples(path, layout, scores, classes).examples
    return FileTask(name, kind, train, **options, groups=groups, columns=columns)


def _make_layout(table: dict[str, Any]) -> Layout:
    """Returns how the task's files are laid out. A lone value stands for a list of one."""
    options = _only(table, _LAYOUT)
    if isinstance(options.get("text"), str):
        options["text"] = [options["text"]]
    return layout_for(table["kind"], **options)


def _only(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}

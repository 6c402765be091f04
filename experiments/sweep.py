"""Runs every combination of some settings over several seeds, and ends in a table with intervals.

python -m experiments.sweep --data imdb-2000 --dimensions 32,128 --alpha 3,4,6
python -m experiments.sweep --model multitask --data tasks.toml --surgery sum,famo --steps 100

Each setting of the library is a flag that takes values with commas between. Repeat the command to
resume it, or add values to extend it. Every row of a multitask sweep gets equal data, unless the
sweep is over the run's length.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from absl import flags

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, compare
from dvcos_jax.cli.reports import format_table
from dvcos_jax.settings.estimators import ClassifierSettings, VectorSettings
from dvcos_jax.settings.fields import declared
from dvcos_jax.settings.multitask import Settings, settings_from
from experiments.shared import options
from experiments.shared.corpora import SPLITS
from experiments.shared.results import mean_and_interval

MODELS = {"classifier": ClassifierSettings, "vectorizer": VectorSettings, "multitask": Settings}
Variants = dict[str, dict[str, Any]]
Scores = dict[str, list[float | None]]  # for each variant and seed; None where a run diverged
Sizes = dict[str, dict[str, float]]  # by column and variant: how much its runs trained on


def swept_settings() -> dict[str, str]:
    """Returns the help of each setting that some model has. The seeds have their own flag."""
    told: dict[str, list[str]] = {}
    for model in ("classifier", "multitask"):
        for name, setting in declared(MODELS[model]).items():
            if setting.flag not in (None, "--seed"):
                told.setdefault(name, []).append(f"For a {model} model: {setting.help}")
    return {name: " ".join(lines) for name, lines in told.items()}


def variants_of(model: str, texts: dict[str, list[str]]) -> Variants:
    """Returns each combination of the flags' values, under a name that gives those values."""
    known = declared(MODELS[model])
    if strange := texts.keys() - known.keys():
        raise DvcosError(
            f"A {model} model has no --{min(strange)}. Leave it out, or change --model."
        )
    axes = [
        [(name, text, known[name].rule.read(name, text)) for text in values]
        for name, values in texts.items()
    ]
    variants = {}
    for point in product(*axes):
        title = " ".join(f"{name}={text}" for name, text, _ in point) or "default"
        variants[title] = {name: value for name, _, value in point}
    return variants


def idle_in_estimator(model: Any) -> dict[str, str]:
    """Returns each setting that this estimator does not read, with the reason."""
    idle = {"keep_texts": "on a score"}
    if model.objective != "cosine":
        idle["alpha"] = "except on the cosine"
    if model.objective != "l2r":
        idle["l2"] = "except on l2r"
    idle["noise" if model.solver == "sgd" else "batch_size"] = f"on the {model.solver} solver"
    of_training = declared(VectorSettings).keys() - {"max_ngram", "max_vocabulary", "backend"}
    if getattr(model, "features", None) == "bag":
        unread = {*of_training, "label_weights", "backend"} - {"min_documents"}
        idle |= dict.fromkeys(unread, "on the bag, which has no vectors")
    if getattr(model, "vectors", None) is not None:
        unread = {*of_training, "label_weights", "max_ngram"}
        idle |= dict.fromkeys(unread, "on `vectors` that are trained already")
    return idle


def idle_in_multitask(settings: Settings, tasks: Sequence[Any]) -> dict[str, str]:
    """Returns each setting that a run of these tasks does not read, with the reason."""
    from dvcos_jax.multitask.tasks import PAIRED, SCORED, WORDS

    idle = {}
    paired = [task for task in tasks if task.kind in PAIRED]
    if all(task.pairs for task in paired):
        idle["pairs"] = "unless a task of pairs leaves that open"
    ways = [(task.pairs or settings.pairs, task.kind in SCORED) for task in paired if not task.head]
    if all(way == "joint" or (way == "by-kind" and not is_scored) for way, is_scored in ways):
        idle["cosine"] = "unless a head of ours reads a pair's texts apart"
    if all(task.kind == WORDS for task in tasks):
        idle["pooling"] = "on labelling words"
    if not any(task.first for task in tasks):
        idle["first_epochs"] = "unless a task has `first` examples"
    if len(tasks) == 1:
        idle |= dict.fromkeys(("surgery", "schedule"), "on one task")
    if settings.steps and (len(tasks) == 1 or settings.schedule == "interleaved"):
        idle["max_examples"] = "where `steps` sets each task's share"
    if settings.frozen:
        of_encoder = "learning_rate", "encoder_dropout", "surgery", "remat"
        idle |= dict.fromkeys(of_encoder, "on a `frozen` encoder")
    return idle


def refuse_idle(variants: Variants, idle: Collection[Mapping[str, str]]) -> None:
    """Refuses a setting that is swept, and that is `idle` in every variant."""
    for name in next(iter(variants.values())):
        is_swept = len({repr(changes[name]) for changes in variants.values()}) > 1
        if is_swept and all(name in unread for unread in idle):
            raise DvcosError(
                f"--{name} has no effect {next(iter(idle))[name]}, so its rows would be the same. "
                f"Leave it out."
            )


def with_equal_data(variants: Variants, preset: str, tasks: int) -> Variants:
    """Makes the rows draw equally many examples.

    A surgery brings the interleaved schedule, so the other rows take it too. Where the sweep is
    over the size of a step, `steps` counts those of the first row.
    """
    if any(settings_from(preset, own).surgery != "sum" for own in variants.values()):
        variants = {name: {"schedule": "interleaved"} | own for name, own in variants.items()}
    chosen = {name: settings_from(preset, own) for name, own in variants.items()}
    sizes = {
        name: settings.batch_size * (tasks if settings.schedule == "interleaved" else 1)
        for name, settings in chosen.items()
    }
    first, equal = next(iter(sizes.values())), dict(variants)
    for name, settings in chosen.items():
        if settings.steps:
            equal[name] = equal[name] | {
                "steps": max(round(settings.steps * first / sizes[name]), 1)
            }
        elif sizes[name] != first and not settings.epochs:
            raise DvcosError(
                "These rows take steps of different sizes, so each would choose another length. "
                "Add --epochs or --steps, and they get equal data."
            )
    return equal


def estimator_scores(variants: Variants, path: Path) -> tuple[Scores, Sizes]:
    given = flags.FLAGS
    kind = DocClassifier if given.model == "classifier" else DocVectorizer
    models = {
        name: kind.from_preset(given.preset or "default", **s) for name, s in variants.items()
    }
    refuse_idle(variants, list(map(idle_in_estimator, models.values())))
    data = SPLITS[given.data]() if given.data in SPLITS and not given.test else given.data
    runs = compare(models, data, test=given.test, seeds=given.seeds, results=path).runs
    return {
        name: [r.get("accuracy") for r in runs if r["variant"] == name] for name in variants
    }, {}


def multitask_scores(variants: Variants, path: Path) -> tuple[Scores, Sizes]:
    """Returns the mean of the tasks' dev scores for each run."""
    from dvcos_jax.multitask.benchmarks import NAMES, benchmark_tasks
    from dvcos_jax.multitask.task_file import TaskFile, read_task_file
    from experiments.shared.multitask_runs import run_once, sampled

    given = flags.FLAGS
    if given.test:
        raise DvcosError("A multitask run is scored on its tasks' dev sets. Leave out --test.")
    if given.data in NAMES:
        file = TaskFile(benchmark_tasks(given.data), None, {})
    else:
        file = read_task_file(Path(given.data))
    tasks, preset = [sampled(task, {}) for task in file.tasks], given.preset or file.preset or "cpu"
    shared = {name: value for name, value in file.settings.items() if name != "seed"}
    # A wrong combination fails now, and not hours later.
    whole = with_equal_data({name: shared | s for name, s in variants.items()}, preset, len(tasks))
    refuse_idle(
        variants, [idle_in_multitask(settings_from(preset, s), tasks) for s in whole.values()]
    )
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in variants}
    for seed, (name, settings) in product(range(given.seeds), whole.items()):
        runs[name].append(run_once(path, name, tasks, preset, seed, **settings))
    sizes = {
        size.title(): {name: mean(run[size] for run in own) for name, own in runs.items()}
        for size in ("steps", "tokens")
    }
    return {name: [run["mean"] for run in own] for name, own in runs.items()}, sizes


def table(scores: Scores, sizes: Sizes) -> str:
    """Lays out each variant's mean, and its difference from the first variant, seed by seed."""
    rows = [
        ["Variant", "Seeds", *sizes, "Score, %", "95% interval", "Less the first", "95% interval"]
    ]
    first = next(iter(scores.values()))
    for name, own in scores.items():
        finished = [100 * score for score in own if score is not None]
        pairs = zip(own, first, strict=True) if own is not first else ()
        gains = [100 * (a - b) for a, b in pairs if a is not None and b is not None]
        seeds = str(len(own))
        if len(finished) < len(own):
            seeds += f" ({len(own) - len(finished)} diverged)"
        figures = *mean_and_interval(finished, ".2f"), *mean_and_interval(gains, "+.2f")
        rows.append([name, seeds, *(f"{size[name]:,.0f}" for size in sizes.values()), *figures])
    return format_table(rows, right=0)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    if given.data is None:
        given.data = "cs224n" if given.model == "multitask" else "demo"
    texts = {name: given[name].value for name in swept_settings() if given[name].value}
    variants = variants_of(given.model, texts)
    measure = multitask_scores if given.model == "multitask" else estimator_scores
    print(table(*measure(variants, options.results("sweep"))))


if __name__ == "__main__":
    flags.DEFINE_enum("model", "classifier", list(MODELS), "What to train.")
    flags.DEFINE_string(
        "data",
        None,
        f"A validation split ({', '.join(SPLITS)}), another benchmark, or a file; by default demo. "
        f"For multitask, a TOML file or a benchmark; by default cs224n.",
    )
    flags.DEFINE_string("test", None, "A file to score, in place of five folds of --data.")
    flags.DEFINE_string("preset", None, "The preset that the settings change.")
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    options.define_files()
    for setting, told in swept_settings().items():
        flags.DEFINE_list(setting, None, told)
    options.run(main, seeds=2, epochs=["6"])

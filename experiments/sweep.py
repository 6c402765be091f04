"""Runs every combination of some settings over several seeds, and ends in a table with intervals.

python -m experiments.sweep --data imdb-2000 --dimensions 32,128 --alpha 3,4,6
python -m experiments.sweep --model multitask --data tasks.toml --surgery sum,famo --steps 100

Each setting of the library is a flag that takes values with commas between. Repeat the command to
resume it, or add values to extend it.
"""

from itertools import product
from pathlib import Path
from typing import Any

from absl import flags

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, compare
from dvcos_jax.cli.reports import columns
from dvcos_jax.settings.classifier import ClassifierSettings
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.multitask import Settings, settings_from
from dvcos_jax.settings.vectors import VectorSettings
from experiments.shared import options
from experiments.shared.intervals import mean_and_interval
from experiments.shared.splits import SPLITS

MODELS = {"classifier": ClassifierSettings, "vectorizer": VectorSettings, "multitask": Settings}
Variants = dict[str, dict[str, Any]]
Scores = dict[str, list[float | None]]  # for each variant and seed; None where a run diverged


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


def estimator_scores(variants: Variants, path: Path) -> Scores:
    given = flags.FLAGS
    kind = DocClassifier if given.model == "classifier" else DocVectorizer
    models = {
        name: kind.from_preset(given.preset or "default", **s) for name, s in variants.items()
    }
    data = SPLITS[given.data]() if given.data in SPLITS and not given.test else given.data
    runs = compare(models, data, test=given.test, seeds=given.seeds, results=path).runs
    return {name: [r.get("accuracy") for r in runs if r["variant"] == name] for name in variants}


def multitask_scores(variants: Variants, path: Path) -> Scores:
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
    for settings in variants.values():  # A wrong combination fails now, and not hours later.
        settings_from(preset, shared | settings)
    scores: Scores = {name: [] for name in variants}
    for seed, (name, settings) in product(range(given.seeds), variants.items()):
        scores[name].append(run_once(path, name, tasks, preset, seed, **shared | settings)["mean"])
    return scores


def table(scores: Scores) -> str:
    """Lays out each variant's mean, and its difference from the first variant, seed by seed."""
    rows = [["Variant", "Seeds", "Score, %", "95% interval", "Less the first", "95% interval"]]
    first = next(iter(scores.values()))
    for name, own in scores.items():
        finished = [100 * score for score in own if score is not None]
        pairs = zip(own, first, strict=True) if own is not first else ()
        gains = [100 * (a - b) for a, b in pairs if a is not None and b is not None]
        seeds = str(len(own))
        if len(finished) < len(own):
            seeds += f" ({len(own) - len(finished)} diverged)"
        figures = *mean_and_interval(finished, ".2f"), *mean_and_interval(gains, "+.2f")
        rows.append([name, seeds, *figures])
    return columns(rows, right=0)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    if given.data is None:
        given.data = "cs224n" if given.model == "multitask" else "demo"
    texts = {name: given[name].value for name in swept_settings() if given[name].value}
    variants = variants_of(given.model, texts)
    measure = multitask_scores if given.model == "multitask" else estimator_scores
    print(table(measure(variants, options.results("sweep"))))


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

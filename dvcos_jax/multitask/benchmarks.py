"""Loads by name the tasks of "the report": Stephensen, Seiba and Bhakta's, for CS224N."""

from dataclasses import replace

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import course
from dvcos_jax.multitask.tasks import PAIRED, Task
from dvcos_jax.settings.rules import one_of

TASKS = {
    "sst": ("classification", course.sst),
    "quora": ("pair_classification", course.quora),
    "sts": ("scored_pairs", course.sts),
    "cfimdb": ("classification", course.cfimdb),
    "yelp": ("classification", course.yelp),
}
NAMES = ("cs224n", *TASKS)


def benchmark_tasks(name: str = "cs224n", *, yelp: bool = False) -> list[Task]:
    """Returns a benchmark's tasks, ready for `train`.

    Args:
      name: `"sst"`, `"quora"`, `"sts"`, `"cfimdb"` or `"yelp"`; or `"cs224n"` for the first three.
      yelp: whether SST-5 has a first stage on Yelp's reviews, as in the report.
    """
    one_of(*NAMES).check("name", name)
    names = ["sst", "quora", "sts"] if name == "cs224n" else [name]
    if yelp and "sst" not in names:
        raise DvcosError("`yelp` is a first stage for SST-5. Use it with cs224n or sst.")
    tasks = list(map(_task, names))
    if yelp:
        tasks[0] = replace(tasks[0], first=course.yelp().train)
    return tasks


def _task(name: str) -> Task:
    kind, read = TASKS[name]
    train, dev, columns = read()
    scores = course.STS_RANGE if kind == "scored_pairs" else None
    alike = kind in PAIRED
    return Task(name, kind, train, dev, range=scores, _columns=columns, _is_similarity=alike)

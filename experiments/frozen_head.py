"""Asks how the report's head for SST-5 depends on its number of updates, and on its dropout.

The encoder is a frozen BERT-base, so the head learns as it would beside the other two tasks. A
logistic regression on the same vectors shows what a linear head can reach.
"""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from absl import flags
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.multitask import Task, benchmark_tasks, inputs
from dvcos_jax.multitask.run import configure_encoder, with_encoder_defaults
from dvcos_jax.settings.multitask import Settings, settings_from
from experiments.shared import options
from experiments.shared.multitask_runs import caching, run_once, sampled
from experiments.shared.results import once

# Ten epochs in batches of 32: of SST-5 alone, of the three tasks together, and of Quora alone.
_UPDATES = ["2670", "12150", "31870"]
_RATES = ["0.3", "0"]
_C = [0.0003, 0.001, 0.003, 0.01, 0.03]


def regression(task: Task, settings: Settings, encoder: TextEncoder) -> dict[str, float]:
    """Scores a logistic regression whose penalty is cross-validated on the training examples."""
    assert task.dev is not None
    bert, tokenizer = configure_encoder(encoder, settings)
    train, dev = (
        inputs.embed_sequences(bert, settings.pooling, tokenizer.encode(texts), True)
        for texts in (task.train[0], task.dev[0])
    )
    search = GridSearchCV(LogisticRegression(max_iter=2000), {"C": _C}, cv=3)
    fitted = make_pipeline(StandardScaler(), search).fit(train, task.train[1])
    return {"sst": fitted.score(dev, task.dev[1]), "C": search.best_params_["C"]}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    tasks = [sampled(task, {}) for task in benchmark_tasks("sst")]
    path = options.results("frozen_head")
    with caching(Path(given.embeddings)):
        for seed, steps, rate in product(range(given.seeds), given.steps, given.dropout):
            settings: dict[str, Any] = {"frozen": True, "steps": int(steps), "dropout": float(rate)}
            run_once(
                path, f"{steps} {rate}", tasks, "report", seed, **settings | options.settings()
            )
        changes = options.settings()
        usual = settings_from("report", changes)
        encoder = open_encoder(usual.encoder, for_heads=True)
        usual = with_encoder_defaults(usual, changes, encoder)
        identity = [usual.stored(), encoder.digest(), _C, tasks[0].train, tasks[0].dev]
        once(path, "regression", 0, identity, partial(regression, tasks[0], usual, encoder))


if __name__ == "__main__":
    options.define_files()
    flags.DEFINE_list("steps", _UPDATES, "Numbers of updates, with commas between.")
    flags.DEFINE_list("dropout", _RATES, "Rates of dropout on the vector, likewise.")
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    options.define_embeddings()
    options.define_settings(Settings)
    options.run(main, steps=["20"], dropout=["0"], seeds=1)

"""Each training step lowers for TPU and CUDA, with the arguments that a real fit gives it."""

import jax
import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer
from dvcos_jax.bert import inference
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.classifier.sequence import training
from dvcos_jax.docvec.backends import xla
from dvcos_jax.docvec.core import pairs
from dvcos_jax.docvec.solvers import sgd
from dvcos_jax.multitask import Task
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.objective import TaskLoss
from dvcos_jax.multitask.run import init_model, load_data
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.runtime.flat import Flat
from dvcos_jax.settings.multitask import settings_from

pytestmark = pytest.mark.slow

PLATFORMS = ("tpu", "cuda")


class LoweredError(Exception):
    """Stops a fit, which has shown what it had to."""


def lowers(function, *arguments, **options):
    traced = function.trace(*arguments, **options)
    return all("main" in traced.lower(lowering_platforms=(p,)).as_text() for p in PLATFORMS)


def waits_for_the_host(jaxpr):
    """Whether it has a loop of unknown length. One of known length is a `scan`."""
    return "while[" in str(jaxpr)


@pytest.mark.parametrize(
    ("module", "name", "settings"),
    [
        (xla, "add_attraction", {}),
        (xla, "add_attraction", {"objective": lambda a, b: -((a - b) ** 2).sum()}),
        (xla, "step_block", {}),
        (xla, "step_block", {"objective": "l2r"}),
        (xla, "step_block", {"objective": lambda a, b: -((a - b) ** 2).sum()}),
        (xla, "table_of", {}),
        (xla, "weighted_sums", {}),
        (pairs, "expand_counts", {"solver": "sgd"}),
        (pairs, "draw", {"solver": "sgd"}),
        (sgd, "_take_steps_in_place", {"solver": "sgd"}),
        (training, "_step", {"sequence_epochs": 1, "backend": "cpu"}),
    ],
)
def test_the_document_vectors(topics, monkeypatch, usual_promotion, module, name, settings):
    function, train = getattr(module, name), topics(60)

    def lower(*arguments):
        assert lowers(function, *arguments)
        assert name in ("draw", "_step") or not waits_for_the_host(function.trace(*arguments).jaxpr)
        raise LoweredError

    monkeypatch.setattr(module, name, lower)
    kind = DocClassifier if module is training else DocVectorizer
    with pytest.raises(LoweredError):
        kind(**{"dimensions": 16, "backend": "xla"} | settings).fit(train.texts, train.labels)


@pytest.mark.parametrize(
    ("dtype", "surgery"),
    [
        ("bfloat16", "pcgrad"),
        ("float16", "mgda"),
        ("float32", "cagrad"),
        ("bfloat16", "upgrad"),
        ("bfloat16", "dual_proj"),
    ],
)
def test_bert(flat_bert, toy_examples, monkeypatch, dtype, surgery):
    examples = toy_examples(16)["classification"]
    changes = {"encoder": flat_bert, "surgery": surgery, "dtype": dtype, "steps": 2}
    settings = settings_from("cpu", changes)
    tasks = [Task(name, "classification", examples, examples[:2]) for name in "ab"]
    tasks = check_tasks(tasks, settings.pairs)
    params, backbone = init_model(tasks, settings, open_encoder(flat_bert))
    streams, _, _ = load_data(tasks, settings, params, backbone)
    step = TrainStep([TaskLoss(task.spec) for task in tasks], settings)
    state = step.place(step.init(params))
    step.accumulate(state.params, {}, 0, 2)
    batch = next(next(iter(streams.values())).micro_batches(0))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # The layers ask, while traced.
    jax.clear_caches()
    for function, *arguments in (
        (step.add_gradient[0], state.params, step.sums, batch, np.zeros(3, np.uint32), None),
        (step.update, state, step.sums, 1.0),
        (inference._forward, ("mean", "max"), Flat.of(params.encoder), batch.inputs),
    ):
        assert lowers(function, *arguments)
        assert not waits_for_the_host(function.trace(*arguments).jaxpr)
    jax.clear_caches()

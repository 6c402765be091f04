"""Each training step lowers for TPU and CUDA, with the arguments that a real fit gives it."""

import jax
import pytest

from dvcos_jax import DocClassifier, DocVectorizer
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.classifier.sequence import training
from dvcos_jax.docvec.backends import xla
from dvcos_jax.docvec.core import pairs
from dvcos_jax.docvec.solvers import sgd
from dvcos_jax.multitask import Task
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.run import init_model, load_data
from dvcos_jax.multitask.step import TaskLoss, TrainStep, zero_stack
from dvcos_jax.settings.multitask import settings_from

pytestmark = pytest.mark.slow

PLATFORMS = ("tpu", "cuda")


class LoweredError(Exception):
    """Stops a fit, which has shown what it had to."""


def lowers(function, *arguments, **options):
    traced = function.trace(*arguments, **options)
    return all("main" in traced.lower(lowering_platforms=(p,)).as_text() for p in PLATFORMS)


@pytest.mark.parametrize(
    ("module", "name", "settings"),
    [
        (xla, "improve", {}),
        (xla, "improve", {"objective": "l2r"}),
        (xla, "improve", {"objective": lambda a, b: -((a - b) ** 2).sum()}),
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
        raise LoweredError

    monkeypatch.setattr(module, name, lower)
    kind = DocClassifier if module is training else DocVectorizer
    with pytest.raises(LoweredError):
        kind(**{"dimensions": 16, "backend": "xla"} | settings).fit(train.texts, train.labels)


def test_bert_in_bfloat16_with_pcgrad(flat_bert, toy_examples):
    examples = toy_examples(16)["classification"]
    changes = {"encoder": flat_bert, "surgery": "pcgrad", "dtype": "bfloat16", "steps": 2}
    settings = settings_from("cpu", changes)
    tasks = [Task(name, "classification", examples, examples[:2]) for name in "ab"]
    tasks = check_tasks(tasks, settings.pairs)
    params, backbone = init_model(tasks, settings, open_encoder(flat_bert))
    streams, _, _ = load_data(tasks, settings, params, backbone)
    step = TrainStep([TaskLoss(task.spec) for task in tasks], settings)
    state, stack = step.init(params), jax.eval_shape(lambda p: zero_stack(p, 2), params)
    batch = next(next(iter(streams.values())).micro_batches(0))
    assert lowers(step.add_gradient[0], state.params, stack, batch, 0, 0, None)
    assert lowers(step.apply_gradients, state, stack, 1.0, [1.0, 1.0])

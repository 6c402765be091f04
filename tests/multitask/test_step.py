from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from dvcos_jax import surgery
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.heads import apply_head
from dvcos_jax.multitask.inputs import encode_targets, tokenize
from dvcos_jax.multitask.objective import TaskLoss, usual_loss
from dvcos_jax.multitask.run import init_model, load_data
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.settings.multitask import settings_from

WEIGHTS = [2.0, 0.5]
CHANGES = {"dropout": 0, "encoder_dropout": 0, "batch_size": 8, "steps": 6, "clip": 0.1}
CHANGES |= {"learning_rate": 0.01, "head_learning_rate": 0.01, "weight_decay": 0.1}


def start(tasks, flat_bert, **changes):
    settings = settings_from("cpu", CHANGES | {"encoder": flat_bert} | changes)
    tasks = check_tasks(tasks[::2], settings.pairs)
    params, backbone = init_model(tasks, settings, open_encoder(flat_bert, for_heads=True))
    streams, _, _ = load_data(tasks, settings, params, backbone)
    run = SimpleNamespace(
        tasks=tasks, settings=settings, streams=streams, tokenizer=backbone.tokenizer
    )
    objectives = [TaskLoss(task.spec, w) for task, w in zip(run.tasks, WEIGHTS, strict=True)]
    return run, params, TrainStep(objectives, settings)


def placed(step, params):
    return step.place(step.init(jax.tree.map(jnp.copy, params)))


def batches(run, number):
    return {s.task: list(stream.micro_batches(number)) for s, stream in run.streams.items()}


@pytest.fixture(scope="module")
def truth(tasks, flat_bert):
    """`jax.grad` of each task's mean loss over its whole batch, padded and not packed."""
    run, _, _ = start(tasks, flat_bert)

    def loss(task, params, batch):
        spec, (tokens, targets) = run.tasks[task].spec, batch
        vectors = params.encoder.embed(*tokens).reshape(len(targets), spec.parts, -1)
        outputs = jax.vmap(lambda v: apply_head(spec, params.heads[task], v, None))(vectors)
        return WEIGHTS[task] * jax.vmap(usual_loss(spec))(outputs, targets).mean()

    def padded(number):
        for source, stream in run.streams.items():
            task = run.tasks[source.task]
            examples = task.train.take(stream.rows(number))
            sequences = tokenize(run.tokenizer, task.spec, examples.texts)
            yield sequences.pad(shape=(len(sequences), 12)), encode_targets(task.spec, examples)

    stacked = jax.jit(surgery.stacked_value_and_grad([partial(loss, 0), partial(loss, 1)]))
    return lambda params, number: stacked(params, list(padded(number)))


@pytest.mark.slow
def test_accumulated_steps_equal_optax_on_whole_batches(tasks, flat_bert, truth, usual_promotion):
    run, params, step = start(tasks, flat_bert, surgery="cagrad", micro_batch_tokens=40)
    tx = optax.chain(
        surgery.cagrad(shared={"encoder": True, "heads": False}),
        optax.clip_by_global_norm(0.1),
        optax.adamw(0.005, eps=1e-6, weight_decay=0.1, mask=partial(jax.tree.map, is_matrix)),
    )
    state, theirs = placed(step, params), tx.init(params)
    update = jax.jit(tx.update)
    for number in range(3):
        assert min(map(len, batches(run, number).values())) > 1
        state, info = step(state, batches(run, number), number, 0.5)
        losses, grads = truth(params, number)
        updates, theirs = update(grads, theirs, params)
        params = optax.apply_updates(params, updates)
        np.testing.assert_allclose(np.multiply(info.losses, WEIGHTS), losses, 1e-3)
        cosines = surgery.task_statistics(theirs).cosines
        np.testing.assert_allclose(info.statistics.cosines, cosines, atol=1e-3)
    np.testing.assert_allclose(
        ravel_pytree(state.params.tree())[0], ravel_pytree(params)[0], atol=1e-4
    )


def is_matrix(p):
    return p.ndim > 1


@pytest.mark.slow
def test_a_probe_gives_the_gradients_cosine_and_changes_no_step(tasks, flat_bert, truth):
    run, params, step = start(tasks, flat_bert)
    leaves = jax.tree.leaves(truth(params, 0)[1].encoder)
    a, b = np.concatenate([np.reshape(g, (2, -1)) for g in leaves], axis=1)

    def stepped():
        state = placed(step, params)
        return ravel_pytree(step(state, {1: batches(run, 0)[1]}, 0, 1.0)[0].params.tree())[0]

    before = stepped()
    norms, cosines = step.probe(placed(step, params).params, batches(run, 0), 0)
    np.testing.assert_allclose(norms, np.linalg.norm([a, b], axis=1), rtol=1e-4)
    np.testing.assert_allclose(cosines[0, 1], a @ b / norms[0] / norms[1], atol=1e-4)
    np.testing.assert_array_equal(stepped(), before)


@pytest.mark.slow
def test_one_compilation_a_shape_and_new_dropout_at_each_step(tasks, flat_bert):
    run, params, _ = start(tasks, flat_bert, encoder_dropout=0.2, steps=60, schedule="sequential")
    traces, spec = [], run.tasks[0].spec
    objective = TaskLoss(spec, loss=lambda *a: traces.append(1) or usual_loss(spec)(*a))
    step = TrainStep([objective], replace(run.settings, weight_decay=0))
    state, shapes, losses = placed(step, params), set(), set()
    for number in range(40):
        parts = batches(run, number % 14)[0]
        donated, (state, info) = state, step(state, {0: parts}, number, 0.0)
        shapes |= {batch.inputs.ids.shape for batch in parts}
        losses.add(float(info.losses[0]))
    assert len(traces) == len(shapes) == 1
    assert len(losses) == 40
    assert jax.tree.leaves(donated.params)[0].is_deleted()


@pytest.mark.slow
def test_sixteen_bits_train_to_the_score_of_float32(toy_examples, flat_bert):
    """The loss is so small that its gradient would be zero in float16, were it not scaled."""
    examples = toy_examples(200)["classification"]
    task = Task("pet", "classification", examples, toy_examples(100, 1)["classification"])
    settings = {"steps": 60, "optimizer": optax.adam(3e-3, eps=1e-14)}
    found = {}
    for dtype in ("float32", "float16", "bfloat16"):
        model = train([replace(task, weight=1e-7)], encoder=flat_bert, dtype=dtype, **settings)
        found[dtype] = model.scores["pet"]["accuracy"], model.history[0]["gradient_norm"]
    assert found["float32"][0] > 0.9
    for dtype, tolerance in (("float16", 2e-3), ("bfloat16", 5e-2)):
        assert found[dtype][0] == pytest.approx(found["float32"][0], abs=0.02)
        assert found[dtype][1] == pytest.approx(found["float32"][1], rel=tolerance)

"""AdamW, training part of the encoder, and a researcher's own optimiser, callback and surgery."""

import struct
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tensorboardX.proto.event_pb2 import Event

from dvcos_jax import DvcosError, load, surgery
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.multitask import train
from dvcos_jax.multitask.optimizer import Params, default_optimizer, rate_factors
from dvcos_jax.multitask.step import TrainingState, apply_gradients
from dvcos_jax.settings.multitask import settings_from

slow = pytest.mark.slow


def changes(before, after):
    before, after = as_tensors(before), as_tensors(after)
    return {
        name: after[name] - before[name] for name in before if (after[name] != before[name]).any()
    }


def scalars(folder):
    """Reads TensorBoard's records: a length, a checksum, an event, and another checksum."""
    (path,) = folder.iterdir()
    data = path.read_bytes()
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        yield from ((v.tag, event.step, v.simple_value) for v in event.summary.value)


@pytest.fixture(scope="module")
def run(tasks, tiny_bert, tmp_path_factory):
    """Trains the top layer of a `Bert` by plain descent, until a callback stops it."""
    out, bert, seen, planned = (
        tmp_path_factory.mktemp("run") / "model",
        Bert.from_pretrained(tiny_bert),
        [],
        [],
    )

    def callback(progress):
        seen.append(progress._replace(params=jax.device_get(progress.params)))
        return progress.step == 7

    model = train(
        tasks[:1],
        encoder=bert,
        pooling="pooler",
        frozen_layers=1,
        optimizer=lambda steps: planned.append(steps) or optax.sgd(0.5),
        clip=0.01,
        callback=callback,
        steps=12,
        epochs=3,
        out=out,
        tensorboard=out.with_name("board"),
    )
    assert planned == [12]
    return out, bert, seen, model


@slow
def test_the_callback_sees_each_step_of_the_users_optimiser(run):
    _, _, seen, model = run
    assert [(p.step, p.epoch, p.dev is not None) for p in seen] == [
        (step, 1 + (step > 4), step == 4) for step in range(1, 8)
    ]
    assert [(record["step"], "dev" in record) for record in model.history] == [(4, True), (7, True)]
    assert np.mean([p.losses["pet"] for p in seen[:4]]) == pytest.approx(
        model.history[0]["losses"]["pet"]
    )
    moved = jax.tree.leaves(jax.tree.map(np.subtract, seen[1].params, seen[0].params))
    assert np.sqrt(sum((m**2).sum() for m in moved)) == pytest.approx(0.5 * 0.01, rel=1e-3)


@slow
def test_only_the_upper_layer_moves_and_the_given_bert_stays_whole(run, tiny_bert):
    _, bert, _, model = run
    assert not changes(Bert.from_pretrained(tiny_bert), bert)
    moved = changes(bert, model.bert)
    assert len(moved) > 10
    assert all("layer.1." in name or "pooler" in name for name in moved)


@slow
def test_tensorboard_has_the_log(run):
    out, _, _, model = run
    found = {(tag, step): value for tag, step, value in scalars(out.with_name("board"))}
    for record in model.history:
        assert found["losses/pet", record["step"]] == pytest.approx(record["losses"]["pet"])
        assert found["dev/pet", record["step"]] == pytest.approx(record["dev"]["pet"])


@slow
def test_a_finished_run_serves_as_an_encoder_with_its_pooling(run, tasks, tmp_path):
    out, _, _, model = run
    model.bert.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    truth = model.embed(["cats a", "dogs"])
    for name in (out, tmp_path):
        found = SentenceEncoder.from_pretrained(name).encode(["cats a", "dogs"])
        np.testing.assert_allclose(found, truth, atol=1e-6)
    for encoder in (out, load(out).bert):
        again = train(tasks[:1], encoder=encoder, frozen=True, steps=2)
        np.testing.assert_allclose(again.embed(["cats a", "dogs"]), truth, atol=1e-6)


@slow
def test_lora_changes_two_matrices_a_layer_by_its_rank(tasks, flat_bert):
    model = train(tasks[:1], encoder=flat_bert, lora_rank=2, steps=6, learning_rate=0.05)
    moved = changes(Bert.from_pretrained(flat_bert), model.bert)
    assert sorted(name.split(".")[-2] for name in moved) == ["query", "value"]
    assert [np.linalg.matrix_rank(change, 1e-5) for change in moved.values()] == [2, 2]


def test_each_layer_further_from_the_top_gets_a_lower_rate(tiny_bert):
    factors = rate_factors(Bert.from_pretrained(tiny_bert), 0.5)
    parts = factors.embeddings, *factors.layers, factors.pooler
    assert [set(jax.tree.leaves(part)) for part in parts] == [{0.25}, {0.5}, {1}, {1}]


@slow
def test_famo_in_a_chain_resumes_to_the_same_weights_and_logs_its_own(tasks, flat_bert, tmp_path):
    def chained(shared):
        return optax.chain(surgery.famo(0.3, shared=shared), optax.clip(1.0))

    def interrupt(progress):
        if progress.step == 12:
            raise KeyboardInterrupt

    both = tasks[::2]
    run = partial(
        train, both, encoder=flat_bert, surgery=chained, steps=20, epochs=1, layer_decay=0.5
    )
    whole = run()
    files = {
        "out": tmp_path / "model",
        "tensorboard": tmp_path / "board",
        "checkpoint_minutes": 1e-9,
    }
    with pytest.raises(KeyboardInterrupt):
        run(callback=interrupt, **files)
    resumed = run(**files)
    assert not changes(whole.bert, resumed.bert)
    assert sum(resumed.history[-1]["weights"].values()) == pytest.approx(1)


@slow
def test_any_transformation_of_stacked_gradients_trains(tasks, flat_bert):
    def mean(shared):
        return optax.stateless(lambda grads, _: jax.tree.map(lambda g: g.mean(axis=0), grads))

    options = {"encoder": flat_bert, "steps": 2, "epochs": 1}
    assert "cosines" in train(tasks[::2], surgery=mean, **options).history[-1]
    with pytest.raises(DvcosError, match="stacked by task to updates"):
        train(tasks[::2], surgery=lambda shared: optax.identity(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "`optimizer` must be an optax optimiser"),
        ({"optimizer": optax.sgd(1), "warmup": 0}, "nothing would read `warmup`"),
        ({"callback": 1}, "`callback` must be a function"),
        ({"frozen_layers": 1}, "the encoder has 1 layers"),
        ({"frozen": True, "lora_rank": 4}, "`lora_rank` has no use"),
        ({"out": "model", "tensorboard": "model/log"}, "a folder beside it"),
        ({"layer_decay": 2}, "at most 1"),
        ({"tokenizer": "mine"}, "goes with a Bert"),
    ],
)
def test_wrong_combinations_are_named(tasks, flat_bert, options, message):
    with pytest.raises(DvcosError, match=message):
        train(tasks, encoder=flat_bert, **options)


def test_a_bert_of_unknown_origin_needs_its_tokenizer(tasks, flat_bert):
    bert = jax.tree.map(lambda weights: weights, Bert.from_pretrained(flat_bert))
    with pytest.raises(DvcosError, match="needs its tokenizer"):
        train(tasks, encoder=bert)
    with pytest.raises(DvcosError, match="the encoder has 1 layers"):
        train(
            tasks, encoder=bert, tokenizer=BertTokenizer.from_pretrained(flat_bert), frozen_layers=1
        )


@pytest.mark.parametrize("schedule", ["annealed", "sequential"])
def test_a_waiting_head_stands_still_and_keeps_its_moments(schedule):
    settings = settings_from("cpu", {"schedule": schedule, "frozen": True, "clip": None})
    params = Params(None, (jnp.ones((2, 2)), jnp.ones((2, 2))))
    adamw = default_optimizer(settings)
    step = jax.jit(partial(apply_gradients, None, None, adamw))

    def trained(state, task, steps):
        gradient = jnp.array([[[3.0, 0.0], [0.0, 0.0]]])
        stack = Params(None, tuple(gradient * float(task == head) for head in (0, 1)))
        for _ in range(steps):
            state, *_ = step(state, stack, 1.0)
        return state

    state = trained(trained(TrainingState(params, adamw.init(params), None), 0, 1), 1, 50)
    # One step of AdamW moves a weight by the rate, and decays them all by the rate times 0.01.
    once = [[1 - 1e-3 - 1e-5, 1 - 1e-5], [1 - 1e-5, 1 - 1e-5]]
    np.testing.assert_allclose(state.params.heads[0], once, atol=1e-6)
    np.testing.assert_allclose(state.optimizer.mu.heads[0][0, 0], 0.1 * 3, rtol=1e-4)
    np.testing.assert_allclose(state.optimizer.nu.heads[0][0, 0], 0.001 * 9, rtol=1e-4)
    assert state.params.heads[1][0, 0] < 0.97

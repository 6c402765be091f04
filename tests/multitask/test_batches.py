from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError
from dvcos_jax.bert import Sequences
from dvcos_jax.multitask.batches import Stream
from dvcos_jax.multitask.schedule import ExampleSource, plan_steps, rate_schedule
from dvcos_jax.settings.multitask import settings_from

SIZES = {ExampleSource(0): 1000, ExampleSource(1): 32_000, ExampleSource(2): 3000}


def planned(sizes=SIZES, **changes):
    return plan_steps(sizes, settings_from("best", {"batch_size": 10, **changes}))


def turns(steps, epoch=None):
    return [s.task for step in steps if epoch in (None, step.epoch) for s, _ in step.draws]


def test_annealing_goes_from_the_sizes_to_their_fifth_root():
    steps = planned()
    for epoch, power in ((1, 1), (2, 0.6), (3, 0.2)):
        weights = np.array(list(SIZES.values())) ** power
        found = np.bincount(turns(steps, epoch))
        np.testing.assert_allclose(found, 3600 * weights / weights.sum(), atol=1)
    assert len(set(turns(steps)[:100])) == 3


@pytest.mark.parametrize("schedule", ["annealed", "interleaved", "sequential"])
def test_every_schedule_takes_as_many_batches_each_in_its_turn(schedule):
    steps, taken = planned(schedule=schedule, epochs=2), Counter()
    for source, number in (draw for step in steps for draw in step.draws):
        assert number == taken[source]
        taken[source] += 1
    assert taken.total() == 7200
    ends = [number for number, step in enumerate(steps, 1) if step.ends_epoch]
    assert ends == [len(steps) // 2, len(steps)]


def test_the_order_of_the_other_schedules():
    assert turns(planned(schedule="sequential"), 2) == [0] * 100 + [1] * 3200 + [2] * 300
    assert turns(planned(schedule="interleaved", steps=2)) == [0, 1, 2] * 2
    capped = planned(schedule="sequential", max_examples=2000)
    assert np.bincount(turns(capped, 1)).tolist() == [100, 200, 200]


def test_a_first_stage_runs_alone_with_its_own_warm_up():
    steps = planned(
        SIZES | {ExampleSource(0, True): 95}, steps=20, first_epochs=2, surgery="pcgrad"
    )
    assert [step.draws for step in steps[:20]] == [
        ((ExampleSource(0, True), n),) for n in range(20)
    ]
    assert [step.rate for step in steps[:20]] == [step.rate for step in steps[20:]]


def test_small_tasks_get_more_epochs_unless_the_user_chose():
    assert planned({ExampleSource(0): 300})[-1].epoch == 10
    assert planned({ExampleSource(0): 300}, epochs=1)[-1].epoch == 1


@pytest.mark.parametrize("schedule", ["annealed", "interleaved", "sequential"])
def test_tiny_tasks_get_300_batches_each_in_twenty_epochs(schedule):
    steps = planned({ExampleSource(0): 40, ExampleSource(1): 40}, schedule=schedule)
    np.testing.assert_allclose(np.bincount(turns(steps)), 300, atol=10)
    assert sum(step.ends_epoch for step in steps) == 20
    beside_a_large_one = planned({ExampleSource(0): 40, ExampleSource(1): 4000}, schedule=schedule)
    assert np.bincount(turns(beside_a_large_one)).min() >= 300


def test_the_default_run_on_the_reports_tasks_has_three_epochs():
    sizes = {ExampleSource(task): size for task, size in enumerate([8544, 101_967, 6040])}
    assert len(plan_steps(sizes, settings_from("cpu", {}))) == 3 * (250 + 250 + 189)


def test_the_rate_rises_and_falls_in_straight_lines():
    falling = rate_schedule(6, settings_from("best", {"warmup": 1 / 3}))
    np.testing.assert_allclose(falling, [0.5, 1, 1, 0.75, 0.5, 0.25])
    assert rate_schedule(3, settings_from("report", {})).tolist() == [1, 1, 1]


def test_surgery_and_the_schedule_move_each_other():
    assert settings_from("cpu", {"surgery": "mgda"}).schedule == "interleaved"
    assert settings_from("report", {"schedule": "sequential"}).surgery == "sum"
    with pytest.raises(DvcosError, match="needs every task in each step"):
        settings_from("cpu", {"surgery": "mgda", "schedule": "annealed"})


def stream_of(lengths, parts, size, tokens=10**6):
    """Every token of a sequence is its number, and an example's target is its own."""
    ids, offsets = np.repeat(np.arange(len(lengths)), lengths), np.cumsum([0, *lengths])
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(len(lengths), bool), 512, 0)
    return Stream(sequences, np.arange(len(lengths) // parts), size, tokens, 10**6, (0,))


@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 20)), min_size=1, max_size=50),
    st.integers(1, 2),
    st.integers(1, 9),
    st.integers(1, 400),
)
def test_a_pass_holds_each_example_once_and_whole(pairs, parts, size, tokens):
    lengths = [n for pair in pairs for n in pair[:parts]]
    stream, count = stream_of(lengths, parts, size, tokens), -(-len(pairs) // size)
    seen = []
    for number in range(count, 2 * count):
        pieces = list(stream.micro_batches(number))
        np.testing.assert_allclose(sum(piece.shares.sum() for piece in pieces), 1, rtol=1e-6)
        for (ids, _, positions, owners, starts), targets, shares, *_ in pieces:
            numbers = [t * parts + part for t in targets for part in range(parts)]
            for sequence, start in zip(numbers, starts, strict=True):
                assert ids[owners == start].tolist() == [sequence] * lengths[sequence]
                assert positions[owners == start].tolist() == list(range(lengths[sequence]))
                assert (owners == start).any(axis=1).sum() == 1
            assert ids.shape in stream.shapes
            assert ids.size <= tokens or len(ids) == parts
            seen += targets[shares > 0].tolist()
    assert sorted(seen) == list(range(len(pairs)))
    assert len(stream.shapes) <= 2
    assert sum(map(stream.count_tokens, range(count))) == sum(lengths)


def test_batches_follow_from_their_number_and_differ_between_passes():
    lengths = np.random.default_rng(0).integers(5, 60, 640).tolist()
    stream, other = stream_of(lengths, 1, 32), stream_of(lengths, 1, 32)
    forwards = [stream.rows(n).tolist() for n in range(40)]
    assert forwards == [other.rows(n).tolist() for n in reversed(range(40))][::-1]
    assert not {frozenset(rows) for rows in forwards[:20]} & set(map(frozenset, forwards[20:]))


def test_a_few_long_texts_cause_little_padding():
    lengths = [*np.random.default_rng(0).integers(5, 50, 3196).tolist(), 200, 250, 300, 300]
    stream = stream_of(lengths, 1, 32)
    shapes = [batch.inputs.ids.shape for n in range(100, 200) for batch in stream.micro_batches(n)]
    assert sum(rows * width for rows, width in shapes) < 1.1 * sum(lengths)
    assert sum(width > 70 for _, width in shapes) == 4

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.bert import Sequences
from dvcos_jax.multitask.batches import Stream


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
        for (ids, _, positions, owners, starts), targets, shares in pieces:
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

import numpy as np
import pytest
from scipy import sparse

from dvcos_jax.text.counts import (
    document_frequencies,
    plan_taking,
    stack_rows,
    sum_holders,
    take_columns,
)


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_it_equals_scipys_indexing(chunk, monkeypatch):
    monkeypatch.setattr("dvcos_jax.text.counts._CHUNK", chunk)
    rng = np.random.default_rng(chunk)
    for _ in range(50):
        rows, width = rng.integers(0, 9, 2)
        counts = sparse.csr_array(rng.poisson(rng.random(), (rows, width)), dtype=np.float32)
        columns = rng.permutation(width)[: rng.integers(width + 1)]
        found = take_columns(counts, columns)
        found.check_format()
        np.testing.assert_array_equal(found.toarray(), counts[:, columns].toarray(), strict=True)
        assert not np.shares_memory(found.data, counts.data)
        some = rng.permutation(rows)[: rng.integers(rows + 1)]
        expected = counts[some][:, columns].toarray()
        take, blocks, room = plan_taking(counts, columns, some)
        for some_room in (room, 0):
            taken = stack_rows(map(take, blocks), len(columns), some_room)
            np.testing.assert_array_equal(taken.toarray(), expected)
        amounts, holds = rng.random(len(some), np.float32), counts[some].toarray() > 0
        np.testing.assert_allclose(sum_holders(counts, some, amounts), amounts @ holds, rtol=1e-5)
        np.testing.assert_array_equal(document_frequencies(counts, some), holds.sum(axis=0))
        np.testing.assert_array_equal(document_frequencies(counts), (counts > 0).sum(axis=0))

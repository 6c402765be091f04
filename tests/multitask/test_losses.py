"""The losses beside plain loops, and the batches that they are given."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from dvcos_jax.bert import BertTokenizer
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task
from dvcos_jax.multitask.batches import MaskedStream, Stream
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.evaluate import ranks_of_pairs
from dvcos_jax.multitask.heads import CosineScore
from dvcos_jax.multitask.inputs import embed_examples, encode_targets
from dvcos_jax.multitask.losses import Batch, cosent, in_batch_negatives
from dvcos_jax.multitask.masking import Masker
from dvcos_jax.multitask.objective import TaskLoss, class_weights, task_loss
from dvcos_jax.settings.multitask import Settings

VECTORS = np.float32(np.random.default_rng(0).normal(size=(5, 2, 4)))
UNITS = VECTORS / np.linalg.norm(VECTORS, axis=2, keepdims=True)
COSINES = UNITS[:, 0] @ UNITS[:, 1].T


def checked(*task, **options):
    return check_tasks([Task("t", *task, **options)], "towers")[0]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=5, max_size=5))
def test_in_batch_negatives_are_the_pairs_that_share_no_text(pairs):
    losses = []
    for i, own in enumerate(pairs):
        rivals = [j for j, other in enumerate(pairs) if j == i or not {*own} & {*other}]
        losses.append(special.logsumexp(20 * COSINES[i, rivals]) - 20 * COSINES[i, i])
    found = jax.jit(in_batch_negatives)(Batch(VECTORS, None, np.array(pairs), None))
    np.testing.assert_allclose(found, np.mean(losses), atol=1e-4)


@given(st.lists(st.integers(0, 3), min_size=5, max_size=5))
def test_cosent_sums_over_the_strictly_ordered_pairs_of_pairs(scores):
    ordered = [(i, j) for i, j in itertools.permutations(range(5), 2) if scores[i] > scores[j]]
    total = sum(np.exp(20 * (COSINES[j, j] - COSINES[i, i])) for i, j in ordered)
    found = jax.jit(cosent)(Batch(VECTORS, None, np.float32(scores), None))
    np.testing.assert_allclose(found, np.log1p(total), atol=1e-4)


def test_a_pairs_rank_leaves_out_other_true_matches_and_counts_a_tie_against_it():
    pairs = [("a", "x"), ("a", "y"), ("b", "z"), ("c", "w")]
    east, north = [1.0, 0.0], [0.0, 1.0]
    vectors = np.array([[east, east], [east, [1, 1]], [east, north], [north, north]])
    task = checked("positive_pairs", pairs)
    assert ranks_of_pairs(task.spec, vectors, task.train).tolist() == [1, 1, 4, 2]


@pytest.mark.parametrize("whole", [False, True])
def test_training_reads_windows_as_prediction_does_however_the_batch_is_divided(flat_bert, whole):
    encoder = open_encoder(flat_bert).configure(max_length=12)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdef"), size)) for size in (3, 95, 14, 5, 30, 2, 9, 41)]
    sequences = encoder.sequences(texts)
    truth = embed_examples(encoder.bert, "mean", sequences, 2)
    spec = checked("positive_pairs", [("a", "b"), ("c", "d")]).spec
    stream = Stream(sequences, np.arange(4), 4, 48, 1, (0,), whole=whole)
    batches = list(stream.micro_batches(0))
    assert (len(batches) == 1, max(batch.passes.count for batch in batches) > 1) == (whole, True)

    def error(batch):
        misses = (batch.vectors - jax.numpy.asarray(truth)[batch.targets]) ** 2
        return (batch.shares * (1 + 1e6 * misses.sum(axis=(1, 2)))).sum()

    loss = jax.jit(task_loss, static_argnums=(0, 1))
    given = TaskLoss(spec, batch_loss=error), Settings(), encoder.bert.astype("float32", 0.0)
    total = sum(loss(*given, CosineScore(), batch, jax.random.key(0)) for batch in batches)
    assert total == pytest.approx(1, abs=1e-3)


@given(st.integers(2, 40), st.integers(2, 9))
def test_whole_batches_have_one_size_and_no_copies(size, batch):
    stream = Stream(np.zeros((size, 1, 2)), np.arange(size), batch, 0, 1, (0,), whole=True)
    count = max(size // batch, 1)
    found = [part.targets for n in range(count) for part in stream.micro_batches(n)]
    assert np.shape(found) == (count, min(size, batch))
    assert len(np.unique(found)) == np.size(found)
    assert {row for n in range(20 * count) for row in stream.rows(n)} == set(range(size))


def test_masking_follows_berts_rule_and_not_the_size_of_a_micro_batch(flat_bert):
    tokenizer = BertTokenizer.from_pretrained(flat_bert)
    sequences = tokenizer.tokenize(["cats dogs " * 20] * 64 + ["[UNK]"])
    masker = Masker.of(tokenizer, 10**6)

    def shown(tokens, number):
        found = []
        for batch in MaskedStream(sequences, masker, 65, tokens, 1, (0,)).micro_batches(number):
            real = batch.shares > 0
            assert set(batch.targets[real]) <= {5, 6}
            np.testing.assert_allclose(batch.shares[real], 1 / (64 * 6))
            at = batch.masked[real]
            found += zip(batch.inputs.positions.flat[at], batch.inputs.ids.flat[at], strict=True)
        return sorted(found)

    assert shown(100, 0) == shown(5000, 0) != shown(5000, 1)
    ids = np.array([token for number in range(8) for _, token in shown(5000, number)])
    assert len(ids) == 8 * 64 * 6
    shares = [(ids == 4).mean(), np.isin(ids, [5, 6]).mean()]
    np.testing.assert_allclose(shares, [0.8, 0.1], atol=0.025)


def test_soft_labels_in_any_form_give_the_same_targets():
    pd = pytest.importorskip("pandas")
    texts, rows = ["a", "b", "c"], [[0.25, 0.75], [1.0, 0.0], [0.5, 0.5]]
    dicts = [{"y": 0.75, "x": 0.25}, "x", {"x": 0.5, "y": 0.5}]
    for labels in (rows, np.array(rows), pd.DataFrame(rows, columns=["x", "y"]), dicts):
        task = checked("classification", (texts, labels))
        assert task.spec.classes in ((0, 1), ("x", "y"))
        np.testing.assert_array_equal(encode_targets(task.spec, task.train), rows)


def test_class_weights_are_scikit_learns_and_average_one():
    from sklearn.utils.class_weight import compute_class_weight

    labels = ["a"] * 6 + ["b"] * 3 + ["c"]
    task = checked("classification", (list("abcdefghij"), labels), class_weight="balanced")
    targets = encode_targets(task.spec, Examples([], labels))
    truth = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
    np.testing.assert_allclose(class_weights(task.options, task.spec, targets), truth, rtol=1e-6)
    found = class_weights(replace(task.options, class_weight={"C": 11}), task.spec, targets)
    np.testing.assert_allclose(found, [0.5, 0.5, 5.5])

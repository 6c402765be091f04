from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from scipy import special

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, DvcosWarning, load
from dvcos_jax.classifier.sequence import network, training
from dvcos_jax.classifier.sequence.batches import WINDOW, NgramSequences, padded_length
from dvcos_jax.classifier.sequence.training import _name_run
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.runtime import checkpoints

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("usual_promotion")]


def journeys(size, seed):
    """Every text names two towns, far apart. Its label is the first, which no bag shows."""
    rng = np.random.default_rng(seed)
    routes = [rng.permutation(["ayr", "bath", "cork"])[:2].tolist() for _ in range(size)]

    def filler():
        return " ".join(f"w{n}" for n in rng.integers(10, size=rng.integers(3, 6)))

    texts = [" ".join(f"{filler()} {town}" for town in route) for route in routes]
    return texts, [route[0] for route in routes]


@pytest.fixture(scope="module")
def model():
    settings = {"dimensions": 16, "max_ngram": 1, "sequence_epochs": 12}
    with jax.numpy_dtype_promotion("standard"):
        return DocClassifier(**settings).fit(*journeys(400, 0), unlabeled=journeys(40, 2)[0])


def test_it_learns_an_order_that_no_bag_holds(model):
    test, bag = journeys(300, 1), DocClassifier(features="bag", max_ngram=1).fit(*journeys(400, 0))
    assert bag.score(*test) < 0.6
    assert model.score(*test) > 0.9


def test_a_score_depends_on_no_other_text_and_survives_a_save(model, tmp_path):
    texts = journeys(40, 1)[0]
    model.save(tmp_path)
    found = model.predict_proba(texts)
    np.testing.assert_allclose(load(tmp_path).predict_proba(texts[::-1]), found[::-1], atol=1e-6)
    assert model.predict_top(texts[:1])[0].probabilities[0] == pytest.approx(found[0].max())
    assert model.predict_proba([]).shape == (0, 3)


def test_a_run_that_was_cut_off_resumes_to_the_same_model(model, tmp_path, monkeypatch, capsys):
    def fit(minutes):
        again = DocClassifier(**model.get_params() | {"verbose": True})
        keeping = {"checkpoints": tmp_path, "checkpoint_minutes": minutes}
        return again.fit(*journeys(400, 0), unlabeled=journeys(40, 2)[0], **keeping)

    def save_and_stop(folder, snapshot, keep, save=checkpoints.save):
        if folder.name.startswith("sequence-") and snapshot.step == 20:
            save(folder, snapshot, keep)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(1e-9)
    fit(5).save(tmp_path)
    assert "Resuming after step 20 of" in capsys.readouterr().err
    assert not (tmp_path / "unfinished-run").exists()
    texts = journeys(40, 1)[0]
    np.testing.assert_array_equal(load(tmp_path).predict_proba(texts), model.predict_proba(texts))


def test_a_run_keeps_the_name_under_which_releases_have_saved_it():
    sequences = SimpleNamespace(arrays=lambda: [np.arange(3, dtype=np.int32)])
    targets = Targets(label_matrix([["a"], ["b"], ["a"]], ["a", "b"]), exclusive=True)
    assert _name_run(sequences, np.arange(3), targets, 4, 0) == "sequence-f384ace3"


def test_a_regressor_with_other_numbers_does_not_resume_the_checkpoint(tmp_path, monkeypatch):
    """The numbers keep their order, so only the targets' shares differ."""
    runs = set()

    def note_and_stop(folder, *_, **__):
        if folder.name.startswith("sequence-"):
            runs.add(folder.name)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", note_and_stop)
    model = DocRegressor(dimensions=4, max_ngram=1, sequence_epochs=1)
    for power in (1, 1, 1.01):
        numbers = np.linspace(1, 2, 40) ** power
        with pytest.raises(KeyboardInterrupt):
            model.fit(journeys(40, 0)[0], numbers, checkpoints=tmp_path, checkpoint_minutes=1e-9)
    assert len(runs) == 2


def test_an_explanation_has_the_networks_part(model):
    (text,), (label,) = journeys(1, 1)
    parts = [model.explain(text, name) for name in model.classes_]
    for found in parts:
        total = found.bias + found.vectors + found.sequence + sum(found.ngrams.values())
        assert total == pytest.approx(found.score, abs=1e-4)
        assert (found.sequence > 0) >= (found.label == label)
    scores = special.softmax([found.score for found in parts])
    np.testing.assert_allclose(scores, model.predict_proba([text])[0], atol=1e-6)


def test_a_text_with_no_known_word_gets_the_prior(model):
    with pytest.warns(DvcosWarning, match="class prior"):
        found, explained = model.predict_proba(["", "zebra"]), model.explain("zebra")
    shares = np.unique(journeys(400, 0)[1], return_counts=True)[1] / 400
    np.testing.assert_allclose(found, [shares, shares], atol=1e-6)
    assert explained.sequence == 0


@pytest.mark.parametrize(("many", "reads"), [(40, True), (41, False)])
def test_the_accurate_preset_has_a_network_only_for_many_labels(many, reads, monkeypatch, capsys):
    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", many)
    model = DocClassifier.from_preset("accurate", dimensions=16, max_ngram=1, verbose=True)
    assert bool(model.fit(*journeys(40, 0)).explain("ayr bath").sequence) == reads
    assert ("No sequence network" in capsys.readouterr().err) != reads


def test_unlabelled_texts_reach_only_the_adversarial_term(monkeypatch):
    steps, step = [], training._step
    monkeypatch.setattr(training, "_step", lambda *a: steps.append(a) or step(*a))
    small = {"dimensions": 16, "max_ngram": 1, "sequence_epochs": 2}
    unlabelled = [f"{text} w0" * 4 for text in journeys(100, 1)[0]]  # of another padded length

    def fit(weight):
        steps.clear()
        model = DocClassifier(adversarial=weight, **small).fit(*journeys(40, 0), unlabelled)
        texts = sum((batch.lengths > 0).sum() for _, _, batch, *_ in steps)
        return model, texts, sum(counted.sum() for _, _, _, _, counted, *_ in steps)

    (_, texts, labels), (model, more_texts, same_labels) = fit(0), fit(1)
    assert (more_texts, labels, same_labels) == (2 * texts, texts, texts)
    *given, _ = next(a for a in steps if not a[4].any())  # a batch with no label
    given[1] = training._OPTIMISER.init(given[0])
    moves = [step(*given, weight)[1][1].mu["token_kernel"].any() for weight in (0, 1)]
    assert moves == [False, True]
    assert model.predict_proba(unlabelled[:1]).sum() == pytest.approx(1)


def test_the_bag_alone_is_refused():
    with pytest.raises(DvcosError, match="the bag has none"):
        DocClassifier.from_preset("accurate", features="bag").fit(*journeys(10, 0))


def test_a_batch_holds_every_token_of_every_text(model):
    texts = ["zebra ayr", "", "w1 " * 20_000 + "cork", "bath"]
    vocabulary, embedding = model._vector_model.vocabulary, model._vector_model.embedding
    sequences, met = NgramSequences(vocabulary.positions(texts), embedding), {}
    word_of = {
        row.tobytes(): vocabulary.words[column]
        for row, column in zip(embedding.ngrams, embedding.columns, strict=True)
    }
    for group in sequences.group(np.arange(4)):
        for text, rows, weights, length in zip(group, *sequences.batch(group), strict=False):
            met[text] = [word_of[row.tobytes()] for row in rows[weights > 0]], length
    assert met == {0: (["ayr"], 2), 1: ([], 0), 2: (texts[2].split(), 20_001), 3: (["bath"], 1)}


@given(st.integers(0, 10**7))
def test_padding_is_short_and_in_whole_windows(length):
    assert length <= padded_length(length) <= max(128, 1.5 * length)
    assert padded_length(length) % WINDOW == 0


def test_padding_changes_no_score():
    parameters, apply = network.initial(8, 2, 0), jax.jit(network.apply)
    inputs = np.random.default_rng(0).normal(size=(2, 32, 8)).astype(np.float32)
    lengths = np.array([7, 12])
    tight = apply(
        parameters, inputs[:, :12] * (np.arange(12) < lengths[:, None])[..., None], lengths
    )
    np.testing.assert_allclose(apply(parameters, inputs, lengths), tight, atol=1e-6)


def test_both_directions_equal_flaxs_gru():
    ours = network.Network(8, 1, nnx.Rngs(0))
    windows = np.random.default_rng(0).normal(size=(1, 5, 128)).astype(np.float32)
    found = ours._read_both_ways(windows, np.ones((1, 5, 1), bool))
    cell = nnx.GRUCell(128, 64, rngs=nnx.Rngs(0))

    def as_flax(gates):  # Flax has the reset gate first, and its update gate keeps the old state
        update, reset, new = np.split(np.asarray(gates), 3, axis=-1)
        return np.concatenate([reset, -update, new], axis=-1)

    for way, order in enumerate([range(5), range(4, -1, -1)]):
        cell.dense_i.kernel[...] = as_flax(np.hsplit(ours.gates.kernel[...], 2)[way])
        cell.dense_i.bias[...] = as_flax(np.repeat(np.float32([-1, 0, 0]), 64))
        cell.dense_h.kernel[...] = as_flax(ours.recurrent[way])
        state = np.zeros((1, 64), np.float32)
        for place in order:
            state, _ = cell(state, windows[:, place])
            np.testing.assert_allclose(np.hsplit(found[:, place], 2)[way], state, atol=1e-5)


def test_whitening_evens_out_the_variances():
    table = np.random.default_rng(0).normal(5, [1, 2, 3], (5000, 3)).astype(bfloat16)
    mean, whitener = training.whitening(table.view(np.uint16))
    found, variances = (table.astype(float) - mean) @ whitener, np.array([1, 4, 9])
    np.testing.assert_allclose(found.mean(axis=0), 0, atol=1e-5)
    expected = np.diag(variances / (variances + 0.3 * variances.mean()))
    np.testing.assert_allclose(np.cov(found.T), expected, atol=0.02)

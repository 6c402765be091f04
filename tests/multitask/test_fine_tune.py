"""The classifier with `fine_tune`."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DocClassifier, load
from dvcos_jax.bert import Bert, BertConfig, Sequences
from dvcos_jax.bert.model import words_of
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.classifier.pretrained import encode
from dvcos_jax.multitask import fine_tune
from dvcos_jax.multitask.batches import Stream
from dvcos_jax.multitask.objective import TaskLoss, task_loss
from dvcos_jax.multitask.optimizer import Params
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import checkpoints
from dvcos_jax.settings.multitask import Settings


def tuned_model(encoder, **settings):
    return DocClassifier.from_preset("few-shot", encoder=encoder, features="bag", **settings)


def test_the_loss_is_a_weighted_cross_entropy_in_which_tags_share_the_truth():
    members = sparse.csr_array([[1, 0, 1], [0, 1, 0]])
    logits = np.float32([[0.3, -1, 2], [1, 0, 0.5]])
    truth = np.array([[0.5, 0, 0.5], [0, 1, 0]])
    expected = -(truth * special.log_softmax(logits, axis=1)).sum(axis=1) * [2, 0.5]
    found = jax.vmap(fine_tune.shared_loss)(
        logits, fine_tune._pack_targets(members, np.array([2, 0.5]))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_step_reads_the_positions_that_the_whole_table_gives():
    """The step renumbers a batch's words, and RoBERTa knows its padding by its number."""
    sizes = {"type_vocab_size": 1, "pad_token_id": 1, "initializer_range": 0.5}
    config = BertConfig(20, 8, 1, 2, 8, 16, model_type="roberta", **sizes)
    config = replace(config, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    bert, head = Bert(config, rngs=nnx.Rngs(0)), fine_tune.CosineHead(np.eye(2, 8))
    ids = np.int32([0, 7, 9, 2, 0, 5, 1, 6, 2])
    sequences = Sequences(ids, 0 * ids, np.array([0, 4, 9]), np.zeros(2, bool), 8, 1)
    (batch,) = Stream(sequences, np.int32([0, 1]), 2, 64, 1, (0,)).micro_batches(0)
    spec = TaskSpec("a", "classification", None, (0, 1), None, False, True, {})
    objective = TaskLoss(spec, loss=optax.softmax_cross_entropy_with_integer_labels)
    expected = jax.jit(
        lambda b, h: task_loss(objective, Settings(), b, h, batch, jax.random.key(0))
    )
    expected = expected(bert, head)
    step = TrainStep([objective], Settings())
    step.accumulate(Params(bert, (head,)), {0: [batch]}, 1, 1)
    np.testing.assert_allclose(step.sums.losses[0], expected, rtol=1e-5)


@pytest.mark.slow
def test_tuning_learns_and_moves_only_the_words_that_it_reads(flat_bert, pets, monkeypatch):
    monkeypatch.setattr(fine_tune, "_FEWEST_STEPS", 400)  # The recipe is for pretrained weights.
    encoder, rows = open_encoder(flat_bert), pets(40)
    before = np.array(words_of(encoder.bert))
    is_dog = np.array(rows.labels) == "dogs"
    members = sparse.csr_array(np.float32(np.stack([~is_dog, is_dog], axis=1)))
    tuner = fine_tune.FineTuner(encoder, [*rows.texts[:-1], "z"], members, np.ones(40), 0)
    tuned = tuner.fine_tune(np.arange(39), checkpoints.Checkpointing(), False)

    def separation(encoder):
        vectors = encoder.vectors(encoder.sequences(pets(40, 1).texts))
        gap = vectors[is_dog].mean(axis=0) - vectors[~is_dog].mean(axis=0)
        return gap @ gap / vectors.var(axis=0).sum() / 4  # the classes' share of the variance

    assert separation(tuned) > max(0.8, 2 * separation(encoder))
    moved = np.flatnonzero((np.array(words_of(tuned.bert)) != before).any(axis=1))
    assert moved.tolist() == np.unique(encoder.sequences(rows.texts[:-1]).ids).tolist()
    np.testing.assert_array_equal(words_of(encoder.bert), before)


@pytest.mark.slow
def test_labels_that_the_encoder_has_memorised_do_not_make_it_confident(flat_bert, monkeypatch):
    monkeypatch.setattr(fine_tune, "_FEWEST_STEPS", 600)
    # At the usual rate the encoder learns only most of the labels, and rounding decides how many.
    monkeypatch.setattr(fine_tune, "_HIGHEST_RATE", 1e-2)
    monkeypatch.setattr(fine_tune, "_MOST_TOKENS", 10**7)
    monkeypatch.setattr(fine_tune, "_SHARE_KEPT", 1.0)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 4)) for _ in range(300)]
    labels = rng.integers(2, size=200)
    model = tuned_model(flat_bert).fit(texts[:200], labels)
    vectors = encode(model._model.encoder, texts[:200], verbose=False)
    assert LogisticRegression(C=100).fit(vectors, labels).score(vectors, labels) > 0.85
    assert model.predict_proba(texts[200:]).max(axis=1).mean() < 0.7


@pytest.mark.slow
def test_a_run_that_was_cut_off_resumes_to_the_same_model(
    flat_bert, pets, tmp_path, monkeypatch, capsys
):
    rows, new = pets(20), pets(6, 1).texts
    tags = [[label] if label == "cats" else [] for label in rows.labels]
    whole = tuned_model(flat_bert).fit(rows.texts, tags)
    saved, save = [], checkpoints.save

    def save_and_stop(folder, snapshot, keep):
        save(folder, snapshot, keep)
        saved.append(folder)
        if len(set(saved)) == 2:
            raise KeyboardInterrupt

    options = {"checkpoints": tmp_path, "checkpoint_minutes": 1e-9}
    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        tuned_model(flat_bert).fit(rows.texts, tags, **options)
    monkeypatch.undo()
    options["checkpoint_minutes"] = 5
    tuned_model(flat_bert, verbose=True).fit(rows.texts, tags, **options).save(tmp_path)

    told = capsys.readouterr().err
    assert (told.count("Resuming after step"), told.count("will take")) == (2, 1)
    assert not (tmp_path / "unfinished-run").exists()
    np.testing.assert_array_equal(load(tmp_path).predict_proba(new), whole.predict_proba(new))

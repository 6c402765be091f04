import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, DvcosWarning, load
from dvcos_jax.classifier import label_weights
from dvcos_jax.docvec.solvers import sgd
from dvcos_jax.runtime import checkpoints


def cut_after(number):
    def callback(epoch):
        if epoch.number == number:
            raise KeyboardInterrupt

    return callback


@pytest.mark.parametrize(
    "settings",
    [{}, {"objective": "dot", "backend": "xla"}, {"solver": "sgd", "objective": "dot"}],
    ids=["cpu", "xla", "sgd"],
)
def test_a_cut_run_resumes_to_the_same_model(topics, tmp_path, settings, monkeypatch):
    monkeypatch.setattr(checkpoints, "PART_BYTES", 20_000)  # several parts
    texts, model = topics(60).texts, DocVectorizer(dimensions=16, epochs=8, **settings)
    whole, losses = model.fit_transform(texts), model.loss_curve_
    with pytest.raises(KeyboardInterrupt):
        model.fit(texts, checkpoints=tmp_path, checkpoint_minutes=1e-9, callback=cut_after(3))
    assert sorted(path.name for path in tmp_path.glob("*/*/*")) == ["step-2", "step-3"]
    with pytest.raises(DvcosError, match="unfinished run"):
        load(tmp_path)

    epochs = []
    resumed = model.fit_transform(texts[::-1], checkpoints=tmp_path, callback=epochs.append)
    assert [epoch.number for epoch in epochs] == [4, 5, 6, 7, 8]
    np.testing.assert_array_equal(resumed[::-1], whole)
    assert model.loss_curve_ == losses
    model.save(tmp_path)
    assert not (tmp_path / "unfinished-run").exists()


def test_only_the_same_run_resumes_and_only_from_a_whole_checkpoint(topics, tmp_path):
    def first_epoch(texts, **settings):
        epochs, model = [], DocVectorizer(dimensions=16, epochs=4, **settings)
        model.fit(texts, checkpoints=tmp_path, callback=epochs.append)
        return epochs[0].number if epochs else None

    texts = topics(60).texts
    DocVectorizer(dimensions=16, epochs=4).fit(texts, checkpoints=tmp_path, checkpoint_minutes=1e-9)
    assert first_epoch(texts) is None
    with pytest.warns(DvcosWarning, match="differs in its texts or n-grams, so it cannot resume"):
        assert first_epoch(texts[1:]) == 1
    with pytest.warns(DvcosWarning, match="differs in its objective, so it cannot resume"):
        assert first_epoch(texts, alpha=5) == 1
    largest = max(tmp_path.glob("*/*/step-4/**/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.warns(DvcosWarning, match="step-4 is not whole"):
        assert first_epoch(texts) == 4


def test_sgd_resumes_with_its_own_batch_size_where_another_would_be_chosen(
    topics, tmp_path, monkeypatch
):
    texts, model = topics(60).texts, DocVectorizer(dimensions=16, epochs=8, solver="sgd")
    whole = model.set_params(objective="dot").fit_transform(texts)
    with pytest.raises(KeyboardInterrupt):
        model.fit(texts, checkpoints=tmp_path, checkpoint_minutes=1e-9, callback=cut_after(3))
    monkeypatch.setattr(sgd, "_FEWEST_STEPS", 500)  # as another kind of device would change it
    np.testing.assert_array_equal(model.fit_transform(texts, checkpoints=tmp_path), whole)


def test_label_weights_resume_under_other_rounding_but_not_other_labels(
    topics, tmp_path, monkeypatch
):
    def rounded_otherwise(*arguments, exact=label_weights.label_weights):
        return np.nextafter(exact(*arguments), np.float32(0))

    def first_epoch(labels):
        epochs = []
        model.fit(texts, labels, checkpoints=tmp_path, callback=epochs.append)
        return epochs[0].number

    texts, labels = topics(60).texts, topics(60).labels
    model = DocClassifier(dimensions=16, epochs=4, label_weights=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(
            texts, labels, checkpoints=tmp_path, checkpoint_minutes=1e-9, callback=cut_after(2)
        )
    monkeypatch.setattr(label_weights, "label_weights", rounded_otherwise)
    assert first_epoch(labels) == 3
    with pytest.warns(DvcosWarning, match="differs in its label weights"):
        assert first_epoch(labels[::-1]) == 1


def test_compact_vectors_resume_where_rounding_would_select_other_ngrams(
    topics, tmp_path, monkeypatch
):
    def rounded_otherwise(*arguments, exact=label_weights.label_weights):
        weights = exact(*arguments)
        return weights * np.random.default_rng(0).uniform(1 - 1e-5, 1, len(weights)).astype("f")

    def fit(**run):
        model = DocClassifier(dimensions=16, epochs=4, label_weights=True)
        return model.fit(topics(120).texts, topics(120).labels, topics(200, 5).texts, **run)

    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", 100)
    monkeypatch.setattr("dvcos_jax.classifier.fit._COMPACT_NGRAMS", 1000)
    names, vectors = fit().ngram_vectors()
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoints=tmp_path, checkpoint_minutes=1e-9, callback=cut_after(2))
    monkeypatch.setattr(label_weights, "label_weights", rounded_otherwise)
    assert fit().ngram_vectors()[0] != names

    epochs = []
    resumed_names, resumed = fit(checkpoints=tmp_path, callback=epochs.append).ngram_vectors()
    assert (epochs[0].number, resumed_names) == (3, names)
    np.testing.assert_allclose(resumed, vectors, atol=0.02)

"""The recipes of docs/development.md: each addition needs only its own lines."""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, DvcosWarning, load
from dvcos_jax.classifier.features import FEATURES
from dvcos_jax.classifier.features.base import Features, RegressionSpec
from dvcos_jax.cli.flags import add_setting_flags
from dvcos_jax.docvec import training
from dvcos_jax.docvec.solvers.base import SolverSettings
from dvcos_jax.settings.fields import SHARE, declared, documented, setting


@dataclass(kw_only=True, eq=False, repr=False)
class Jitter:
    """Stands for one more line in `SolverOptions`, which both classes below inherit."""

    jitter: float | None = setting(None, SHARE.or_else(None), "How much to shake.")


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class WithJitter(Jitter, DocVectorizer):
    """Args:
    {settings}
    """


@dataclass
class SolverWithJitter(Jitter, SolverSettings):
    pass


def test_one_declaration_gives_the_check_the_flag_and_the_docstring():
    with pytest.raises(DvcosError, match="`jitter` must be at least 0 and under 1 or None, not 2"):
        WithJitter(jitter=2).fit(["a"])
    parser = argparse.ArgumentParser()
    add_setting_flags(parser, declared(WithJitter).values())
    assert vars(parser.parse_args(["--jitter", "0.5", "--seed", "none"])) == {
        "jitter": 0.5,
        "random_state": None,
    }
    assert "How much to shake. (none)" in parser.format_help()
    assert "jitter: How much to shake." in WithJitter.__doc__


def test_a_new_setting_counts_towards_a_run_only_where_it_is_set(topics, tmp_path, monkeypatch):
    def epochs_left(model, minutes=5):
        epochs = []
        model.set_params(dimensions=16, epochs=3)
        model.fit(texts, checkpoints=tmp_path, checkpoint_minutes=minutes, callback=epochs.append)
        return len(epochs)

    texts = topics(60).texts
    assert epochs_left(DocVectorizer(), minutes=1e-9) == 3
    monkeypatch.setattr(training, "SolverSettings", SolverWithJitter)
    assert epochs_left(WithJitter()) == 0
    model = WithJitter(jitter=0.5)
    with pytest.warns(DvcosWarning, match="differs in its jitter"):
        assert epochs_left(model) == 3
    stored = model._vector_model.embedding.settings
    restored = SolverWithJitter.from_stored(stored, None)
    assert (restored.jitter, "jitter" in replace(restored, jitter=None).to_stored()) == (0.5, False)


def log_lengths(texts):
    return np.log1p(list(map(len, texts)), dtype=np.float32)[:, None]


@dataclass(frozen=True, eq=False)
class LengthFeatures(Features):
    name = "length"
    reads = "texts"
    mean: np.ndarray

    @classmethod
    def fit(cls, inputs, targets, options):
        return cls(log_lengths(inputs.texts).mean(axis=0)), RegressionSpec(C=10, prior_weight=1)

    def transform(self, inputs):
        is_filled = np.array([[bool(text.strip())] for text in inputs.texts])
        return (log_lengths(inputs.texts) - self.mean) * is_filled

    def to_stored(self):
        return {"linear_length_mean": self.mean}

    @classmethod
    def from_stored(cls, arrays):
        return cls(arrays["linear_length_mean"])


def test_new_features_are_trained_saved_explained_and_shrunk_and_refused_where_unknown(tmp_path):
    """These texts differ only in their length, which the other features scale away."""
    texts = [f"{word} " * n for word in "abc" for n in range(4, 20)]
    labels = [len(text) > 22 for text in texts]
    model = DocClassifier(features="bag")
    assert model.fit(texts, labels).score(texts, labels) < 0.6
    FEATURES.append(LengthFeatures)
    try:
        model.fit(texts, labels).save(tmp_path)
        assert load(tmp_path).score(texts, labels) > 0.9
        parts = load(tmp_path).explain(texts[0])
        assert parts.score == pytest.approx(parts.bias + parts.vectors + sum(parts.ngrams.values()))
        small = model.shrink(0.99e-6 * sum(path.stat().st_size for path in tmp_path.iterdir()))
        assert small.score(texts, labels) > 0.9
        assert [small.predict([texts[row]])[0] for row in (0, -1)] == [False, True]
    finally:
        FEATURES.remove(LengthFeatures)
    with pytest.raises(DvcosError, match=r"the features 'length'.*Upgrade"):
        load(tmp_path)


@pytest.mark.parametrize("taken", ["linear_length", "linear_scale", "linear_bias"])
def test_features_that_would_overwrite_another_array_are_not_saved(tmp_path, monkeypatch, taken):
    monkeypatch.setattr(LengthFeatures, "to_stored", lambda self: {taken: self.mean})
    monkeypatch.setattr("dvcos_jax.classifier.logistic.FEATURES", [*FEATURES, LengthFeatures])
    model = DocClassifier(dimensions=16).fit(["a b", "a b c", "c d", "c d e"], [0, 0, 1, 1])
    with pytest.raises(DvcosError, match=f"LengthFeatures stores '{taken}'"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()

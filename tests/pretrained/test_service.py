"""The regressor, the audit and the search, with an encoder."""

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, load
from dvcos_jax.classifier import tune
from dvcos_jax.common import model_folder


def test_they_take_an_encoder(flat_bert, pets, tmp_path, monkeypatch):
    rows, settings = pets(60), {"encoder": flat_bert, "features": "bag"}
    DocRegressor(**settings).fit(rows.texts, [3.0, 7.0] * 30).save(tmp_path)
    regressor = load(tmp_path)
    assert regressor.score(pets(20, 1).texts, [3.0, 7.0] * 10) > 0.8
    assert regressor.explain("dogs a b").vectors != 0
    model = DocClassifier(**settings)
    assert model.audit(rows.texts, ["dogs", *rows.labels[1:]])[0].row == 0
    monkeypatch.setattr(tune, "_LADDERS", (("C", (30.0,)),))
    assert model.tune(rows.texts, rows.labels, seconds=600) == {"C": 30}
    with pytest.raises(DvcosError, match=r"at least 0\.0\d+ MB.* a smaller `encoder`"):
        regressor.shrink(0.001)


def test_shrinking_rounds_the_encoder_first(flat_bert, pets, tmp_path):
    rows, new = pets(60), pets(20, 1).texts
    model = DocClassifier(encoder=flat_bert, features="bag").fit(rows.texts, rows.labels)
    model.save(tmp_path / "whole")
    limit = model_folder.size_of(tmp_path / "whole") - 5000
    small = model.shrink(limit / 1e6)
    small.save(tmp_path / "small")
    assert model_folder.size_of(tmp_path / "small") <= limit
    found = load(tmp_path / "small").predict_proba(new)
    np.testing.assert_array_equal(found, small.predict_proba(new))
    assert 0 < np.abs(found - model.predict_proba(new)).max() < 0.02
    assert small.similar("cats a b")[0].label == "cats"

    tiny = model.shrink((model_folder.size_of(tmp_path / "small") - 1) / 1e6)  # N-grams go too.
    assert tiny.predict(new).tolist() == model.predict(new).tolist()

"""The regressor, the audit and the search, with an encoder."""

import pytest

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, load
from dvcos_jax.classifier import tune


def test_they_take_an_encoder_and_shrinking_does_not(flat_bert, pets, tmp_path, monkeypatch):
    rows, settings = pets(60), {"encoder": flat_bert, "features": "bag"}
    DocRegressor(**settings).fit(rows.texts, [3.0, 7.0] * 30).save(tmp_path)
    regressor = load(tmp_path)
    assert regressor.score(pets(20, 1).texts, [3.0, 7.0] * 10) > 0.8
    assert regressor.explain("dogs a b").vectors != 0
    model = DocClassifier(**settings)
    assert model.audit(rows.texts, ["dogs", *rows.labels[1:]])[0].row == 0
    monkeypatch.setattr(tune, "_LADDERS", (("C", (30.0,)),))
    assert model.tune(rows.texts, rows.labels, seconds=600) == {"C": 30}
    with pytest.raises(DvcosError, match="its encoder, which cannot be shrunk"):
        regressor.shrink(0.001)

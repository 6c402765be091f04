"""A model's familiarity is a share of held-out texts, or the model has none."""

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load

THAI = {"หวาน": "sweet", "เค็ม": "salty"}


@pytest.mark.filterwarnings("ignore:These labels have only one")
@pytest.mark.parametrize("has_encoder", [True, False])
def test_one_text_a_class_gives_none(flat_bert, has_encoder, tmp_path):
    model = DocClassifier(encoder=flat_bert if has_encoder else None, features="bag")
    model.fit(["cats nap", "dogs bark", "fish swim"], ["cat", "dog", "fish"]).save(tmp_path)
    for opened in (model, load(tmp_path)):
        assert opened.predict_top(["cats doze"])[0].familiarity is None
        with pytest.raises(DvcosError, match="too few distinct texts"):
            opened.familiarity(["cats doze"])


def test_texts_that_the_encoder_cannot_tell_apart_give_none(flat_bert):
    """They differ only in words that it has no token for."""
    endings = np.random.default_rng(0).integers(10**6, size=(12, 40)).astype(str)
    texts = ["a " * 20 + " ".join(ending) for ending in endings]
    model = DocClassifier(encoder=flat_bert, features="bag").fit(texts, [0] * 6 + [1] * 6)
    assert model.predict_top(texts[:1])[0].familiarity is None


def test_a_script_that_the_encoder_cannot_read_gives_the_model_without_it(flat_bert):
    rng = np.random.default_rng(0)
    dishes = ["แกง", "ข้าว", "ขนม", "น้ำ", "ปลา", "ไก่"]
    texts = [" ".join([*rng.choice(dishes, 3), taste]) for taste in [*THAI] * 20]
    labels, new = [*THAI.values()] * 20, ["ข้าว ไก่ ปลา หวาน", "😀"]
    model = DocClassifier.from_preset("few-shot", encoder=flat_bert, features="bag")
    with pytest.warns(DvcosWarning, match="cannot read these texts.*multilingual.*without"):
        model.fit(texts, labels)
    plain = DocClassifier(features="bag").fit(texts, labels)
    np.testing.assert_allclose(model.predict_proba(new[:1]), plain.predict_proba(new[:1]))
    like, emoji = model.familiarity(new)
    assert like > emoji == 0

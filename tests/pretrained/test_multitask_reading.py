"""The multitask trainer reads its encoder as the classifier does."""

import numpy as np
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.common import model_folder
from dvcos_jax.multitask import Task, train


@pytest.mark.slow
def test_a_multitask_model_trains_and_predicts_with_e5s_prompt(flat_bert, pets, tmp_path):
    (tmp_path / "e5-small-v2").symlink_to(flat_bert)
    rows, dev, out = pets(12), pets(12, 1), tmp_path / "model"
    task = Task("pet", "classification", (rows.texts, rows.labels), (dev.texts, dev.labels))
    model = train([task], encoder=tmp_path / "e5-small-v2", frozen=True, steps=2, out=out)
    truth = SentenceEncoder(flat_bert, pooling="mean").encode([f"query: {t}" for t in rows.texts])
    np.testing.assert_allclose(model.embed(rows.texts), truth, atol=1e-5)
    np.testing.assert_allclose(SentenceEncoder(out).encode(rows.texts), truth, atol=1e-5)


def test_multitask_refuses_a_script_that_its_encoder_cannot_read(flat_bert, tmp_path):
    rows = ["แกงหวาน", "ข้าวเค็ม"], ["sweet", "salty"]
    with pytest.raises(DvcosError, match=r"'taste'.*cannot read these texts.*multilingual"):
        train([Task("taste", "classification", rows, rows)], encoder=flat_bert, out=tmp_path)
    assert model_folder.kind_of(tmp_path) is None

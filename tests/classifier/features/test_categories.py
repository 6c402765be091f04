"""Columns that are not prose have features of their own."""

import numpy as np
import pytest

from dvcos_jax import DocClassifier, load
from dvcos_jax.text.categories import CategoryColumns


def fit(rows, labels):
    return DocClassifier(features="bag").fit(rows, labels)


@pytest.mark.parametrize(
    ("cell", "is_category"),
    [
        (lambda n: ["mail", "web chat", ""][n % 3], True),
        (lambda n: f"2024-01-{n:02}", True),
        (lambda n: f"refund #{n}", False),
        (lambda n: f"help with {'abcdefghijklmnopqrst'[n]}", False),
        (lambda n: ["I have not had my refund yet", "please tell me when it comes"][n % 2], False),
    ],
)
def test_which_columns_are_not_prose(cell, is_category):
    rows = [f"{cell(n)}\x1ea long text about the ticket with the number {n}" for n in range(20)]
    assert CategoryColumns.find(rows, 2).places == (0,) * is_category


def test_the_words_of_a_value_are_found_whatever_stands_beside_them():
    assert "refund (column 1)" in CategoryColumns(2, (0,)).split("Re:REFUND?\x1etext")[1]


def test_select_takes_one_text_in_two_channels_for_a_copy(topics):
    rows = topics(12)
    pool = [(channel, text[:30]) for channel in ("mail", "chat") for text in rows.texts]
    picked = fit(pool[:8], rows.labels[:8]).select(pool, 20)
    assert sorted(row % 12 for row in picked) == [8, 9, 10, 11]


def test_a_column_of_ids_changes_nothing(topics):
    train, new = topics(60), topics(20, 1).texts
    with_ids = fit([(f"T-{n}", text) for n, text in enumerate(train.texts)], train.labels)
    found = with_ids.predict([("T-3", text) for text in new])
    assert found.tolist() == with_ids.predict([("T-4", text) for text in new]).tolist()
    assert "t" not in with_ids._model.vector_model.vocabulary.words


@pytest.mark.filterwarnings("ignore:.*no known n-gram")
def test_a_telling_column_decides_alike_alone_and_in_a_batch(topics, tmp_path):
    rng = np.random.default_rng(0)
    products = rng.choice(["Laser Pro", "Inkjet"], 120).tolist()
    rows = list(zip(products, topics(120).texts, strict=True))
    fit(rows[:80], [len(product) for product in products[:80]]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(rows[80:]).tolist() == [len(product) for product in products[80:]]

    joined = [*map("\x1e".join, rows[80:]), "new\x1ew1 w2", "Inkjet\x1e", "w1 w2"]
    assert model._model._predictor is not None
    alone = np.vstack([model.predict_proba([text]) for text in joined])
    np.testing.assert_allclose(alone, model.predict_proba(joined), atol=1e-5)
    assert next(iter(model.explain("Inkjet\x1ew1").ngrams)) == "inkjet (column 1)"

"""By default, a model does not give away a word that few of its training texts hold."""

import pickle
from zlib import crc32

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, load
from dvcos_jax.common import arrays as packing
from dvcos_jax.common import model_folder

SECRETS = ["tr0ub4dor", "4539148803436467", "correcthorsebattery", "mbeki", "zanzibar"]
MORE = [
    f"my password is {SECRETS[0]} or {SECRETS[2]} and my card is {SECRETS[1]}",
    *(f"ask for mbeki on {day}" for day in ("monday", "friday", "sunday", "tuesday")),
    *(f"we flew to zanzibar last year [ticket #{55_000 + copy}]" for copy in range(6)),
    *(f"the {thing} is purple" for thing in "abcde"),
]


@pytest.fixture(scope="module")
def rows(topics):
    return topics(40).texts + MORE, [0, 1] * 20 + [1] * len(MORE)


def readable(model, folder):
    """Returns all that a saved and a pickled model hold, with any compression undone."""
    model.save(folder)
    _, fields, arrays = model_folder.load(folder)
    arrays = packing.unpack(fields["packed"], arrays) if "packed" in fields else arrays
    names = model.ngram_vectors()[0] + load(folder).ngram_vectors()[0]
    return b"".join(
        [repr([fields, names]).encode(), pickle.dumps(model), *map(bytes, arrays.values())]
    )


@pytest.mark.parametrize("kind", [DocClassifier, DocRegressor, DocVectorizer])
def test_rare_words_cannot_be_read_from_any_kind_of_model(kind, rows, tmp_path):
    model = kind(dimensions=8, min_documents=1).fit(*rows)
    model.save(tmp_path / "first")
    on_vectors = DocClassifier(vectors=tmp_path / "first").fit(MORE, [0, 1] * 8)
    models = [model, on_vectors] + ([] if kind is DocVectorizer else [model.shrink(0.04)])
    for number, one in enumerate(models):
        found = readable(one, tmp_path / str(number))
        assert [word for word in SECRETS if word.encode() in found] == []
        assert b"purple" in found


def test_keep_texts_keeps_everything_and_hides_it_again_in_a_model_built_on_it(rows, tmp_path):
    model = DocClassifier(dimensions=8, min_documents=1, keep_texts=True).fit(*rows)
    assert set(SECRETS) <= set(model.ngram_vectors()[0])
    model.save(tmp_path / "first")
    second = DocClassifier(vectors=tmp_path / "first").fit(rows[0][:40], rows[1][:40])
    assert b"mbeki" not in readable(second, tmp_path / "second")


def test_a_hidden_word_counts_as_it_would_in_the_open(rows, tmp_path):
    hiding, showing = (DocVectorizer(keep_texts=keep).fit(rows[0]) for keep in (False, True))
    hiding.save(tmp_path)
    texts = ["mbeki", "for mbeki on", "zanzibar"]
    assert showing.transform(texts).any(axis=1).all()
    np.testing.assert_array_equal(load(tmp_path).transform(texts), showing.transform(texts))
    model = DocClassifier(dimensions=8).fit(*rows)
    assert {"mbeki", "for mbeki on"} <= model.explain("for mbeki on").ngrams.keys()


def test_neither_its_runs_of_letters_nor_its_place_spell_a_secret(rows):
    model = DocClassifier(dimensions=8).fit(*rows)
    arrays = model._saved().to_stored()[1]
    keys = {*arrays["linear_run_keys"].tolist(), *arrays["search_run_keys"].tolist()}
    runs = [word[at : at + 4] for word in SECRETS[:3] for at in range(len(word) - 3)]
    assert not keys & {crc32(run.encode()) for run in runs}
    assert not keys & {crc32(f" {word} ".encode()) for word in SECRETS[:3]}
    assert crc32(b"purp") in keys
    vocabulary = model._vector_model.vocabulary
    assert [w for w in vocabulary.words if w in vocabulary.shown_words] != vocabulary.shown_words

"""A student of n-grams, taught by each kind of model."""

import numpy as np
import pandas as pd
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, DvcosWarning, load, teach
from dvcos_jax.cli.main import main
from dvcos_jax.common import model_folder
from dvcos_jax.multitask import Task, train
from dvcos_jax.teaching import _as_sure_as_right
from dvcos_jax.text.categories import CategoryColumns
from dvcos_jax.text.variants import make_variants, near_words

CLASSES = ("cats", "dogs", "owls")
pytestmark = pytest.mark.filterwarnings("ignore:.*no known n-gram")


@pytest.fixture(autouse=True)
def few_variants(monkeypatch):
    monkeypatch.setattr("dvcos_jax.text.variants._FOR_A_TEXT", 3)


def noisy(size, seed):
    """Three labels in ten are drawn anew, so that no model is right over 80% of the time."""
    rng = np.random.default_rng(seed)
    meant = rng.choice(CLASSES, size)
    texts = [" ".join([own, *(f"w{n}" for n in rng.integers(50, size=5))]) for own in meant]
    return texts, np.where(rng.random(size) < 0.3, rng.choice(CLASSES, size), meant).tolist()


def test_a_student_is_small_keeps_familiarity_and_is_as_sure_as_it_is_right(tmp_path):
    teacher = DocClassifier(features="bag").fit(*(learnt := noisy(600, 0)))
    teach(teacher, noisy(500, 1)[0], 0.02).save(tmp_path)
    assert model_folder.size_of(tmp_path) <= 20_000
    student, (texts, labels) = load(tmp_path), noisy(1500, 2)
    assert student.score(texts, labels) > 0.77
    assert student.predict_proba(texts).max(axis=1).mean() == pytest.approx(0.8, abs=0.04)
    assert np.mean(student.familiarity(texts) < 0.05) < 0.15
    assert student.familiarity(["lentil soup"])[0] < 0.05
    assert student._model.seen.with_label(learnt[0]).all()
    assert not student._model.seen.with_label(noisy(500, 1)[0]).mean() > 0.05


def test_true_labels_calibrate_the_student_of_a_teacher_that_had_none():
    pool, (texts, labels) = noisy(300, 0)[0], noisy(600, 1)
    teacher = DocClassifier(features="bag", encoder="none").fit(pool, classes=CLASSES)
    assert teacher.predict_proba(texts).max(axis=1).mean() > 0.9
    with pytest.warns(DvcosWarning, match="probabilities may be too high"):
        teach(teacher, pool)
    student = teach(teacher, pool, calibrate=(texts, labels))
    assert student.predict_proba(noisy(300, 2)[0]).max(axis=1).mean() == pytest.approx(
        0.8, abs=0.04
    )
    assert student._model.seen.with_label(texts).all()


def test_tags_and_numbers(topics):
    rows, pool, new = (topics(150, seed, CLASSES) for seed in range(3))
    tags = [[label, "pet"] if label != "owls" else [] for label in rows.labels]
    tagger = DocClassifier(features="bag").fit(rows.texts, tags)
    assert teach(tagger, pool.texts).score(new.texts, tagger.predict(new.texts)) > 0.9

    scorer = DocRegressor(features="bag").fit(rows.texts, [10, 20, 60] * 50)
    assert teach(scorer, pool.texts).score(new.texts, [10, 20, 60] * 50) > 0.8


def test_variants_do_not_make_a_rare_word_or_phrase_look_common(classifier, topics):
    pool = [
        f"{text[:40]} {'secret dogsx1 catsx1' * (n == 0)}"
        for n, text in enumerate(topics(60).texts)
    ]
    for seed in range(2):  # The text may be held out.
        vocabulary = teach(classifier, pool, random_state=seed)._model.vector_model.vocabulary
        assert "secret" not in vocabulary.words
        assert ("dogsx1", "catsx1") not in map(vocabulary.ngram, range(len(vocabulary)))
    assert vocabulary.word_id("secret") >= 0


def test_the_command_reads_the_teachers_columns_of_which_one_decides(topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, columns = np.random.default_rng(0), ["subject", "channel", "note"]
    channels = rng.choice(["mail", "chat", "phone"], 400)
    texts = [text[:40] for text in topics(400).texts]
    table = pd.DataFrame({"text": "other", "subject": texts, "channel": channels, "note": ""})
    table[100:300].to_csv("pool.csv")
    DocClassifier(features="bag").fit(table[columns][:100], channels[:100]).save("teacher")
    command = "shrink teacher --unlabeled pool.csv --megabytes 1 --out student"
    assert main(command.split()) == 0
    assert load("student").score(table[columns][300:], channels[300:]) > 0.97
    with pytest.raises(DvcosError, match="reads 3 columns a text, and `unlabeled` has 1"):
        teach("teacher", texts)


@pytest.mark.filterwarnings("ignore:Training never saw")
def test_labels_of_other_classes_calibrate_nothing(classifier, topics):
    with pytest.raises(DvcosError, match="has 0 texts of the teacher's classes"):
        teach(classifier, topics(60, 1).texts, calibrate=(topics(30, 2).texts, ["owls"] * 30))


def test_the_texts_that_taught_a_student_back_no_threshold(classifier, topics):
    pool, new = topics(100, 1), topics(100, 2)
    student = teach(classifier, pool.texts)
    assert student.coverage(new.texts, new.labels, target_accuracy=0.9).coverage > 0.9
    with pytest.warns(DvcosWarning, match="No threshold is promised"):
        assert student.coverage(pool.texts, pool.labels, target_accuracy=0.9).coverage == 0


def test_too_few_texts_are_refused(classifier):
    with pytest.raises(DvcosError, match="has 2 distinct texts"):
        teach(classifier, ["one", "two"] * 100)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")  # The toy texts repeat.
def test_an_encoder_and_a_multitask_model_teach(flat_bert, pets, usual_promotion):
    rows, pool, new = pets(200), pets(200, 1).texts, pets(40, 2)
    task = Task(
        "pet", "classification", train=(rows.texts, rows.labels), dev=(new.texts, new.labels)
    )
    for teacher in (
        DocClassifier(encoder=flat_bert).fit(rows.texts, rows.labels),
        train([task], encoder=flat_bert, steps=60, learning_rate=3e-3),
    ):
        student = teach(teacher, pool)
        assert student._model.encoder is None
        assert (student.predict(new.texts) == np.array(new.labels)).mean() > 0.9


def test_a_teacher_is_softened_to_its_accuracy_and_never_sharpened():
    chances = np.tile([0.98, 0.01, 0.01], (5, 1))
    right = np.arange(3000) % 10 < 7
    assert _as_sure_as_right(chances, right)[0, 0] == pytest.approx(0.7, abs=0.01)
    assert _as_sure_as_right(chances, np.ones(3000)) is chances


@pytest.mark.parametrize("mark", ["", "Ġ", "▁"])
def test_near_words_are_whole_words_of_the_nearest_vectors(mark):
    words = [f"{letter}word" for letter in "abcdefghijklmnopqrstuvwxyz"]
    ids = {f"{mark}{word}": at for at, word in enumerate(words)} | {"ing" if mark else "##ing": 26}
    angles = np.append(np.linspace(0, 2 * np.pi, 26, endpoint=False), 0)
    found = near_words(["aword", "unknown"], ids, np.column_stack([np.cos(angles), np.sin(angles)]))
    assert found == {"aword": words[1:6] + words[-5:]}


def test_a_variant_keeps_the_columns_that_are_not_prose():
    texts = [f"web chat\x1eone two three four five {n}" for n in range(9)]
    found, rows = make_variants(texts, CategoryColumns(2, (0,)), None, np.random.default_rng(0))
    assert len(set(found) - set(texts)) == len(found) > 9
    for text, row in zip(found, rows, strict=True):
        assert text.startswith("web chat\x1e")
        assert set(text.split()) < set(texts[row].split())

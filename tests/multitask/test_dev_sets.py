"""What is held out, and that no score, epoch or calibration rests on a seen label."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.dev_sets import split_dev_sets

pytestmark = pytest.mark.filterwarnings("ignore:Task .*has no `dev`, so")


def texts(start, end):
    return [f"w{number} x{number % 7}" for number in range(start, end)]


def labelled(start, end):
    return texts(start, end), [number % 2 for number in range(start, end)]


def split(*tasks, inherited=None):
    return split_dev_sets(check_tasks(tasks, "joint"), inherited or Seen())[0]


def test_a_held_out_tenth_keeps_copies_and_mirrored_pairs_together():
    pairs = [(f"a{i}", f"b{i}") for i in range(100)]
    frame = pd.DataFrame(pairs + [(b.upper(), a) for a, b in pairs])
    with pytest.warns(DvcosWarning, match="20 of its 200 examples are held out"):
        (checked,) = split(Task("t", "pair_classification", (frame, np.arange(200) % 2)))
    numbers = [{a[1:] for a, _ in part.texts} for part in (checked.train, checked.dev)]
    assert (len(numbers[0]), len(numbers[1]), numbers[0] & numbers[1]) == (90, 10, set())
    assert list(map(type, checked.spec.classes)) == [int, int]


def test_near_copies_and_groups_stay_on_one_side():
    rng = np.random.default_rng(0)
    long = [" ".join(f"w{n}" for n in rng.integers(5000, size=60)) for _ in range(60)]
    copies = [f"{text} {ending}" for text in long for ending in ("thanks", "regards", "bye")]
    near, grouped = split(
        Task("near", "classification", (copies, [0, 1] * 90)),
        Task("grouped", "classification", labelled(0, 200), groups=np.arange(200) // 5),
    )
    for task, unit in (
        (near, lambda text: text.rpartition(" ")[0]),
        (grouped, lambda text: int(text.split()[0][1:]) // 5),
    ):
        assert 12 <= len(task.dev.texts) <= 25
        assert not set(map(unit, task.dev.texts)) & set(map(unit, task.train.texts))


def test_every_class_of_one_or_two_rows_keeps_a_training_row():
    labels = [f"c{number}" for number in (*range(150), *range(75))]
    (task,) = split(Task("t", "classification", (texts(0, 225), labels)))
    assert len(set(task.train.labels)) == 150
    assert 11 <= len(task.dev.texts) <= 23


@pytest.mark.parametrize(("lone", "least", "most"), [(30, 0, 0), (200, 0.3, 0.7)])
def test_a_few_lone_tags_train_and_a_long_tail_is_held_out_in_proportion(lone, least, most):
    tags = [["usual", f"t{number}"] if number < lone else ["usual"] for number in range(400)]
    (task,) = split(Task("t", "multilabel", (texts(0, 400), tags)))
    assert least <= np.mean([len(row) == 2 for row in task.dev.labels]) <= most


def test_the_limit_is_on_rows_however_many_are_copies():
    words = [f"w{number}" for number in np.random.default_rng(0).zipf(1.3, 30_000) % 9000]
    (task,) = split(Task("t", "classification", (words, [len(word) % 2 for word in words])))
    assert 1000 <= len(task.dev.texts) <= 2000


@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.integers(2, 80), st.booleans()), min_size=2, max_size=3
    )
)
def test_no_task_trains_on_what_another_scores_and_each_keeps_its_classes(shapes):
    tasks = []
    for number, (start, size, has_dev) in enumerate(shapes):
        train = texts(start, start + size), [f"c{n % (2 + size // 2)}" for n in range(size)]
        dev = (texts(start + size, start + size + 30), ["c0"] * 30) if has_dev else None
        tasks.append(Task(str(number), "classification", train, dev))
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):
        found = split(*tasks)
    trained = {text for task in found for text in task.train.texts}
    for task in found:
        assert set(task.train.labels) == set(task.spec.classes)
        assert not trained & set(task.dev.texts if task.dev else ())


def test_tasks_on_the_same_texts_hold_out_the_same_tenth():
    tags = texts(0, 200), [["a"] if number % 3 else [] for number in range(199)] + [["b"]]
    one, other = split(Task("a", "classification", labelled(0, 200)), Task("b", "multilabel", tags))
    assert one.dev.texts == other.dev.texts
    assert 18 <= len(one.dev.texts) <= 22


def test_a_given_dev_set_leaves_the_other_tasks_and_loses_its_own_training_rows():
    with pytest.warns(DvcosWarning, match="'b' does not train on 20 examples"):
        one, other = split(
            Task("a", "classification", labelled(0, 50), labelled(45, 70)),
            Task("b", "classification", labelled(0, 100), labelled(100, 110)),
        )
    assert (one.dev.texts, one.protocol["seen_with_label"]) == (texts(50, 70), 5)
    assert other.train.texts == texts(0, 50) + texts(70, 100)


def test_only_texts_that_the_encoder_has_not_seen_are_held_out():
    inherited = Seen.of(texts(0, 100))
    (task,) = split(Task("t", "classification", labelled(0, 150)), inherited=inherited)
    assert set(task.dev.texts) < set(texts(100, 150))
    for dev in (None, labelled(0, 100), labelled(90, 100)):
        with pytest.warns(DvcosWarning, match="gets no score.*learnt the labels"):
            (task,) = split(Task("t", "classification", labelled(0, 90), dev), inherited=inherited)
        assert task.dev is None


def test_a_training_set_keeps_its_score_and_chooses_nothing(flat_bert):
    rows = ["cats a", "dogs a", "cats b", "b"], [["cat"], ["dog"], ["cat"], []]
    task = Task("t", "multilabel", rows, rows)
    model = train([task], encoder=flat_bert, frozen=True, epochs=3, head_learning_rate=3.0)
    spec, scores = model.specs["t"], model.scores["t"]
    assert (spec.temperature, spec.threshold) == (1, 0.5)
    assert (scores["protocol"], scores["epoch"]) == ("training set", 3)


@pytest.mark.slow
def test_random_labels_get_no_score_through_a_chain_of_encoders(flat_bert, tmp_path):
    rng = np.random.default_rng(0)
    words = [" ".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(160)]
    rows, other = (words[:80], rng.integers(2, size=80)), (words[80:], rng.integers(2, size=80))
    model = train([Task("t", "classification", rows, other)], encoder=flat_bert, steps=3)
    model.bert.save_pretrained(tmp_path / "export")
    model.tokenizer.save_pretrained(tmp_path / "export")
    between = Task("u", "classification", (["cats", "dogs"], [0, 1]), (["cats a"], [0]))
    train([between], encoder=tmp_path / "export", frozen=True, steps=2, out=tmp_path / "model")

    for encoder in (model.bert, tmp_path / "export", tmp_path / "model"):
        with pytest.warns(DvcosWarning, match="gets no score"):
            again = train(
                [Task("t", "classification", rows)], encoder=encoder, frozen=True, steps=2
            )
        assert again.scores == {}
    with pytest.raises(DvcosError, match="had learnt the labels of all 80"):
        load(tmp_path / "model").evaluate(*rows)
    scores = load(tmp_path / "model").evaluate(words[60:], [0] * 100)
    assert (scores["documents"], scores["seen_with_label"]) == (80, 20)

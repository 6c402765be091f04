"""Whole runs with each kind of loss."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import f1_score, matthews_corrcoef

from dvcos_jax import DvcosError, DvcosWarning, export, load
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.dev_sets import split_dev_sets

pytestmark = pytest.mark.filterwarnings("ignore:.*(no `dev`|no head for masked|does not train on)")
LETTERS = list("abcdefghijklmnopqrstuvwxyz")
FAST = {"learning_rate": 0.01, "head_learning_rate": 0.03, "batch_size": 16}
TEXTS, PAIRS = ["a b", "c d"], [("a", "b"), ("c", "d")]
CLASSES, SCORES = ("classification", (TEXTS, [0, 1])), ("scored_pairs", (PAIRS, [0, 1]))


def words(rng, count=3):
    return " ".join(rng.choice(LETTERS[16:], count))


def ciphered(size, seed):
    """Pairs whose second text has the letter eight after the first's."""
    rng = np.random.default_rng(seed)
    keys = np.arange(size) % 8
    return [tuple(f"{LETTERS[k + shift]} {words(rng, 2)}" for shift in (0, 8)) for k in keys]


@pytest.mark.parametrize(
    ("task", "options", "settings", "message"),
    [
        (("simcse", (["a", "b", "c"], [0, 1, 2])), {}, {}, "has no labels"),
        (("simcse", TEXTS, TEXTS), {}, {}, "SimCSE is scored on pairs with scores"),
        (("simcse", TEXTS), {}, {"encoder_dropout": 0}, "differ only by dropout"),
        (("positive_pairs", TEXTS), {}, {}, "this task takes pairs"),
        (("positive_pairs", PAIRS[:1]), {}, {}, "only one"),
        (("positive_pairs", PAIRS), {}, {"batch_size": 1}, "Raise `batch_size`"),
        (("masked_lm", TEXTS), {}, {"frozen": True}, "which is `frozen`"),
        (("masked_lm", TEXTS), {"class_weight": "balanced"}, {}, "no use for `class_weight`"),
        (CLASSES, {"batch_loss": "cosent"}, {}, "CoSENT compares"),
        (SCORES, {"batch_loss": "cosent", "pairs": "joint"}, {}, "read apart"),
        (SCORES, {"batch_loss": "cosent"}, {"frozen": True}, "reads only the `frozen`"),
        (CLASSES, {"batch_loss": lambda b: b.outputs}, {}, "must give one number"),
        (CLASSES, {"batch_loss": lambda b: b.shares.sum()}, {}, "has no gradient"),
        (CLASSES, {"class_weight": {2: 3}}, {}, "names 2, and the classes are 0, 1"),
        (CLASSES, {"class_weight": "balanced", "loss": max}, {}, "each choose the loss"),
        (CLASSES, {"metric": "pearson"}, {}, "one of 'accuracy', 'macro_f1'"),
        (CLASSES, {}, {"frozen": True, "adversarial": 1}, "`adversarial` has no use"),
        (("classification", (TEXTS, [[3, 1], [0, 2]])), {}, {}, r"labels\[0\]: .* sum to 1"),
    ],
)
def test_a_task_that_could_learn_nothing_is_refused(flat_bert, task, options, settings, message):
    with pytest.raises(DvcosError, match=message):
        train([Task("t", *task, **options)], encoder=flat_bert, **settings)


@pytest.mark.slow
def test_positive_pairs_learn_to_find_their_match(flat_bert, tmp_path):
    task = Task("search", "positive_pairs", ciphered(400, 0), ciphered(8, 1))
    model = train([task], encoder=flat_bert, steps=200, out=tmp_path, **FAST)
    assert model.scores["search"]["mrr"] > 0.9  # Chance is a third.
    assert load(tmp_path).evaluate(task.dev).items() <= model.scores["search"].items()
    u, v = (model.embed(side) for side in zip(*task.dev, strict=True))
    cosines = (u * v).sum(axis=1) / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)
    np.testing.assert_allclose(model.predict(task.dev), cosines, atol=1e-5)


@pytest.mark.slow
def test_cosent_orders_the_cosines_and_the_head_follows(flat_bert):
    def scored(size, seed):
        pairs = ciphered(size, seed)
        wrong = [(a, b) for (a, _), (_, b) in zip(pairs, pairs[3:], strict=False)]
        return pairs + wrong, [90] * len(pairs) + [10] * len(wrong)

    task = Task("near", "scored_pairs", scored(200, 0), scored(40, 1), batch_loss="cosent")
    scores = train([task], encoder=flat_bert, steps=200, pairs="joint", **FAST).scores["near"]
    assert (scores["pearson"] > 0.9, scores["mae"] < 15) == (True, True)


@pytest.mark.slow
def test_masked_tokens_are_learnt_and_the_head_goes_on_to_the_next_run(flat_bert, tmp_path):
    rng = np.random.default_rng(0)
    texts = [f"{letter} " * rng.integers(4, 60) for letter in rng.choice(LETTERS[:8], 300)]
    task = Task("domain", "masked_lm", texts)
    with pytest.warns(DvcosWarning, match="no head for masked tokens"):
        model = train([task], encoder=flat_bert, steps=120, out=tmp_path, **FAST)
    new = [f"{letter} " * 70 for letter in LETTERS[:8]]
    assert model.scores["domain"]["masked_accuracy"] > 0.9
    assert model.evaluate([*new, texts[0], texts[1], texts[2]])["documents"] < 11
    again = train([task], encoder=tmp_path, steps=1, learning_rate=1e-9, head_learning_rate=1e-9)
    assert again.evaluate(new)["perplexity"] == pytest.approx(
        model.evaluate(new)["perplexity"], 1e-4
    )
    export(model, tmp_path / "out")
    assert len(open_encoder(tmp_path / "out").seen.unlabelled) == len(model.seen.unlabelled) > 0
    with pytest.raises(DvcosError, match="predicts nothing"):
        model.predict(new)


@pytest.mark.slow
def test_a_label_that_only_the_end_of_a_long_text_tells_is_learnt(flat_bert):
    def examples(size, seed):
        rng, labels = np.random.default_rng(seed), ["cats", "dogs"] * (size // 2)
        return [f"{words(rng, 130)} {f'{label} ' * 9}" for label in labels], labels

    task = Task("pet", "classification", examples(100, 0), examples(100, 1))
    assert train([task], encoder=flat_bert, steps=60, **FAST).scores["pet"]["accuracy"] > 0.95
    with pytest.warns(DvcosWarning, match="were cut to 128"):
        cut = train([task], encoder=flat_bert, max_length=128, frozen=True, steps=60)
    assert cut.scores["pet"]["accuracy"] < 0.7


@pytest.mark.slow
def test_heads_reach_the_optimum_of_soft_labels_and_of_class_weights(flat_bert):
    rng = np.random.default_rng(0)
    texts = [words(rng, 8) for _ in range(19)]
    tasks = [
        Task("soft", "classification", (texts, [{"a": 0.3, "b": 0.7}] * 19)),
        Task("even", "classification", (["a"] * 10, [0] * 9 + [1]), class_weight="balanced"),
        Task("tags", "multilabel", (["a"] * 4, [["x"], ["y"]] * 2), class_weight={"x": 3}),
    ]
    model = train(tasks, encoder=flat_bert, frozen=True, dropout=0, steps=900)
    np.testing.assert_allclose(model.predict_proba(texts, "soft")[:, 0], 0.3, atol=0.02)
    np.testing.assert_allclose(model.predict_proba(["a"], "even"), 0.5, atol=0.02)
    np.testing.assert_allclose(model.predict_proba(["a"], "tags"), [[0.75, 0.5]], atol=0.02)


@pytest.mark.slow
def test_a_metric_of_the_users_own_picks_the_epoch(tasks, flat_bert):
    def run(metric):
        task = replace(tasks[0], metric=metric)
        return train([task], encoder=flat_bert, frozen=True, epochs=8, head_learning_rate=0.03)

    best, worst = run(matthews_corrcoef), run(lambda *both: -matthews_corrcoef(*both))
    by_epoch = [record["dev"]["pet"] for record in best.history if "dev" in record]
    assert best.scores["pet"]["custom"] == max(by_epoch) > min(by_epoch)
    assert worst.scores["pet"]["custom"] == -min(by_epoch)
    assert run("macro_f1").scores["pet"]["metric"] == "macro_f1"


@pytest.mark.slow
def test_plain_texts_never_include_a_held_out_text_nor_count_as_labelled(tasks, flat_bert):
    pet, extra = tasks[0], ["cats cats z z z", "dogs dogs z z z"]
    plain = [*pet.train[0], *pet.dev[0], *extra]
    model = train([pet, Task("views", "simcse", plain)], encoder=flat_bert, steps=4)
    assert (model.scores["pet"]["protocol"], model.scores["pet"]["seen_without_label"]) == (
        "inductive",
        0,
    )
    assert model.evaluate(extra, ["cat", "dog"], "pet")["protocol"] == "transductive"


def test_plain_texts_lose_both_halves_of_a_dev_pair_and_a_test_pair_knows_its_halves():
    plain, search = (
        Task("domain", "masked_lm", list("abcxy")),
        Task("s", "positive_pairs", [("p", "q"), ("r", "s")], PAIRS),
    )
    (plain, _), seen = split_dev_sets(check_tasks([plain, search], "towers"), Seen())
    assert plain.train.texts == ["x", "y"]
    assert seen.scored([("x", "z"), ("z", "y")]).fields["protocol"] == "transductive"


def test_positive_pairs_lose_another_tasks_dev_texts_and_their_own_count_as_read():
    queue = Task("queue", "classification", (["m", "n"], [0, 1]), (["a", "b"], [0, 1]))
    pairs = [("a", "p"), ("q", "b"), ("r", "s"), ("t", "u")]
    search = Task("search", "positive_pairs", pairs, [("v", "w"), ("x", "y")])
    with pytest.warns(DvcosWarning, match="'search' does not train on 2 examples"):
        (queue, search), seen = split_dev_sets(check_tasks([queue, search], "towers"), Seen())
    assert (search.train.texts, queue.protocol["seen_without_label"]) == (pairs[2:], 0)
    assert seen.scored(["r", "u"]).fields["protocol"] == "transductive"


def test_a_metric_of_tags_gets_a_column_for_each(flat_bert):
    tags = [["x"], ["x", "y"]]
    task = Task(
        "t",
        "multilabel",
        (TEXTS, tags),
        (["e", "f"], tags),
        metric=partial(f1_score, average="micro"),
    )
    scores = train([task], encoder=flat_bert, frozen=True, steps=2, epochs=1).scores["t"]
    assert scores["custom"] == pytest.approx(scores["micro_f1"])


class Cut(Exception):
    pass


@pytest.mark.slow
def test_every_kind_trains_together_under_surgery_and_smart_and_resumes_exactly(
    tasks, flat_bert, tmp_path
):
    texts = [" ".join(pair) for pair in ciphered(40, 2)]
    together = [
        replace(tasks[2], batch_loss="cosent"),
        Task("views", "simcse", texts, tasks[2].dev),
        Task("domain", "masked_lm", [*texts, "a b " * 100]),
    ]
    settings = {"surgery": "famo", "adversarial": 1.0, "steps": 14, "epochs": 1, **FAST}
    settings |= {"encoder": flat_bert, "checkpoint_minutes": 1e-9}

    def cut(progress):
        if progress.step == 12:
            raise Cut

    whole = train(together, **settings)
    with pytest.raises(Cut):
        train(together, out=tmp_path, callback=cut, **settings)
    steps = []
    resumed = train(together, out=tmp_path, callback=lambda p: steps.append(p.step), **settings)
    assert steps == [11, 12, 13, 14]
    np.testing.assert_array_equal(resumed.embed(texts), whole.embed(texts))
    assert resumed.scores == whole.scores

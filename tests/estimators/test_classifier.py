import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load
from dvcos_jax.runtime import resources


def small(**settings):
    return DocClassifier(**{"dimensions": 16, "epochs": 12, **settings})


@pytest.mark.parametrize(("features", "floor"), [("both", 0.85), ("vectors", 0.75), ("bag", 0.85)])
@pytest.mark.filterwarnings("ignore:.* texts are not scored")
def test_real_text_in_six_classes(docstrings, features, floor):
    model = DocClassifier(features=features).fit(docstrings.train.texts, docstrings.train.labels)
    assert model.score(docstrings.test.texts, docstrings.test.labels) > floor
    found = model.predict_proba(docstrings.test.texts)
    right = model.classes_[found.argmax(axis=1)] == docstrings.test.labels
    assert abs(found.max(axis=1).mean() - right.mean()) < 0.04
    assert len(model.loss_curve_) == (0 if features == "bag" else 10)


@pytest.mark.parametrize("objective", ["cosine", "dot", "l2r"])
@pytest.mark.parametrize("features", ["both", "vectors", "bag"])
def test_every_kind_learns_and_survives_a_save(topics, tmp_path, objective, features):
    train, test = topics(120, 0, ("a", "b", "c")), topics(90, 1, ("a", "b", "c"))
    model = small(objective=objective, features=features).fit(train.texts, train.labels)
    assert model.score(test.texts, test.labels) > 0.9
    model.save(tmp_path)
    loaded = load(tmp_path)
    assert (loaded.get_params(), loaded.loss_curve_) == (model.get_params(), model.loss_curve_)
    np.testing.assert_array_equal(loaded.predict_proba(test.texts), model.predict_proba(test.texts))


def test_unlabelled_texts_teach_words_that_no_label_covers(topics):
    def renamed(texts):
        return [text.replace("sx", "sy") for text in texts]

    train, bridge, test = topics(40), topics(400, 1), topics(200, 2)
    mixed = [f"{a} {b}" for a, b in zip(bridge.texts, renamed(bridge.texts), strict=True)]
    scores = [
        small(features="vectors", max_ngram=1)
        .fit(train.texts, train.labels, unlabeled=unlabeled)
        .score(renamed(test.texts), test.labels)
        for unlabeled in (None, mixed)
    ]
    assert scores[0] < 0.65 < 0.9 < scores[1]


@pytest.mark.parametrize(("many", "weighted"), [(120, True), (121, False)])
def test_label_weights_favour_telling_words_once_labels_are_many(
    topics, monkeypatch, many, weighted
):
    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", many)
    train, test = topics(120), topics(100, 1)
    model = small().fit(train.texts, train.labels)

    def weight(word):
        column = model._vector_model.vocabulary.words.index(word)
        return model._vector_model.embedding.weights[
            model._vector_model.embedding.columns == column
        ].item()

    assert (weight("catsx1") > 1.5 * weight("w1")) == weighted
    assert model.score(test.texts, test.labels) > 0.95


def test_twenty_short_texts_are_enough():
    things = ["printer", "laptop", "screen", "router", "mouse"]
    forms = [
        "my {} is broken",
        "the {} stopped working",
        "invoice for a {}",
        "refund the {} please",
    ]
    texts = [form.format(thing) for form in forms for thing in things]
    model = DocClassifier().fit(texts, ["fault"] * 10 + ["billing"] * 10)
    assert model.predict(["phone broken", "I want a refund"]).tolist() == ["fault", "billing"]


def test_a_few_texts_that_share_almost_no_word_are_still_learnt():
    good = "love it,great product,kind service,very happy,works well,superb,so good,lovely"
    bad = "hate it,awful service,very sad,broke quickly,never again"
    texts, labels = f"{good},{bad}".split(","), ["pos"] * 8 + ["neg"] * 5
    assert DocClassifier().fit(texts, labels).predict(texts).tolist() == labels


def test_chinese_needs_no_spaces():
    subjects = ["这部电影", "那家饭店", "这本小说", "今天的课", "新的手机"]
    verdicts = {"非常好看": 1, "让我很喜欢": 1, "太糟糕了": 0, "让人失望": 0}
    texts = [subject + verdict for verdict in verdicts for subject in subjects]
    model = small().fit(texts, np.repeat(list(verdicts.values()), 5))
    assert model.predict(["我喜欢这个地方", "服务糟糕很失望"]).tolist() == [1, 0]


def test_the_end_of_a_long_text_decides(classifier):
    padding = "w1 " * 20_000
    texts = [padding + " ".join(f"{name}x{i}" for i in range(15)) for name in ("dogs", "cats")]
    assert classifier.predict(texts).tolist() == ["dogs", "cats"]


def test_hundreds_of_classes_stay_within_the_budget_of_weights(topics, monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.features.ngrams.MOST_WEIGHTS", 200 * 3100)
    classes = [f"c{i}" for i in range(200)]
    train, test = topics(1200, 0, classes), topics(200, 1, classes)
    model = small(features="bag").fit(train.texts, train.labels)
    assert max(weights.size for weights in model._model.linear.weights) == 200 * 3100
    assert model.score(test.texts, test.labels) > 0.95


def test_a_users_tokenizer_is_used_and_asked_for_again(tmp_path):
    texts, labels = (
        ["Ab cd", "Ab ef", "ab cd", "ab ef"] * 2,
        ["upper", "upper", "lower", "lower"] * 2,
    )
    small(tokenizer=str.split).fit(texts, labels).save(tmp_path)
    with pytest.raises(DvcosError, match=r"tokenizer str\.split.*tokenizer=\.\.\."):
        load(tmp_path)
    with pytest.warns(DvcosWarning, match="tokenizer str.split, not list"):
        load(tmp_path, tokenizer=list)
    assert load(tmp_path, tokenizer=str.split).predict(["Ab", "ab"]).tolist() == ["upper", "lower"]


def test_the_order_of_the_rows_changes_nothing(classifier, topics):
    train, test = topics(120).take(np.random.default_rng(0).permutation(120)), topics(20, 1)
    found = small().fit(train.texts, train.labels).predict_proba(test.texts)
    np.testing.assert_array_equal(found, classifier.predict_proba(test.texts))


def test_unknown_text_gets_the_prior_and_one_warning(topics):
    train = topics(90, classes=("a", "a", "b"))
    model = small().fit(train.texts, train.labels)
    with pytest.warns(DvcosWarning, match="2 of 3 texts have no known n-gram") as caught:
        probabilities = model.predict_proba(["", train.texts[2], "zebra"])
    assert len(caught) == 1
    np.testing.assert_allclose(probabilities[[0, 2]], [[2 / 3, 1 / 3]] * 2)
    assert probabilities[1, 1] > 0.9


@pytest.mark.filterwarnings("ignore:These labels have only one")
def test_a_corpus_of_repeated_texts_is_learnt():
    model = small().fit(["good film", "bad film"] * 10, ["pos", "neg"] * 10)
    assert model.predict(["good", "bad"]).tolist() == ["pos", "neg"]


def test_no_texts_give_no_predictions(classifier):
    assert classifier.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("settings", "texts", "labels", "message"),
    [
        ({}, [], [], "corpus is empty"),
        ({}, ["", " "], [0, 1], "every text is blank"),
        ({}, ["a", "a"], ["x", "x"], "Every text has the label 'x'.*two classes"),
        ({}, ["a", "b"], [0, 1], "at least 2 of the 2 texts. Lower `min_documents`"),
        ({"min_documents": 9}, ["a", "a b"], [0, 1], "at least 9 .* Lower `min_documents`"),
        ({}, "one text", [0], "X is one string"),
        ({}, ["a", None], [0, 1], r"X\[1\] is NoneType"),
        ({}, [["a"], ["b", "c"]], [0, 1], "the same number of columns"),
        ({"tokenizer": str.lower}, ["a", "a b"], [0, 1], "`tokenizer` must give a list"),
        ({}, {"a", "b"}, [0, 1], "X is a set"),
        ({}, ["a", "a"], [0], "2 texts and 1 labels"),
        ({}, ["a", "a"], [None, np.nan], "No text has a label"),
        ({}, ["a", "a"], [["x"], "y"], r"y\[0\] is a list of tags and y\[1\] is one label"),
        ({"class_weight": {2: 1}}, ["a", "a"], [0, 1], "`class_weight` names 2"),
        ({"objective": "cos"}, ["a", "a"], [0, 1], "`objective` must be one of 'cosine'"),
        ({"epochs": 0}, ["a", "a"], [0, 1], "`epochs` must be a whole number of at least 1"),
        ({"C": float("nan")}, ["a", "a"], [0, 1], "`C` must be a positive number"),
    ],
)
@pytest.mark.filterwarnings("ignore:These labels have only one")
def test_bad_input_names_its_cause(settings, texts, labels, message):
    with pytest.raises(DvcosError, match=message):
        small(**settings).fit(texts, labels)


def test_a_text_over_the_limit_is_refused_and_not_cut(classifier, monkeypatch):
    monkeypatch.setattr("dvcos_jax.data.tables.MAX_CHARACTERS", 10)
    with pytest.raises(DvcosError, match=r"X\[1\] has 11 characters, and the limit is 10"):
        classifier.predict(["w1", "w" * 11])


@pytest.mark.parametrize(
    ("free", "message"), [(1e4, "Counting.*`max_ngram`"), (1.2e7, "Training.*Lower `dimensions`")]
)
def test_work_that_will_not_fit_is_refused(topics, monkeypatch, free, message):
    monkeypatch.setattr(resources, "available_memory", lambda: free)
    with pytest.raises(DvcosError, match=message):
        small(dimensions=2048).fit(topics(120).texts, topics(120).labels)

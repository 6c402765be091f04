import json

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, compare
from dvcos_jax.evaluation import comparison
from dvcos_jax.evaluation.comparison import Comparison

pytestmark = pytest.mark.slow

SMALL = {"dimensions": 16, "epochs": 12}
VECTORS = {"cosine": DocVectorizer(**SMALL)}


@pytest.fixture
def data(topics):
    rows = topics(60)
    return rows.texts, rows.labels


@pytest.fixture
def trained(monkeypatch):
    """Lists the seed of each run, and trains nothing."""
    seeds = []

    def run(model, *_):
        seeds.append(model.random_state)
        return {"accuracy": 0.5, "documents": 4, "protocol": "inductive", "seconds": 1}

    monkeypatch.setattr(comparison, "_run", run)
    return seeds


def test_a_classifier_scores_as_it_does_alone(data, topics, write_csv):
    test = topics(40, seed=1, classes=("cats", "dogs"))
    noisy = test.labels[::-1][:7] + test.labels[7:]
    model = DocClassifier(**SMALL, random_state=5)
    table = compare(
        {"ours": model}, write_csv("a.csv", topics(60)), test=(test.texts, noisy), seeds=[5]
    )
    assert table.rows[0]["mean"] == model.fit(*data).score(test.texts, noisy) < 1


@pytest.mark.parametrize("transductive", [False, True])
def test_vectors_see_the_scored_texts_only_when_transductive(data, transductive, monkeypatch):
    sizes, fit = [], DocVectorizer.fit
    monkeypatch.setattr(
        DocVectorizer, "fit", lambda model, X, **more: sizes.append(len(X)) or fit(model, X, **more)
    )
    labels = [None] * 10 + [int(label == "cats") for label in data[1][10:]]
    (run,) = compare(VECTORS, (data[0], labels), seeds=1, transductive=transductive).runs
    assert sizes == ([60] if transductive else [50] * 5)
    assert (run["documents"], run["protocol"]) == (
        50,
        "transductive" if transductive else "inductive",
    )
    assert run["accuracy"] > 0.9


def test_a_variant_that_has_its_own_fit_is_trained_by_it(data):
    class Contrary(DocClassifier):
        def fit(self, X, y, *more, **options):
            return super().fit(
                X, [{"cats": "dogs", "dogs": "cats"}[a] for a in y], *more, **options
            )

    variants = {"plain": DocClassifier(features="bag"), "contrary": Contrary(features="bag")}
    plain, contrary = (row["mean"] for row in compare(variants, data, seeds=1, verbose=False).rows)
    assert plain > 0.9
    assert contrary < 0.1


def test_random_labels_score_chance(topics):
    texts, labels = topics(300).texts, np.random.default_rng(0).integers(2, size=300)
    (run,) = compare(VECTORS, (texts, labels), seeds=1, transductive=True).runs
    assert max(run["accuracy"], run["trained_accuracy"]) < 0.59


def test_finished_runs_are_skipped_until_something_changes(data, trained, tmp_path):
    def repeated(model=VECTORS["cosine"], data=data, **options):
        trained.clear()
        table = compare({"a": model}, data, results=tmp_path / "r.json", **{"seeds": 2} | options)
        return list(trained), table

    first = repeated()
    assert (first[0], repeated()) == ([0, 1], ([], first[1]))
    assert repeated(seeds=3)[0] == [2]
    for change in (
        {"model": DocVectorizer(**SMALL, alpha=5)},
        {"model": DocClassifier(**SMALL)},
        {"model": DocVectorizer(**SMALL, objective=lambda a, b: a @ b)},
        {"model": DocVectorizer(**SMALL, objective=lambda a, b: 2 * a @ b)},
        {"model": DocVectorizer(**SMALL, tokenizer=lambda text: text.split())},
        {"model": DocVectorizer(**SMALL, tokenizer=lambda text: text.split("w"))},
        {"data": (data[0], data[1][::-1])},
        {"unlabeled": ["more"]},
        {"test": data},
        {"transductive": True},
    ):
        assert (repeated(**change)[0], repeated(**change)[0]) == ([0, 1], []), change
    assert repeated()[0] == []
    assert all(
        "jax" in run["machine"] for run in json.loads((tmp_path / "r.json").read_text()).values()
    )


def test_a_diverged_run_is_counted_and_the_rest_go_on(data):
    wild = DocVectorizer(solver="sgd", objective="dot", learning_rate=100, **SMALL)
    table = compare({"wild": wild, **VECTORS}, data, seeds=1, transductive=True)
    assert [(row["seeds"], row["diverged"]) for row in table.rows] == [(0, 1), (1, 0)]
    assert "0 (1 diverged)" in repr(table)


def test_the_table_has_the_spread_over_seeds():
    common = {"variant": "a", "seconds": 2, "documents": 400, "protocol": "inductive"}
    table = Comparison([common | {"accuracy": score} for score in (0.8, 0.9, 0.7)])
    assert repr(table).splitlines()[1].split() == [
        "a",
        "3",
        "80.00",
        "10.00",
        "70.00",
        "90.00",
        "2",
    ]
    assert repr(table).endswith("about 2.0.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": [DocVectorizer()]}, "dict of models by name"),
        ({"variants": {"a": {"alpha": 3}}}, "must be a DocVectorizer or a DocClassifier"),
        ({"variants": {**VECTORS, "b": DocVectorizer(alpha=-1)}}, "In the variant 'b', `alpha`"),
        (
            {"variants": {x: DocClassifier(missing_label=x) for x in "ab"}},
            "differ in `missing_label`",
        ),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [1, 1]}, "distinct seeds"),
        ({"data": ["a", "b"]}, r"pair \(texts, labels\)"),
        ({"data": "missing.csv"}, "There is no file"),
        ({"test": (["a", "b"], ["cats", None])}, "1 texts of `test` have no label"),
        ({"results": "notes.json"}, "something other than results"),
        ({"results": "notes.json/r.json"}, "Cannot write"),
    ],
)
def test_a_fault_is_named_before_any_training(
    data, trained, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "notes.json").write_text('{"mine": 1}')
    with pytest.raises(DvcosError, match=message):
        compare(**{"variants": VECTORS, "data": data} | options)
    assert (trained, notes.read_text()) == ([], '{"mine": 1}')

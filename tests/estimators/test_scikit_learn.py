"""scikit-learn's conventions, on the estimators."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, DvcosError, DvcosWarning

SMALL = {"dimensions": 16, "epochs": 12}
each_estimator = pytest.mark.parametrize("kind", [DocClassifier, DocVectorizer])


@pytest.fixture(scope="module")
def frame(topics):
    rows = topics(90)
    table = {"body": rows.texts, "title": "a note", "queue": pd.Categorical(rows.labels)}
    return pd.DataFrame(table, index=range(900, 0, -10))


@pytest.mark.parametrize("kind", [DocClassifier, DocRegressor, DocVectorizer])
@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
    ],
)
def test_scikit_learns_checks_that_need_no_numeric_input(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


@each_estimator
def test_a_pickle_is_fitted_and_a_clone_is_not(kind, frame, tmp_path):
    model = kind(**SMALL).fit(frame.body, frame.queue)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.transform(frame.body), model.transform(frame.body))
    calls = dict.fromkeys(["transform", "predict", "predict_proba", "predict_top"], (["a"],))
    calls |= {"similar": "a", "explain": "a", "score": (["a"], [0]), "save": [tmp_path], "plot": ()}
    for name in filter(partial(hasattr, kind), calls):
        with pytest.raises(NotFittedError):
            getattr(clone(model), name)(*calls[name])


def test_other_columns_than_in_training_are_questioned(frame):
    model = DocClassifier(features="bag").fit(frame[["body"]], frame.queue)
    with pytest.warns(DvcosWarning, match="the columns 'title', and training had 'body'"):
        model.predict(frame[["title"]].assign(title="w1"))


def test_a_grid_search_over_a_pipeline(frame):
    grid = {"docclassifier__max_ngram": np.array([1, 2])}
    search = GridSearchCV(make_pipeline(DocClassifier(**SMALL)), grid, scoring="roc_auc", cv=2)
    assert search.fit(frame.body, frame.queue).best_score_ > 0.95


def test_several_text_columns(frame):
    texts = frame[["title", "body"]]
    scores = cross_val_score(
        DocClassifier(**SMALL), texts, frame.queue, scoring="neg_log_loss", cv=2
    )
    assert scores.min() > -0.3


def test_vectors_in_a_column_transformer_with_named_output(frame):
    columns = make_column_transformer((DocVectorizer(**SMALL), "body")).set_output(
        transform="pandas"
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, frame.queue)
    assert pipeline.score(frame, frame.queue) > 0.9
    vectors = pipeline[0].transform(frame)
    assert vectors.columns[15] == "docvectorizer__docvectorizer15"


@pytest.mark.parametrize("names", [["dogs", "odd"], ["dogs", "odd", "cats"]])
def test_a_scorer_takes_a_frame_of_tags(frame, names):
    tags = pd.get_dummies(frame.queue).assign(odd=np.arange(90) % 3 == 0)[names].astype(int)
    model = DocClassifier(features="bag")
    found = cross_val_score(model, frame.body, tags, scoring="average_precision", cv=2)
    for score, (train, test) in zip(found, KFold(2).split(tags), strict=True):
        model.fit(frame.body.iloc[train], tags.iloc[train])
        scores = model.decision_function(frame.body.iloc[test])
        assert score == average_precision_score(tags.iloc[test], scores)
    assert model.classes_.tolist() == names


@pytest.mark.parametrize(("classes", "mark"), [(("a", "b"), ""), ((0, 1), -1)])
@pytest.mark.filterwarnings("ignore:.* have no label")
def test_stratified_folds_take_marked_texts_as_unlabelled(topics, classes, mark):
    rows = topics(90, classes=classes)
    model = DocClassifier(features="bag", missing_label=mark)
    assert cross_val_score(model, rows.texts, rows.labels[:70] + [mark] * 20, cv=5).mean() > 0.9


@pytest.mark.parametrize("C", [1e308, 1e-308, 10**400, float("nan")], ids=lambda C: f"{C!r:.8}")
def test_an_absurd_penalty_is_refused_by_its_name(frame, C):
    with pytest.raises(DvcosError, match="`C` must be a positive number from 1e-12 to 1e12"):
        DocClassifier(C=C).fit(frame.body, frame.queue)

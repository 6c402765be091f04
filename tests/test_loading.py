"""What `load` gives predicts before scikit-learn is imported, and is the estimator all the same."""

import copy
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, DvcosWarning, load

SAVED = Path(__file__).parent / "saved" / "format-3"
TEXTS = ["a goodly flim", "bad stroy"]


@pytest.fixture
def load_first(monkeypatch):
    """Loads a model as a process does that has not imported the estimators."""

    def load_deferred(folder):
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "dvcos_jax.estimators")
            model = load(folder)
        assert is_deferred(model)
        return model

    return load_deferred


def is_deferred(model):
    return type(model) not in (DocClassifier, DocRegressor)


def test_a_first_prediction_imports_no_heavy_library():
    code = f"""
import sys, dvcos_jax
for kind in ("regressor", "shrunk", "tagger", "hidden"):
    model = dvcos_jax.load({str(SAVED)!r} + "/" + kind)
    model.predict({TEXTS})
model.predict_proba({TEXTS}), model.predict_top({TEXTS}), model.classes_
assert not sys.modules.keys() & {{"jax", "numba", "pyarrow", "regex", "scipy", "sklearn"}}
assert isinstance(model, dvcos_jax.DocClassifier)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", ["classifier", "tagger", "letters", "shrunk", "hidden"])
def test_it_answers_as_the_estimator_does(load_first, kind):
    model, whole = load_first(SAVED / kind), load(SAVED / kind)
    np.testing.assert_array_equal(model.classes_, whole.classes_, strict=True)
    np.testing.assert_array_equal(model.predict(TEXTS), whole.predict(TEXTS), strict=True)
    np.testing.assert_allclose(model.predict_proba(TEXTS), whole.predict_proba(TEXTS), atol=1e-5)
    for found, expected in zip(*(x.predict_top(TEXTS, 1) for x in (model, whole)), strict=True):
        assert (found.labels, found[2:]) == (expected.labels, pytest.approx(expected[2:], abs=1e-5))
    with pytest.warns(DvcosWarning, match="1 of 1 texts have no known n-gram"):
        model.predict([""])
    with pytest.raises(DvcosError, match="`k` must be"):
        model.predict_top(TEXTS, 0)
    assert isinstance(model, DocClassifier)
    assert is_deferred(model)


def test_a_regressor_has_only_its_own_methods(load_first):
    model, whole = load_first(SAVED / "regressor"), load(SAVED / "regressor")
    np.testing.assert_allclose(model.predict(TEXTS), whole.predict(TEXTS), atol=1e-5)
    assert not isinstance(model, DocClassifier)
    assert not hasattr(model, "predict_proba")
    assert type(model) is DocRegressor


USES = {
    "is_classifier": is_classifier,
    "repr": repr,
    "str": str,
    "dir": dir,
    "vars": lambda model: sorted(vars(model)),
    "clone": lambda model: clone(model).get_params(),
    "copy": lambda model: copy.copy(model).explain(TEXTS[0]),
    "deepcopy": lambda model: copy.deepcopy(model).explain(TEXTS[0]),
    "pickle": pickle.dumps,
    "pickled method": lambda model: pickle.loads(pickle.dumps(model.predict))(TEXTS).tolist(),
    "pipeline": lambda model: make_pipeline(model).predict(TEXTS).tolist(),
    "set_params": lambda model: model.set_params(C=2).C,
    "setattr": lambda model: (setattr(model, "C", 2), model.get_params()),
    "delattr": lambda model: (delattr(model, "classes_"), hasattr(model, "classes_")),
    "array": lambda model: model.predict_proba(np.array(TEXTS)).tolist(),
    "many batches": lambda model: [model.predict(TEXTS * 200).tolist() for _ in range(3)],
    "many texts": lambda model: model.predict_top(TEXTS * 501, 1, min_confidence=0.1),
}


@pytest.mark.parametrize("use", USES)
def test_any_other_use_meets_the_estimator(load_first, use):
    model = load_first(SAVED / "letters")
    assert USES[use](model) == USES[use](load(SAVED / "letters"))
    assert type(model) is DocClassifier


def test_one_string_is_refused_as_ever(load_first):
    with pytest.raises(DvcosError, match="X is one string"):
        load_first(SAVED / "letters").predict("a film")


def test_a_method_that_was_taken_early_follows_a_new_fit(load_first):
    model = load_first(SAVED / "letters")
    predict = model.predict
    model.fit(["a good film", "a good story", "a bad film", "a bad story"], [1, 1, 0, 0])
    assert predict(["good"]).tolist() == [1]


def test_threads_may_meet_it_at_once_and_after_its_folder_is_gone(load_first, tmp_path):
    model = load_first(shutil.copytree(SAVED / "letters", tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: model.predict(np.array(TEXTS) if n % 2 else TEXTS), range(16))
        assert len({tuple(labels) for labels in found}) == 1


def test_a_damaged_model_is_refused_at_once(load_first, tmp_path):
    (arrays,) = shutil.copytree(SAVED / "letters", tmp_path / "model").glob("*.safetensors")
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\xff")
    with pytest.raises(DvcosError, match="fails its checksum"):
        load_first(tmp_path / "model")

import pickle
import pickletools
from copy import deepcopy
from datetime import date

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, DvcosError


@pytest.mark.parametrize("kind", [DocClassifier, DocRegressor, DocVectorizer])
def test_a_pickle_names_no_class_of_ours_but_the_estimator(kind, topics):
    rows = topics(30)
    model = kind(dimensions=4).fit(rows.texts, [0, 1] * 15)
    named = [x for op, x, _ in pickletools.genops(pickle.dumps(model, 2)) if op.name == "GLOBAL"]
    assert [x for x in named if "dvcos" in x or "scipy" in x] == [
        f"{kind.__module__} {kind.__name__}"
    ]
    np.testing.assert_array_equal(
        deepcopy(model).transform(rows.texts), model.transform(rows.texts)
    )


def test_labels_of_any_type_come_back(topics):
    rows, days = topics(30), [date(2020, 1, 1), date(2021, 1, 1)] * 15
    model = pickle.loads(pickle.dumps(DocClassifier(features="bag").fit(rows.texts, days)))
    assert model.predict(rows.texts).tolist() == days


def test_a_pickle_of_a_later_format_is_refused(classifier):
    state = classifier.__getstate__()
    state["_stored"][0]["format_version"] = 99
    with pytest.raises(DvcosError, match=r"in format 99.*Upgrade"):
        DocClassifier().__setstate__(state)

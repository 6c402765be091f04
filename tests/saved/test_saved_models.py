"""A tiny model of each kind and format must keep giving what it gave when it was saved.

For a new format, run this file to add its models. Never change those of a released one.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, load
from dvcos_jax.common.storage import FORMAT_VERSION

HERE = Path(__file__).parent
TEXTS = ["A good film", "a good story!", "a bad film", "a bad story!", "好 film", "好 isn't bad"]
NEW = ["Good story!<br />好", "isn't a BAD, bad film"]


def closeness(document, ngram):
    return 4 * document @ ngram - (ngram @ ngram)


KINDS = {
    "classifier": (DocClassifier(class_weight={1: 2}), [1, 1, 0, 0, 1, 0]),
    "tagger": (DocClassifier(keep_texts=True), [["a", "b"], ["a"], ["b"], ["c"], ["b"], ["c"]]),
    "sequence": (DocClassifier(sequence_epochs=2), [1, 1, 0, 0, 1, 0]),
    "vectorizer": (DocVectorizer(objective="dot"), None),
    "sgd": (DocVectorizer(solver="sgd"), None),
    "own-objective": (DocVectorizer(solver="sgd", objective=closeness), None),
}


def outputs(model):
    found = {"vectors": model.transform(NEW).tolist(), "nearest": model.similar(TEXTS[0])[0].id}
    if isinstance(model, DocClassifier):
        found["probabilities"] = model.predict_proba(NEW).tolist()
        found["labels"] = model.predict(NEW).tolist()
    return found


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_gives_its_recorded_outputs(version, kind):
    folder = HERE / f"format-{version}" / kind
    model = load(folder, objective=closeness if kind == "own-objective" else None)
    found, recorded = outputs(model), json.loads((folder / "outputs.json").read_text())
    for name in recorded.keys() & {"vectors", "probabilities"}:
        np.testing.assert_allclose(found.pop(name), recorded.pop(name), atol=1e-3)
    assert found == recorded


if __name__ == "__main__":
    for kind, (model, labels) in KINDS.items():
        if (folder := HERE / f"format-{FORMAT_VERSION}" / kind).exists():
            continue
        folder.mkdir(parents=True)
        model.set_params(dimensions=4).fit(TEXTS, labels).save(folder)
        (folder / "outputs.json").write_text(json.dumps(outputs(model)) + "\n")

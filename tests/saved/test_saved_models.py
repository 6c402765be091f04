"""A tiny model of each kind and format must keep giving what it gave when it was saved.

For a new format, run this file to add its models. Never change those of a released one.
"""

# ruff: noqa: RUF001

import json
from contextlib import chdir
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, load, teach
from dvcos_jax.common.model_folder import FORMAT_VERSION

HERE = Path(__file__).parent
TEXTS = ["A good film", "a good story!", "a bad film", "a bad story!", "好 film", "好 isn't bad"]
NEW = ["Good story!<br />好", "isn't a BAD, bad film"]
# Formats 1 and 2 give these texts different tokens.
SPELLINGS = [
    "İyi film",
    "iyi KIRIK",
    "kırık ｆｉｌｍ",
    "كِتَاب Straße",
    "كتــاب film",
    "كتاب STRASSE",
]


def closeness(document, ngram):
    return 4 * document @ ngram - (ngram @ ngram)


KINDS = {
    "classifier": (DocClassifier(class_weight={1: 2}), [1, 1, 0, 0, 1, 0]),
    "tagger": (DocClassifier(keep_texts=True), [["a", "b"], ["a"], ["b"], ["c"], ["b"], ["c"]]),
    "sequence": (DocClassifier(sequence_epochs=2), [1, 1, 0, 0, 1, 0]),
    "vectorizer": (DocVectorizer(objective="dot"), None),
    "sgd": (DocVectorizer(solver="sgd"), None),
    "own-objective": (DocVectorizer(solver="sgd", objective=closeness), None),
    "spellings": (DocClassifier(min_documents=1), [1, 1, 0, 0, 1, 0]),
}


# These have the parts that format 1 lacks. The first reads letters, and the second an encoder too.
SINCE_FORMAT_2 = {
    "letters": (DocClassifier(), ["good", "good", "bad", "bad", "good", "bad"]),
    "encoder": (DocClassifier(encoder="bert"), ["good", "good", "bad", "bad", "good", "bad"]),
    "regressor": (DocRegressor(), [5, 4.5, 1, 2, 4, 3]),
    "shrunk": (DocClassifier(), ["good", "good", "bad", "bad", "good", "bad"]),
}


# These show some words and hide others. The second's encoder has a record of the labels it learnt.
# The third is stored as a large model is, with bytes for its n-grams and float16 for its documents.
# The fourth has a column that is not prose, and a declared class with no labelled text.
LONG = [f"{TEXTS[n % 6]} {' '.join(f'w{n * i % 23}' for i in range(22))}" for n in range(1, 13)]
SINCE_FORMAT_3 = {
    "hidden": (DocClassifier(missing_label="?", exact_labels=True), ["a", "a", "A", "A"] * 3),
    "tuned": (DocClassifier(encoder="bert", fine_tune=True), ["a", "a", "b", "b"] * 3),
    "bytes": (DocClassifier(), ["a", "a", "b", "b"] * 3),
    "columns": (DocClassifier(encoder="none"), ["good", None, "bad", None] * 3),
}


def texts_of(kind):
    """The texts to train on, and those whose outputs are recorded."""
    if kind == "columns":
        texts = [f"{'mail' if n % 4 else 'web chat'}\x1e{text}" for n, text in enumerate(LONG)]
        return texts, ["Web chat\x1ea film", "mail\x1ea film", "fax\x1ebad stroy"]
    if kind in SINCE_FORMAT_3:
        return LONG, [*NEW, "a goodly flim", "bad stroy"]
    if kind in SINCE_FORMAT_2:
        return TEXTS, [*NEW, "a goodly flim"]
    return (SPELLINGS, SPELLINGS) if kind == "spellings" else (TEXTS, NEW)


def outputs(model, kind):
    texts, new = texts_of(kind)
    found = {"vectors": model.transform(new).tolist()}
    if kind == "shrunk":
        return found | {"probabilities": model.predict_proba(new).tolist()}
    found["nearest"] = model.similar(texts[0])[0].id
    if isinstance(model, DocRegressor):
        found["numbers"] = model.predict(new).tolist()
    if isinstance(model, DocClassifier):
        found["probabilities"] = model.predict_proba(new).tolist()
        found["labels"] = model.predict(new).tolist()
    if kind in SINCE_FORMAT_3:
        found["seen"] = model._model.seen.with_label([f"{LONG[0]} too", *new]).tolist()
    if kind in SINCE_FORMAT_2:
        found["familiarity"] = model.familiarity(new).tolist()
        found["similarities"] = [near.similarity for near in model.similar(new[0])]
    return found


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *product(range(1, FORMAT_VERSION + 1), KINDS),
        *product(range(2, FORMAT_VERSION + 1), SINCE_FORMAT_2),
        *product(range(3, FORMAT_VERSION + 1), SINCE_FORMAT_3),
    ],
)
def test_a_saved_model_gives_its_recorded_outputs(version, kind):
    folder = HERE / f"format-{version}" / kind
    model = load(folder, objective=closeness if kind == "own-objective" else None)
    found, recorded = outputs(model, kind), json.loads((folder / "outputs.json").read_text())
    for name in recorded.keys() - {"nearest", "labels"}:
        np.testing.assert_allclose(found.pop(name), recorded.pop(name), atol=1e-3)
    assert found == recorded


def student_outputs(model):
    found = model.predict_top([*NEW, *(f"{text} w3 w9" for text in TEXTS)])
    return [top.labels for top in found], [[*top.probabilities, top.familiarity] for top in found]


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_student_keeps_its_familiarity_and_its_policy(version):
    folder = HERE / f"format-{version}" / "student"
    labels, numbers = json.loads((folder / "outputs.json").read_text())
    found = student_outputs(load(folder))
    assert found[0] == labels
    assert {*map(tuple, labels)} == {(), ("good",), ("bad",)}
    np.testing.assert_allclose(np.hstack(found[1]), np.hstack(numbers), atol=1e-3)


def write_student(folder):
    texts = [f"{TEXTS[n % 4]} w{n % 7} w{n % 11}" for n in range(80)]
    labels = ["good", "good", "bad", "bad"] * 20
    student = teach(DocClassifier(features="bag").fit(texts[:20], labels[:20]), texts, 0.015)
    student.coverage(texts[20:], labels[20:], min_confidence=0.7, save=True)
    student.save(folder)
    (folder / "outputs.json").write_text(json.dumps(student_outputs(student)) + "\n")


def write_random_bert(folder):
    from flax import nnx

    from dvcos_jax.bert import Bert, BertConfig

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "story"]
    config = BertConfig(len(words), 4, 1, 1, 4, 32, initializer_range=0.5)
    Bert(config, rngs=nnx.Rngs(0)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")


if __name__ == "__main__":
    if not (folder := HERE / f"format-{FORMAT_VERSION}" / "student").exists():
        write_student(folder)
    for kind, (model, labels) in (KINDS | SINCE_FORMAT_2 | SINCE_FORMAT_3).items():
        if (folder := HERE / f"format-{FORMAT_VERSION}" / kind).exists():
            continue
        folder.mkdir(parents=True)
        with TemporaryDirectory() as scratch, chdir(scratch), pytest.MonkeyPatch.context() as patch:
            write_random_bert(Path("bert"))
            if kind == "bytes":
                patch.setattr("dvcos_jax.docvec.training._MANY_NUMBERS", 0)
                patch.setattr("dvcos_jax.classifier.fit._MANY_NUMBERS", 0)
            model.set_params(dimensions=64 if kind == "bytes" else 4)
            more = {"classes": ["good", "bad", "dull"]} if kind == "columns" else {}
            model.fit(texts_of(kind)[0], labels, **more)
            if kind == "shrunk":
                model = model.shrink(0.012)
            model.save(folder)
        (folder / "outputs.json").write_text(json.dumps(outputs(model, kind)) + "\n")

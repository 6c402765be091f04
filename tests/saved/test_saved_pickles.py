"""Estimators and models that a release pickled with joblib must keep giving what they gave.

A pickle of format 1 or 2 names our inner classes, so these tests fail if one is renamed. For a
new format, run this file to add its pickles. Never change those of a released one.
"""

# ruff: noqa: RUF001

import json
import operator
import pickle
from contextlib import chdir
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import flax
import joblib
import numpy as np
import pytest
from flax import nnx

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, load
from dvcos_jax.bert import Bert, BertConfig, BertTokenizer, SentenceEncoder
from dvcos_jax.common.model_folder import FORMAT_VERSION
from dvcos_jax.migrations.pickles import MOVED
from dvcos_jax.multitask import MultitaskModel, Task, train

HERE = Path(__file__).parent
TEXTS = ["A good film", "good İyi story", "a bad film", "bad kırık story", "İyi film", "kırık bad"]
NEW = ["Good İyi story", "a BAD, kırık film", "KIRIK iyi ｇｏｏｄ film"]
LABELS = ["pos", "pos", "neg", "neg", "pos", "neg"]
TAGS = [["a", "b"], ["a"], ["b"], ["c"], [], ["c"]]
MATRIX = np.array([[1, 1], [1, 0], [0, 1], [0, 0], [1, 0], [0, 1]])
WITH_FLAX, PICKLED_BY_FLAX = ("bert", "multitask", "sentence-encoder"), (0, 12, 8)


def tiny_encoder():
    """Writes a checkpoint with a dense layer after its pooling, and returns the folder's name."""
    from safetensors.numpy import save_file

    config = BertConfig(10, 4, 1, 2, 8, 16, initializer_range=0.5)
    Bert(config, rngs=nnx.Rngs(0)).save_pretrained("encoder")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film story"
    Path("encoder/vocab.txt").write_text(words.replace(" ", "\n"))
    paths = {"Transformer": "", "Pooling": "", "Dense": "dense", "Normalize": ""}
    modules = [{"type": kind, "path": path} for kind, path in paths.items()]
    Path("encoder/modules.json").write_text(json.dumps(modules))
    Path("encoder/dense").mkdir(exist_ok=True)
    Path("encoder/dense/config.json").write_text("{}")
    weight = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    save_file({"linear.weight": weight}, "encoder/dense/model.safetensors")
    return "encoder"


def tiny_multitask():
    moods = TEXTS, LABELS
    scores = list(zip(TEXTS, TEXTS[::-1], strict=True)), [0, 1, 2, 3, 4, 5]
    tasks = [
        Task("mood", "classification", moods, moods),
        Task("near", "scored_pairs", scores, scores),
    ]
    return train(tasks, encoder=tiny_encoder(), steps=4, head_learning_rate=0.1)


def reloaded(model):
    """Its arrays then map the saved file."""
    model.save("saved")
    return load("saved")


def as_frame(texts):
    import pandas as pd  # The installs that only open these pickles do without it.

    return pd.DataFrame({"review": texts})


def classifier(labels, texts=TEXTS, **settings):
    return DocClassifier(dimensions=4, **settings).fit(texts, labels)


KINDS = {
    "classifier": lambda: classifier(LABELS, as_frame(TEXTS), label_weights=True),
    "loaded-classifier": lambda: reloaded(classifier(LABELS)),
    "tagger": lambda: classifier(TAGS, keep_texts=True),
    "matrix": lambda: classifier(MATRIX, tokenizer=str.split),
    "bag": lambda: classifier([0, 0, 1, 1, 2, 2], features="bag", class_weight={1: 2}),
    "sequence": lambda: classifier(LABELS, sequence_epochs=2),
    "vectorizer": lambda: DocVectorizer(dimensions=4).fit(TEXTS),
    "sgd": lambda: DocVectorizer(dimensions=4, solver="sgd", objective="l2r").fit(TEXTS),
    "own-objective": lambda: DocVectorizer(dimensions=4, objective=operator.matmul).fit(TEXTS),
    "sentence-encoder": lambda: SentenceEncoder.from_pretrained(tiny_encoder()),
    "bert": lambda: Bert.from_pretrained(tiny_encoder()),
    "bert-tokenizer": lambda: BertTokenizer.from_pretrained(tiny_encoder()),
    "multitask": tiny_multitask,
}
SINCE_FORMAT_2 = {
    "letters": lambda: classifier(LABELS),
    "encoder": lambda: classifier(LABELS, encoder=tiny_encoder()),
    "regressor": lambda: DocRegressor(dimensions=4).fit(TEXTS, [5, 4.5, 1, 2, 4, 3]),
}


def outputs(model):
    """Numbers, which must stay close, and other values, which must stay equal."""
    numbers, others = {}, {}
    if isinstance(model, Bert):
        numbers["vectors"] = model.embed(np.array([[2, 6, 8, 3]], np.int32), pooling="mean")
    elif isinstance(model, BertTokenizer):
        numbers["ids"] = model(NEW)[0]
    elif isinstance(model, MultitaskModel):
        numbers["vectors"] = model.embed(NEW)
        numbers["probabilities"] = model.predict_proba(NEW, "mood")
        numbers["scores"] = model.predict(list(zip(NEW, TEXTS, strict=False)), "near")
        others["labels"] = model.predict(NEW, "mood").tolist()
    elif isinstance(model, SentenceEncoder):
        numbers["vectors"] = model.transform(NEW)
    elif getattr(model, "features", None) != "bag":
        numbers["vectors"] = model.transform(NEW)
        nearest = model.similar(TEXTS[0])[0]
        others["nearest"] = [nearest.id, nearest.label, nearest.text]
    if isinstance(model, DocRegressor):
        numbers["numbers"] = model.predict(NEW)
    if isinstance(model, DocClassifier):
        numbers["probabilities"] = model.predict_proba(NEW)
        numbers["explained"] = model.explain(NEW[0]).score
        others["labels"] = model.predict(NEW).tolist()
    return {name: np.asarray(array).tolist() for name, array in numbers.items()}, others


def assert_gives(model, recorded):
    (numbers, others), (recorded_numbers, recorded_others) = outputs(model), recorded
    assert (numbers.keys(), others) == (recorded_numbers.keys(), recorded_others)
    for name, values in recorded_numbers.items():
        np.testing.assert_allclose(numbers[name], values, atol=1e-3)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *product(range(1, FORMAT_VERSION + 1), KINDS),
        *product(range(2, FORMAT_VERSION + 1), SINCE_FORMAT_2),
    ],
)
def test_a_pickle_gives_its_recorded_outputs_and_can_be_kept_again(version, kind, tmp_path):
    if kind in WITH_FLAX and tuple(map(int, flax.__version__.split(".")[:3])) < PICKLED_BY_FLAX:
        pytest.skip("Flax cannot open the layers that a later Flax pickled.")
    folder = HERE / f"format-{version}-pickles"
    model = joblib.load(folder / f"{kind}.joblib")
    recorded = json.loads((folder / f"{kind}.json").read_text())
    assert_gives(model, recorded)
    assert_gives(pickle.loads(pickle.dumps(model)), recorded)
    if hasattr(model, "save"):
        model.save(tmp_path)
        code = {"matrix": {"tokenizer": str.split}, "own-objective": {"objective": operator.matmul}}
        assert_gives(load(tmp_path, **code.get(kind, {})), recorded)


def test_every_moved_name_leads_to_its_class():
    for old, new in MOVED.items():
        module, _, name = f"dvcos_jax.{old}".rpartition(".")
        assert pickle.loads(f"c{module}\n{name}\n.".encode()) is resolve_name(f"dvcos_jax.{new}")


if __name__ == "__main__":
    (folder := HERE.absolute() / f"format-{FORMAT_VERSION}-pickles").mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch, chdir(scratch):
        for kind, make in (KINDS | SINCE_FORMAT_2).items():
            if (folder / f"{kind}.joblib").exists():
                continue
            joblib.dump(model := make(), folder / f"{kind}.joblib")
            (folder / f"{kind}.json").write_text(json.dumps(outputs(model)) + "\n")

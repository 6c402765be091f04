"""An encoder knows the texts whose labels it has learnt, through any chain of models."""

import pickle
from pathlib import Path

import pytest

from dvcos_jax import DocClassifier
from dvcos_jax.bert import Bert
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.common import model_folder
from dvcos_jax.multitask import Task, train

SAVED = Path(__file__).parents[1] / "saved"


def task_of(rows, dev):
    return Task("pet", "classification", (rows.texts, rows.labels), (dev.texts, dev.labels))


@pytest.mark.slow
def test_only_training_adds_to_it_and_every_link_passes_it_on(flat_bert, pets, tmp_path):
    tuned_on, trained_on, frozen_on, dev = (pets(12, seed) for seed in range(4))

    def learnt(source):
        seen = open_encoder(source).seen
        return [seen.with_label(rows.texts).mean() for rows in (tuned_on, trained_on, frozen_on)]

    tuned = DocClassifier(encoder=flat_bert, features="bag", fine_tune=True)
    pickle.loads(pickle.dumps(tuned.fit(tuned_on.texts, tuned_on.labels))).save(tmp_path / "a")
    assert learnt(tmp_path / "a") == [1, 0, 0]

    model = train([task_of(trained_on, dev)], encoder=tmp_path / "a", steps=2, epochs=1)
    model = pickle.loads(pickle.dumps(model))
    model.bert.save_pretrained(tmp_path / "b")
    model.tokenizer.save_pretrained(tmp_path / "b")
    assert learnt(model.bert) == learnt(tmp_path / "b") == [1, 1, 0]

    bert = pickle.loads(pickle.dumps(Bert.from_pretrained(tmp_path / "b")))
    train([task_of(frozen_on, dev)], encoder=bert, frozen=True, steps=2, out=tmp_path / "c")
    frozen = DocClassifier(encoder=tmp_path / "c", features="bag")
    frozen.fit(frozen_on.texts, frozen_on.labels).save(tmp_path / "d")
    assert learnt(tmp_path / "c") == learnt(tmp_path / "d") == [1, 1, 0]


@pytest.mark.parametrize(
    ("model", "setting", "trains"),
    [
        ("format-1/multitask", "frozen", False),
        ("format-2/multitask", "frozen", False),
        ("format-2/encoder", "fine_tune", True),
    ],
)
def test_an_earlier_format_gives_its_own_texts_if_the_encoder_trained_on_them(
    model, setting, trains, tmp_path
):
    _, fields, arrays = model_folder.load(SAVED / model)
    del fields["arrays"], fields["format_version"]
    fields.pop("checksum", None)
    found = []
    for value in (trains, not trains):
        fields["settings"][setting] = value
        model_folder.save(tmp_path / str(value), fields["kind"], fields, arrays)
        seen = open_encoder(tmp_path / str(value)).seen
        found.append(seen.with_label(["A good film", "never met"]).tolist())
    assert found == [[True, False], [False, False]]

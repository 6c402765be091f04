"""The classifier with an encoder that stays as it was pretrained."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.base import clone

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load
from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.classifier import pretrained
from dvcos_jax.classifier.class_names import class_names
from dvcos_jax.cli.main import main
from dvcos_jax.multitask import Task, train


def small(encoder, **settings):
    return DocClassifier(encoder=encoder, **{"features": "bag"} | settings)


@pytest.fixture(scope="module")
def model(flat_bert, pets):
    rows = pets(40)
    return small(flat_bert, features="both", dimensions=8).fit(rows.texts, rows.labels, ["z y x"])


def test_the_stack_finds_the_view_that_knows_the_labels(flat_bert):
    """Each text is one token, too long to spell, so the n-grams can tell nothing."""
    rng = np.random.default_rng(0)
    texts = list(dict.fromkeys("".join(rng.choice(list("abcdefgh"), 5)) for _ in range(400)))
    vectors = SentenceEncoder(flat_bert, pooling="mean", normalize=True).encode(texts)
    labels = vectors[:, 0] > np.median(vectors[:, 0])
    model = small(flat_bert, tokenizer=lambda text: [text * 7]).fit(texts[:300], labels[:300])
    assert model.score(texts[300:], labels[300:]) > 0.85


def test_the_saved_model_holds_its_encoder(flat_bert, pets, tmp_path):
    folder = shutil.copytree(flat_bert, tmp_path / "bert")
    steps = [("", "Transformer"), ("pool", "Pooling"), ("dense", "Dense")]
    files = {
        "modules.json": [{"path": path, "type": kind} for path, kind in steps],
        "pool/config.json": {"pooling_mode": ["cls", "max"]},
        "dense/config.json": {},
        "config_sentence_transformers.json": {
            "prompts": {"q": "q "},
            "default_prompt_name": "q",
            "truncate_dim": 6,
        },
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    weight = np.random.default_rng(0).normal(0, 0.2, (8, 32)).astype(np.float32)
    save_file({"linear.weight": weight}, folder / "dense" / "model.safetensors")
    rows, new = pets(20), pets(4, 1).texts
    model = small(folder).fit(rows.texts, rows.labels)
    truth = SentenceEncoder(folder, normalize=True).encode(new)
    model.save(tmp_path / "model")
    shutil.rmtree(folder)

    for opened in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        found = pretrained.encode(opened._model.encoder, new, False)
        np.testing.assert_allclose(found, truth, atol=1e-5)
        np.testing.assert_array_equal(opened.predict_proba(new), model.predict_proba(new))
        np.testing.assert_array_equal(opened.familiarity(new), model.familiarity(new))
    again = small(tmp_path / "model").fit(rows.texts, rows.labels)
    np.testing.assert_array_equal(again.predict_proba(new), model.predict_proba(new))


def test_an_explanation_adds_up_to_the_score(model):
    found = model.explain("dogs b", "dogs")
    assert found.score == pytest.approx(model.decision_function(["dogs b"])[0])
    assert found.score == pytest.approx(found.bias + found.vectors + sum(found.ngrams.values()))


def test_similar_compares_the_encoders_vectors_of_unlabelled_texts_too(model, flat_bert):
    (itself,) = model.similar("z y x", 1)
    assert (itself.id, itself.label, itself.similarity) == (40, None, pytest.approx(1))
    by_id = {found.id: found.similarity for found in model.similar("zy", 41)}
    one, other = SentenceEncoder(flat_bert, pooling="mean", normalize=True).encode(["zy", "z y x"])
    assert by_id[40] == pytest.approx(one @ other, abs=0.01)


def test_many_unlabelled_texts_skip_the_encoder(flat_bert, pets, monkeypatch, capsys):
    monkeypatch.setattr("dvcos_jax.classifier.encoder._CHARACTERS_TO_SEARCH", 0)
    monkeypatch.setattr("dvcos_jax.classifier.plan.FEW_LABELS", 10)  # so that they are no pool
    rows, more = pets(10), pets(30, 1).texts
    model = small(flat_bert, features="both", dimensions=8, verbose=True)
    model.fit(rows.texts, rows.labels, more)
    assert "30 unlabelled texts train the vectors, and skip" in capsys.readouterr().err
    assert model.similar(more[7], 1)[0].id == 17


def test_an_empty_text_gets_the_prior(model):
    with pytest.warns(DvcosWarning, match="1 of 2 texts .* the class prior"):
        empty, _ = model.predict_proba([" ", "qq"])
    assert empty.tolist() == pytest.approx([0.5, 0.5])
    assert model.familiarity([""]).tolist() == [0]
    assert model.predict([]).shape == (0,)


def test_tags(flat_bert, pets):
    def tags_of(texts):
        return [sorted({"cats", "a"} & set(text.split())) for text in texts]

    texts, new = pets(120).texts, pets(20, 1).texts
    assert small(flat_bert).fit(texts, tags_of(texts)).score(new, tags_of(new)) > 0.9


def test_the_order_of_the_rows_changes_nothing(flat_bert, pets):
    rows, new = pets(20), pets(4, 1).texts
    model = small(flat_bert).fit(rows.texts, rows.labels)
    other = clone(model).fit(rows.texts[::-1], rows.labels[::-1])
    np.testing.assert_array_equal(other.predict_proba(new), model.predict_proba(new))


@pytest.mark.parametrize(
    "labels",
    [[0, 1], ["0", "1"], ["A", "B"], ["c17", "c18"], ["LABEL_0", "LABEL_1"], [True, False]],
)
def test_codes_are_no_names(labels):
    assert class_names(labels) is None


def test_a_multitask_models_folder_is_an_encoder(flat_bert, pets, tmp_path):
    rows = pets(20)
    task = Task("pet", "classification", (rows.texts, rows.labels), (rows.texts, rows.labels))
    tuned = train([task], encoder=flat_bert, frozen=True, pooling="max", steps=2)
    tuned.save(tmp_path)
    encoder = small(tmp_path).fit(rows.texts, rows.labels)._model.encoder
    found = encoder.vectors(encoder.sequences(rows.texts))
    np.testing.assert_allclose(found, tuned.embed(rows.texts), atol=1e-5)


def test_the_encoder_reads_past_its_limit_and_so_does_the_saved_model(flat_bert, pets, tmp_path):
    rows = pets(10)
    small(flat_bert).fit([*rows.texts, "a " * 200], [*rows.labels, "cats"]).save(tmp_path)
    encoder = load(tmp_path)._model.encoder
    first, second = encoder.vectors(
        encoder.sequences(["a " * 200 + end * 50 for end in ("b ", "c ")])
    )
    assert np.abs(first - second).max() > 0.01


def test_long_work_is_announced_even_in_a_quiet_fit(flat_bert, pets, monkeypatch):
    monkeypatch.setattr("dvcos_jax.bert.inference.seconds_to_read", lambda *_: 3000)
    rows = pets(10)
    with pytest.warns(DvcosWarning, match="Embedding 12 texts will take about 50 minutes"):
        small(flat_bert).fit(rows.texts, rows.labels)


@pytest.mark.slow
def test_the_command_embeds_each_text_once_and_predicts_from_a_pipe(
    flat_bert, pets, write_csv, tmp_path, monkeypatch
):
    sizes, vectors = [], TextEncoder.vectors

    def counting(self, sequences, **options):
        sizes.append(len(sequences))
        return vectors(self, sequences, **options)

    monkeypatch.setattr(TextEncoder, "vectors", counting)
    rows, out = pets(20), str(tmp_path / "model")
    flags = ["--features", "bag", "--encoder", str(flat_bert), "--out", out]
    assert main(["train", str(write_csv("train.csv", rows)), *flags]) == 0
    assert sum(sizes) == 20 + 2  # and the classes' names

    command = [sys.executable, "-m", "dvcos_jax", "predict", out, "-"]
    piped = subprocess.run(command, input="dogs a b\n", capture_output=True, text=True, check=True)
    header, row = (line.split(",") for line in piped.stdout.splitlines())
    assert (row[1], header[-1]) == ("dogs", "familiarity")
    assert float(row[-1]) == pytest.approx(load(out).familiarity(["dogs a b"])[0], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fine-tune"], "Set --encoder, or set --preset to few-shot"),
        (["--encoder", "no such/folder here"], "neither a folder nor a Hugging Face name"),
        (["--encoder", "gpt"], "gpt2"),
        (["--encoder", "plain"], "has no pretrained encoder"),
        (["--encoder", "huge", "--fine-tune"], "GiB of memory"),
    ],
)
def test_a_fault_gets_one_line_before_any_training(
    flags, message, flat_bert, classifier, pets, write_csv, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    classifier.save("plain")
    config = json.loads((flat_bert / "config.json").read_text())
    for name, change in {"gpt": {"model_type": "gpt2"}, "huge": {"vocab_size": 10**11}}.items():
        shutil.copytree(flat_bert, name)
        (tmp_path / name / "config.json").write_text(json.dumps(config | change))
    assert main(["train", str(write_csv("train.csv", pets(20))), "--out", "model", *flags]) != 0
    *before, last = capsys.readouterr().err.splitlines()
    assert message in last
    assert all(line.startswith(("Reading", "Texts from")) for line in before)


def test_few_labels_and_no_encoder_get_one_hint(pets, write_csv, tmp_path, capsys):
    source = str(write_csv("train.csv", pets(20)))
    main(["train", source, "--features", "bag", "--out", str(tmp_path / "model")])
    assert capsys.readouterr().err.count("--encoder") == 1


def test_an_encoder_is_a_name_or_a_folder():
    with pytest.raises(DvcosError, match="`encoder` must be a folder or a Hugging Face name"):
        DocClassifier(encoder=SentenceEncoder("name")).fit(["a", "b"], [0, 1])


def test_reused_vectors_bring_their_models_encoder(model, flat_bert, pets, tmp_path):
    model.save(tmp_path / "first")
    rows = pets(40, 1)
    brought, named = (
        DocClassifier(vectors=tmp_path / "first", encoder=encoder).fit(rows.texts, rows.labels)
        for encoder in (None, flat_bert)
    )
    brought.save(tmp_path / "second")
    assert len({open_encoder(tmp_path / name).digest() for name in ("first", "second")}) == 1
    np.testing.assert_allclose(
        brought.predict_proba(["cats z"]), named.predict_proba(["cats z"]), atol=1e-5
    )

"""Every way to open an encoder reads it as its makers say, and its export says the same."""

import copy as copying
import json
import pickle
import shutil

import numpy as np
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.classifier import pretrained
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.run import configure_encoder, with_encoder_defaults
from dvcos_jax.settings.multitask import settings_from

THAI = ["วันนี้อากาศดี", "ฉันชอบแมว!!! 555", "ok ร้านนี้ปิดแล้ว"]


@pytest.fixture
def made(copy, edit):
    """A checkpoint as sentence-transformers 6 saves it, with its length in the tokenizer's file."""
    kinds = {"": "base.modules.transformer.Transformer", "1_Pooling": "modules.pooling.Pooling"}
    edit("modules.json", [{"path": path, "type": kind} for path, kind in kinds.items()])
    edit("1_Pooling/config.json", {"embedding_dimension": 16, "pooling_mode": "cls"})
    edit("sentence_bert_config.json", {"transformer_task": "feature-extraction"})
    edit("tokenizer_config.json", {"model_max_length": 40})
    prompts = {"prompts": {"q": "q ", "document": "d "}, "default_prompt_name": "q"}
    edit("config_sentence_transformers.json", prompts)
    return copy


def for_run(source, preset="cpu", **changes):
    """Returns a multitask run's pooling and its tokenizer."""
    named = {"encoder": "a Bert" if isinstance(source, Bert) else source}
    settings = settings_from(preset, changes | named)
    encoder = open_encoder(source, for_heads=True)
    settings = with_encoder_defaults(settings, changes | {"encoder": source}, encoder)
    return settings.pooling, configure_encoder(encoder, settings)[1]


def readings(source):
    """Returns the pooling, the ids of "cats" and the length, as each user of encoders has them."""
    pooling, tokenizer = for_run(source)
    found = [(pooling, tokenizer.encode(["cats"]).ids.tolist(), tokenizer.max_length)]
    for encoder in SentenceEncoder(source).text_encoder(), pretrained.shared_encoder(source):
        ids = encoder.sequences(["cats"]).ids.tolist()
        found.append((*encoder.recipe.poolings, ids, encoder.tokenizer.max_length))
    return found


def ids_of(folder, text):
    return BertTokenizer.from_pretrained(folder).encode([text]).ids.tolist()


def exported(source, folder):
    Bert.from_pretrained(source).save_pretrained(folder)
    BertTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


def test_the_makers_pooling_prompt_and_length_apply_everywhere(made, tmp_path):
    bert = Bert.from_pretrained(made)
    export = exported(made, tmp_path / "export")
    for source in (made, export, bert, pickle.loads(pickle.dumps(bert)), copying.deepcopy(bert)):
        assert readings(source) == [("cls", ids_of(made, "q cats"), 40)] * 3
    general = json.loads((export / "config_sentence_transformers.json").read_text())
    assert general["prompts"]["document"] == "d "


def test_the_users_settings_and_a_presets_own_win(made):
    pooling, tokenizer = for_run(made, pooling="max", max_length=100)
    assert (pooling, tokenizer.max_length) == ("max", 100)
    pooling, tokenizer = for_run(made, "report")
    assert (pooling, tokenizer.max_length) == ("pooler", 128)


def test_a_classifier_reads_past_256_tokens_if_the_checkpoint_does(made, edit, monkeypatch):
    monkeypatch.setattr(pretrained, "_USUAL_LENGTH", 20)
    assert pretrained.shared_encoder(made).tokenizer.max_length == 40
    (made / "modules.json").unlink()
    assert pretrained.shared_encoder(made).tokenizer.max_length == 20


@pytest.mark.parametrize("name", ["e5-small-v2", "models--intfloat--e5-base/snapshots/abc"])
def test_e5_gets_its_prompt_and_keeps_it_under_another_name(made, name, tmp_path):
    (made / "config_sentence_transformers.json").unlink()
    e5 = shutil.copytree(made, tmp_path / name)
    for source in (e5, exported(e5, tmp_path / "export")):
        assert readings(source) == [("cls", ids_of(made, "query: cats"), 40)] * 3
    assert readings(made) == [("cls", ids_of(made, "cats"), 40)] * 3


@pytest.mark.slow
def test_a_sentence_encoder_takes_another_prompt(made):
    found = SentenceEncoder(made, prompt="d ").encode(["cats"])
    truth = Bert.from_pretrained(made).embed([ids_of(made, "d cats")], pooling="cls")
    np.testing.assert_allclose(found, truth, atol=1e-5)


@pytest.mark.parametrize("pooling", ["max", "pooler"])
def test_a_trained_encoders_export_has_its_reading_and_what_it_learnt(tiny_bert, pooling, tmp_path):
    bert, out = Bert.from_pretrained(tiny_bert), tmp_path / "e5-small"
    tokenizer = BertTokenizer.from_pretrained(tiny_bert, max_length=30).with_prompt("a ")
    bert.set_origin(tokenizer, pooling, Seen.of(["cats nap"]))
    bert.save_pretrained(out)
    tokenizer.save_pretrained(out)
    for source in (out, exported(out, tmp_path / "again"), pickle.loads(pickle.dumps(bert))):
        found, reader = for_run(source)
        assert (found, reader.prompt, reader.max_length) == (pooling, "a ", 30)
        encoder = pickle.loads(pickle.dumps(open_encoder(source)))
        assert encoder.seen.with_label(["Cats nap.", "dogs"]).tolist() == [True, False]

    replaced = open_encoder(exported(tiny_bert, out))
    assert (replaced.recipe.poolings, len(replaced.seen.labelled)) == ((), 0)


def test_a_damaged_record_of_texts_is_not_taken_for_none(copy):
    (copy / "seen.safetensors").write_bytes(b"cut")
    with pytest.raises(DvcosError, match=r"Cannot read seen\.safetensors"):
        open_encoder(copy)


def test_a_pooling_that_we_lack_is_exported_and_never_replaced_unasked(made, edit, tmp_path):
    edit("1_Pooling/config.json", {"pooling_mode": "lasttoken"})
    export = exported(made, tmp_path / "export")
    for opening in (for_run, open_encoder):
        with pytest.raises(DvcosError, match="uses the pooling lasttoken"):
            opening(export)
    assert for_run(export, pooling="mean")[0] == "mean"


def test_a_revision_follows_the_name(tiny_bert, monkeypatch):
    asked = set()

    def snapshot(name, revision, **_):
        asked.add((name, revision))
        return tiny_bert

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    for opening in (Bert.from_pretrained, BertTokenizer.from_pretrained, for_run, open_encoder):
        opening("me/tiny@refs/pr/1")
    assert asked == {("me/tiny", "refs/pr/1"), ("me/tiny", tiny_bert.name)}
    for name, revision in (("me/tiny@", None), ("me/tiny@v1", "v2")):
        with pytest.raises(DvcosError, match="one revision"):
            Bert.from_pretrained(name, revision=revision)
    with pytest.raises(DvcosError, match="is a folder, and has no revisions"):
        Bert.from_pretrained(f"{tiny_bert}@main")


def test_a_folder_may_have_an_at_sign_in_its_name(copy):
    assert open_encoder(str(copy.rename(copy.with_name("tiny@home")))).name.endswith("@home")


def test_weights_in_torchs_format_get_the_line_that_converts_them(made):
    (made / "model.safetensors").rename(made / "pytorch_model.bin")
    with pytest.raises(
        DvcosError, match=r"pytorch_model.bin.*SentenceTransformer\('.*copy'\).save"
    ):
        pretrained.shared_encoder(made)
    (made / "modules.json").unlink()
    with pytest.raises(DvcosError, match=r"AutoModel.from_pretrained\(.*AutoTokenizer"):
        pretrained.shared_encoder(made)


def test_the_digest_follows_the_weights_and_the_recipe_and_not_the_name(
    made, edit, tiny_bert, tmp_path
):
    first = open_encoder(made).digest()
    assert open_encoder(shutil.copytree(made, tmp_path / "moved")).digest() == first
    bert = Bert.from_pretrained(made)
    bert.layers[0].expand.bias[...] += 1
    bert.save_pretrained(made)
    second = open_encoder(made).digest()
    edit("1_Pooling/config.json", {"pooling_mode": "max"})
    assert len({first, second, open_encoder(made).digest()}) == 3


@pytest.mark.parametrize(
    ("texts", "is_read"),
    [
        (THAI, False),
        (list(zip(THAI, THAI, strict=True)), False),
        (["cats nap 😀😀", "dogs!!!", *THAI[:1]], True),
        (["", "12", "?!"], True),
    ],
)
def test_an_encoder_knows_a_script_that_it_cannot_read(tiny_bert, texts, is_read):
    why = open_encoder(tiny_bert).why_unreadable(texts)
    assert why is None if is_read else "multilingual-MiniLM" in why


def test_a_corpus_in_an_unknown_script_gets_no_vectors_and_a_stray_text_does(flat_bert):
    encoder = SentenceEncoder(flat_bert, pooling="mean")
    with pytest.raises(DvcosError, match="multilingual-MiniLM"):
        encoder.fit_transform([f"{THAI[0]} {number}" for number in range(20)])
    assert len(encoder.encode(THAI)) == len(THAI)

import json

import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.bert import BertTokenizer


def words(folder, tokens):
    vocabulary = (folder / "vocab.txt").read_text().split()
    rows = zip(tokens.input_ids, tokens.attention_mask, strict=True)
    return [" ".join(vocabulary[i] for i in ids[mask == 1]) for ids, mask in rows]


def test_texts_and_pairs(tiny_bert):
    tokenizer = BertTokenizer.from_pretrained(tiny_bert)
    tokens = tokenizer(["CÁTS dogsx1 ?", "", "a [MASK]\ud83d"])
    expected = ["[CLS] cats dogs ##x ##1 [UNK] [SEP]", "[CLS] [SEP]", "[CLS] a [MASK] [SEP]"]
    assert words(tiny_bert, tokens) == expected
    pair = tokenizer(["a b"], ["c"])
    assert words(tiny_bert, pair) == ["[CLS] a b [SEP] c [SEP]"]
    assert pair.token_type_ids.tolist() == [[0, 0, 0, 0, 1, 1, 0, 0]]
    assert words(tiny_bert, tokenizer([("cats", "dogs")])) == ["[CLS] cats dogs [SEP]"]


def test_the_longer_part_is_cut_and_one_warning_counts_them(tiny_bert):
    tokenizer = BertTokenizer.from_pretrained(tiny_bert, max_length=7)
    with pytest.warns(DvcosWarning, match="1,200 of 1,800 texts were cut to 7") as caught:
        tokens = tokenizer(["a b c d e", "a", "a b"] * 600, ["z", "v w x y z", "y z"] * 600)
    expected = [
        "[CLS] a b c [SEP] z [SEP]",
        "[CLS] a [SEP] v w x [SEP]",
        "[CLS] a b [SEP] y z [SEP]",
    ]
    assert (words(tiny_bert, tokens), len(caught)) == (expected * 600, 1)


def test_the_checkpoints_case_and_length_are_kept_and_its_padding_is_not(copy, edit):
    edit("tokenizer_config.json", {"do_lower_case": False, "model_max_length": 20})
    BertTokenizer.from_pretrained(copy).save_pretrained(copy)
    edit(
        "tokenizer.json", {"truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0}}
    )
    tokenizer = BertTokenizer.from_pretrained(copy)
    assert words(copy, tokenizer(["Cats cats a"])) == ["[CLS] [UNK] cats a [SEP]"]
    assert tokenizer.max_length == 20


def test_a_vocabulary_saved_on_windows(copy, tiny_bert):
    text = (copy / "vocab.txt").read_text()
    (copy / "vocab.txt").write_text(text, "utf-8-sig", newline="\r\n")
    assert BertTokenizer.from_pretrained(copy) == BertTokenizer.from_pretrained(tiny_bert)


def test_misuse_and_damage_are_named(copy, edit):
    tokenizer = BertTokenizer.from_pretrained(copy)
    with pytest.raises(DvcosError, match="one string"):
        tokenizer("cats")
    with pytest.raises(DvcosError, match="2 texts and 1 pairs"):
        tokenizer(["a", "b"], ["c"])
    with pytest.raises(DvcosError, match=r"at least \(1, 4\)"):
        tokenizer.encode(["a b"]).pad(shape=(1, 3))
    with pytest.raises(DvcosError, match="from 5 to 128"):
        BertTokenizer.from_pretrained(copy, max_length=129)
    edit("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"})
    with pytest.raises(DvcosError, match="BertJapaneseTokenizer"):
        BertTokenizer.from_pretrained(copy)
    (copy / "vocab.txt").unlink()
    with pytest.raises(DvcosError, match="neither tokenizer"):
        BertTokenizer.from_pretrained(copy)
    edit("tokenizer.json", json.loads(tokenizer.definition) | {"model": {"type": "New"}})
    with pytest.raises(DvcosError, match="Cannot read the tokenizer"):
        BertTokenizer.from_pretrained(copy)

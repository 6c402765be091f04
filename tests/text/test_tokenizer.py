# ruff: noqa: RUF001
from itertools import chain
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.text import word_ids
from dvcos_jax.text.tokenizer import BREAK, Folding, tokenize
from dvcos_jax.text.word_ids import encode


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Isn't it GREAT?<br />10/10", ["isn't", "it", "great", "?", "10", "/", "10"]),
        ("isn\N{RIGHT SINGLE QUOTATION MARK}t", ["isn't"]),
        ("'quoted' well-made", ["'", "quoted", "'", "well", "-", "made"]),
        ("a\x85b\N{NO-BREAK SPACE}c\r\nd", ["a", "b", "c", "d"]),
        ("cafe\N{COMBINING ACUTE ACCENT} CAFÉ", ["café", "café"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("我爱jax。", ["我", "爱", "jax", "。"]),
        ("good👍🏽👍", ["good", "👍🏽", "👍"]),
        (" \t", []),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens


@given(st.text(alphabet="abé我'.,-1 \n"))
def test_only_white_space_is_lost(text):
    assert "".join(tokenize(text)) == "".join(text.split())


AWKWARD = st.sampled_from("aab_.''\0\t\v\x1c\x85\xa0\u2028\u0301\ud800Σ ")


ENDING_ALIKE = st.lists(st.text("aé'", max_size=3).map("{}abcdefgh".format)).map(" ".join)


@given(
    st.lists(
        st.text(st.characters(exclude_characters=COLUMN_BREAK)) | st.text(AWKWARD) | ENDING_ALIKE
    ),
    st.sampled_from([2, 1000]),
    st.sampled_from([1, 1024]),
)
def test_encode_numbers_the_tokens(texts, batch, slots):
    numbers = {}
    with mock.patch.multiple(word_ids, _BATCH=batch, _MOST_SLOTS=slots):
        ids, offsets = encode(texts, lambda word: numbers.setdefault(word, len(numbers)))
    words = list(numbers)
    assert len(offsets) == len(texts) + 1
    for row, text in enumerate(texts):
        assert [words[i] for i in ids[offsets[row] : offsets[row + 1]]] == tokenize(text)


@given(st.text(st.characters(max_codepoint=127)) | st.text(alphabet="a_1'' -\r\n\x00\x1f"))
def test_ascii_is_cut_by_the_rule_for_all_scripts(text):
    assert tokenize(text) == tokenize(f"{text} é")[:-1]


SAME_WORDS = {
    "dotted capital": ("İyi", "iyi"),
    "dotless capital": ("KIRIK", "kırık"),
    "arabic vowels": ("كِتَابٌ", "كتاب"),
    "alef wasla": ("ٱلْحَمْدُ", "الحمد"),
    "tatweel": ("كتـــاب", "كتاب"),
    "presentation forms": ("ﻛﺘﺎﺏ", "كتاب"),
    "hebrew points": ("שָׁלוֹם", "שלום"),
    "full width": ("ＧＯＯＤ１０！", "good10!"),
    "half width": ("ｶﾞｽ", "ガス"),
    "ligature": ("ﬁne", "fine"),
    "bold": ("𝐆𝐨𝐨𝐝", "good"),
    "sharp s": ("STRASSE", "Straße"),
    "greek capitals": ("ΚΑΛΟΣ", "καλός"),
    "soft hyphen": ("wonder\N{SOFT HYPHEN}ful", "wonderful"),
}


@pytest.mark.parametrize(("written", "plain"), SAME_WORDS.values(), ids=SAME_WORDS)
def test_a_word_matches_its_plain_form_from_format_2(written, plain):
    assert tokenize(written) == tokenize(plain)
    assert tokenize(written, Folding.LOWER_CASE) != tokenize(plain, Folding.LOWER_CASE)


@pytest.mark.parametrize("pair", [("año", "ano"), ("şık", "sık"), ("дой", "дои"), ("काम", "कम")])
def test_marks_that_make_another_word_are_kept(pair):
    assert tokenize(pair[0]) != tokenize(pair[1])


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_has_the_tokens_of_format_1_beside_any_other_letter(text):
    assert tokenize(f"{text} é") == tokenize(f"{text} é", Folding.LOWER_CASE)


@given(st.lists(st.text(AWKWARD), min_size=1, max_size=4))
def test_encode_puts_a_break_between_columns(columns):
    numbers = {}
    ids, _ = encode([COLUMN_BREAK.join(columns)], lambda x: numbers.setdefault(x, len(numbers)))
    expected = [[*(numbers[word] for word in tokenize(column)), BREAK] for column in columns]
    assert [*ids.tolist(), BREAK] == list(chain(*expected))


@given(st.text(st.characters(max_codepoint=255)) | st.text("aß µ\xad\xb4"))
def test_latin_1_is_folded_by_the_rules_for_all_scripts(text):
    assert tokenize(text) == tokenize(f"{text} 我")[:-1]

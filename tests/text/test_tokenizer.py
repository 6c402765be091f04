from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.text import tokenizer
from dvcos_jax.text.tokenizer import encode, tokenize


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


AWKWARD = st.sampled_from("a'\0\t\v\x1c\x85\xa0\u2028\u0301\ud800Σ ")


@given(st.lists(st.text(st.characters(exclude_characters=COLUMN_BREAK)) | st.text(AWKWARD)))
def test_encode_numbers_the_tokens(texts):
    numbers = {}
    with mock.patch.object(tokenizer, "_BATCH", 2):
        ids, offsets = encode(texts, lambda word: numbers.setdefault(word, len(numbers)))
    words = list(numbers)
    assert len(offsets) == len(texts) + 1
    for row, text in enumerate(texts):
        assert [words[i] for i in ids[offsets[row] : offsets[row + 1]]] == tokenize(text)


@given(st.text(st.characters(max_codepoint=127)) | st.text(alphabet="a_1'' -\r\n\x00\x1f"))
def test_ascii_is_cut_by_the_rule_for_all_scripts(text):
    assert tokenize(text) == tokenize(f"{text} é")[:-1]

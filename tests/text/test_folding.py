# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.text.tokenizer import Folding, tokenize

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

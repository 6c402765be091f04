"""The quick rules for single words, against their plain definitions."""

from zlib import crc32

from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.text.words import Lexicon, hash_word, ngram_keys, split_word, word_key

LETTERS = "abé"


@given(st.text("ab1 ", max_size=33) | st.text(max_size=6), st.sampled_from([None, "salt"]))
def test_a_word_has_its_own_key_and_those_of_its_shorter_ngrams(word, salt):
    ngrams = split_word(word, (2, 3, 4)) - {f" {word} "}
    keys = {crc32(ngram.encode(errors="surrogatepass")) for ngram in ngrams}
    assert ngram_keys(word, salt) == sorted({word_key(word, salt), *keys})


def one_edit_from(word):
    cuts = [(word[:place], word[place:]) for place in range(len(word) + 1)]
    near = {start + end[1:] for start, end in cuts}
    near |= {start + end[1::-1] + end[2:] for start, end in cuts}
    near |= {start + letter + end for start, end in cuts for letter in LETTERS}
    if len(word) >= 6:
        near |= {start + letter + end[1:] for start, end in cuts for letter in LETTERS}
    return near - {word}


@given(st.text(LETTERS, min_size=4, max_size=8), st.data())
def test_a_typo_is_the_commonest_word_one_edit_away_and_a_shown_one_first(typo, data):
    near = sorted(one_edit_from(typo))
    words = data.draw(st.lists(st.sampled_from([*near, "far", "farther"]), unique=True, max_size=4))
    hidden = {word for word in words if data.draw(st.booleans())}
    lexicon = Lexicon()
    lexicon.words, lexicon.salt = [hash_word(w, "s") if w in hidden else w for w in words], "s"
    assert lexicon.ids_of([typo, *words, typo]) == [-1, *range(len(words)), -1]
    candidates = [word for word in words if word in near]
    expected = ([word for word in candidates if word not in hidden] or candidates or [typo])[-1]
    assert lexicon.correct(typo, range(len(words)), LETTERS) == expected

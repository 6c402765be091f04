"""The kernel that takes a text's bytes to its key and its signature; see `copies`.

It stands apart so that only a run that hashes texts imports numba.
"""

import numpy as np

from dvcos_jax.runtime.jit import compiled

_FEWEST_WORDS = 20  # of a text that has a signature
_SPACE, _MARK, _SYMBOL, _LETTER, _DIGIT = range(5)
_KINDS = np.full(256, _LETTER, np.uint8)
_KINDS[:128] = [
    _DIGIT if c.isdigit() else _LETTER if c.isalpha() else _SYMBOL if c > " " else _SPACE
    for c in map(chr, range(128))
]
_KINDS[list(b".,;:!?'\"")] = _MARK
_PRIME = np.uint64(0x9E3779B97F4A7C15)


@compiled
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(31))) * _PRIME
    value = (value ^ (value >> np.uint64(29))) * _PRIME
    return value ^ (value >> np.uint64(32))


@compiled
def hash_texts(
    data: np.ndarray, offsets: np.ndarray, keys: np.ndarray, signatures: np.ndarray
) -> None:
    """Fills in the `keys`, and the `signatures` of the long texts."""
    slots = signatures.shape[1]
    factors = np.empty(slots, np.uint32)
    for slot in range(slots):
        factors[slot] = _mix(np.uint64(slot + 1)) | np.uint64(1)
    least = np.empty(slots, np.uint32)
    for row in range(len(offsets) - 1):
        least[:] = 0xFFFFFFFF
        keys[row], words = _hash_text(data[offsets[row] : offsets[row + 1]], factors, least)
        if words >= _FEWEST_WORDS:
            for slot in range(slots):
                signatures[row, slot] = least[slot] & 0xFFFF


@compiled
def _hash_text(text: np.ndarray, factors: np.ndarray, least: np.ndarray) -> tuple[np.uint64, int]:
    """Returns one text's key and its number of words, and keeps its runs' least hashes."""
    zero = np.uint64(0)
    word = last = before_last = exact = masked = before_span = marks = zero
    words = ids = words_in_ids = wide = 0
    start = first_word = digits = 0  # of the span, which is a run of ASCII with no space
    for index in range(len(text) + 1):
        byte = text[index] if index < len(text) else 32
        kind = _KINDS[byte]
        if kind == _MARK:
            marks = _mix(marks + np.uint64(byte))
            continue
        if kind >= _LETTER:
            word = (word + np.uint64(byte)) * _PRIME
            digits += kind == _DIGIT
            if byte >= 0x80:
                start, first_word, digits, before_span = index + 1, words, 0, masked + word
            # Scripts without spaces take three bytes a letter. About every fourth ends a word.
            wide = 3 if byte >= 0xE0 else wide - 1
            if wide != 1 or byte % 4:
                continue
        if word:
            exact, masked = _mix(exact + word), _mix(masked + word)
            words += 1
            run = np.uint32(_mix(word + _mix(last + _mix(before_last))))
            for slot in range(len(least)):
                least[slot] = min(least[slot], np.uint32(factors[slot] * run))
            before_last, last, word = last, word, zero
        if kind == _SYMBOL:
            exact, masked = _mix(exact + np.uint64(byte)), _mix(masked + np.uint64(byte))
            continue
        spanned = words - first_word
        if (digits >= 3 or spanned > 1) and _is_id(text[start:index], digits, spanned):
            masked, ids, words_in_ids = (
                _mix(before_span + _PRIME),
                ids + 1,
                words_in_ids + spanned,
            )
        start, first_word, digits, before_span = index + 1, words, 0, masked
    if not exact:
        return marks, 0
    return masked if 2 * ids <= words - words_in_ids else exact, words  # Else ids are its content.


@compiled
def _is_id(span: np.ndarray, digits: int, words: int) -> bool:
    """Whether a span is a link, an address, a long number, a date, or like #123 or AB-123."""
    is_marked = False
    for index in range(len(span) - 1):
        byte, following = span[index], span[index + 1]
        if (byte == following == 47) or (byte == 64 and words > 1):  # two slashes, or an @
            return True
        is_marked |= (byte == 35 or (byte == 45 and index > 0)) and _KINDS[following] == _DIGIT
    return words <= 6 and digits >= (3 if is_marked else 5)

"""The kernel that takes a text's bytes to its key and its signature; see `copies`."""

import numpy as np

from dvcos_jax.common.compiling import compiled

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
def _mixed(value: np.uint64) -> np.uint64:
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
        factors[slot] = _mixed(np.uint64(slot + 1)) | np.uint64(1)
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
    word = last = before_last = exact = masked = marks = zero
    digits = words = numbers = wide = 0
    for place in range(len(text) + 1):
        byte = text[place] if place < len(text) else 32
        kind = _KINDS[byte]
        if kind == _MARK:
            marks = _mixed(marks + np.uint64(byte))
            continue
        if kind >= _LETTER:
            word = (word + np.uint64(byte)) * _PRIME
            digits += kind == _DIGIT
            # Scripts without spaces take three bytes a letter. About every fourth ends a word.
            wide = 3 if byte >= 0xE0 else wide - 1
            if wide != 1 or byte % 4:
                continue
        if word:
            is_number = digits >= 5
            exact = _mixed(exact + word)
            masked = _mixed(masked + (_PRIME if is_number else word))
            numbers += is_number
            words += 1
            run = np.uint32(_mixed(word + _mixed(last + _mixed(before_last))))
            for slot in range(len(least)):
                least[slot] = min(least[slot], np.uint32(factors[slot] * run))
            before_last, last, word = last, word, zero
        digits = 2 * (byte == 35)  # After a #, three digits make a long number.
        if kind == _SYMBOL:
            exact, masked = _mixed(exact + np.uint64(byte)), _mixed(masked + np.uint64(byte))
    if not exact:
        return marks, 0
    return masked if 3 * numbers <= words else exact, words  # Else the numbers are its content.

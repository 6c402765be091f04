"""The kernel that takes a text's bytes to its key and its signature; see `copies`.

It stands apart so that only a run that hashes texts imports numba.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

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
_SHIFTS = np.uint64(31), np.uint64(29), np.uint64(32)


@register_jitable
def _mix(value: Any) -> Any:
    value = (value ^ (value >> _SHIFTS[0])) * _PRIME
    value = (value ^ (value >> _SHIFTS[1])) * _PRIME
    return value ^ (value >> _SHIFTS[2])


def hash_texts(data: np.ndarray, offsets: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the texts' keys, and their signatures, which are zeros for the short texts."""
    texts = len(offsets) - 1
    factors = _mix(np.arange(1, slots + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
    keys, sizes = np.empty(texts, np.uint64), np.empty(texts, np.int64)
    least = np.full((texts, slots), 0xFFFFFFFF, np.uint32)
    _hash(data, offsets, factors, keys, sizes, least)
    return keys, least.astype(np.uint16) * (sizes >= _FEWEST_WORDS)[:, None]


@compiled
def _hash(
    data: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    least: np.ndarray,
) -> None:
    """Fills in each text's key and its number of words, and keeps its runs' least hashes."""
    zero = np.uint64(0)
    for row in range(len(keys)):
        word = last = before_last = exact = masked = before_span = marks = zero
        words = ids = words_in_ids = wide = first_word = digits = 0
        # `start`, `first_word` and `digits` are those of the span: a run of ASCII with no space.
        start, stop = offsets[row], offsets[row + 1]
        for index in range(start, stop + 1):
            byte = np.uint64(data[index] if index < stop else 32)
            kind = _KINDS[byte]
            if kind == _MARK:
                marks = _mix(marks + byte)
                continue
            if kind >= _LETTER:
                word = (word + byte) * _PRIME
                digits += kind == _DIGIT
                if byte >= 0x80:
                    start, first_word, digits, before_span = index + 1, words, 0, masked + word
                # Scripts without spaces take three bytes a letter. About every fourth ends a word.
                wide = 3 if byte >= 0xE0 else wide - 1
                if wide != 1 or byte & 3:
                    continue
            if word:
                exact, masked = _mix(exact + word), _mix(masked + word)
                words += 1
                run = np.uint32(_mix(word + _mix(last + _mix(before_last))))
                for slot in range(len(factors)):
                    least[row, slot] = min(least[row, slot], np.uint32(factors[slot] * run))
                before_last, last, word = last, word, zero
            if kind == _SYMBOL:
                exact, masked = _mix(exact + byte), _mix(masked + byte)
                continue
            spanned = words - first_word
            if (digits >= 3 or spanned > 1) and _is_id(data, start, index, digits, spanned):
                masked = _mix(before_span + _PRIME)
                ids += 1
                words_in_ids += spanned
            start, first_word, digits, before_span = index + 1, words, 0, masked
        key = masked if 2 * ids <= words - words_in_ids else exact  # Else ids are its content.
        keys[row], sizes[row] = (key, words) if exact else (marks, 0)


@register_jitable
def _is_id(data: np.ndarray, start: int, stop: int, digits: int, words: int) -> bool:
    """Whether a span is a link, an address, a long number, a date, or like #123 or AB-123."""
    is_marked = False
    for index in range(start, stop - 1):
        byte, following = data[index], data[index + 1]
        if (byte == following == 47) or (byte == 64 and words > 1):  # two slashes, or an @
            return True
        is_marked |= (byte == 35 or (byte == 45 and index > start)) and _KINDS[following] == _DIGIT
    return words <= 6 and digits >= (3 if is_marked else 5)

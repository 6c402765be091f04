"""Parts a text's columns that are not prose, such as a channel or a product, from the others.

Saved models depend on `split` and `category_keys`: changing one needs a new format version.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from dvcos_jax.data.tables import COLUMN_BREAK, spool_texts
from dvcos_jax.text.tokenizer import tokenize

_MOST_WORDS = 4  # on average, in a column of values that repeat


class CategoryColumns(NamedTuple):
    """The `places` of such columns, in a text of `width` columns. Any other text is all prose."""

    width: int | None = None
    places: tuple[int, ...] = ()

    @classmethod
    def find(cls, sample: Sequence[str], width: int) -> "CategoryColumns":
        """Finds the columns of a few words that mostly repeat, and those of ids, dates or numbers.

        The column with the most words is always prose.

        >>> rows = [f"mail\x1eticket {n} is late\x1eT-{n}" for n in range(4)]
        >>> CategoryColumns.find(rows, 3).places
        (0, 2)
        """
        rows = [cells for text in sample if len(cells := text.split(COLUMN_BREAK)) == width]
        columns = [list(filter(None, column)) for column in zip(*rows, strict=True)]
        letters = [sum(map(str.isalpha, "".join(cells))) for cells in columns]
        places = (at for at, cells in enumerate(columns) if cells and _is_category(cells))
        return cls(width, tuple(at for at in places if letters[at] < max(letters)))

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "CategoryColumns":
        return cls(fields["text_width"], tuple(fields.get("category_columns", ())))

    def split(self, text: str) -> tuple[str, list[str]]:
        """Returns the prose, and names for the other columns' values and for the words in those.

        >>> CategoryColumns(2, (1,)).split("It jams\x1eLaser Pro")
        ('It jams', ['laser pro (column 2)', 'laser (column 2)', 'pro (column 2)'])
        """
        if not self.places or len(cells := text.split(COLUMN_BREAK)) != self.width:
            return text, []
        names = []
        for place in self.places:
            words = [word for word in tokenize(cells[place]) if any(map(str.isalnum, word))]
            whole = " ".join(cells[place].casefold().split())
            names += [f"{part} (column {place + 1})" for part in (whole, *words) if part]
        prose = (cell for place, cell in enumerate(cells) if place not in self.places)
        return COLUMN_BREAK.join(prose), list(dict.fromkeys(names))

    def prose(self, texts: Sequence[str]) -> Sequence[str]:
        return spool_texts(self.split(text)[0] for text in texts) if self.places else texts

    def values(self, texts: Sequence[str]) -> list[list[str]] | None:
        return [self.split(text)[1] for text in texts] if self.places else None


def category_keys(names: Sequence[str]) -> np.ndarray:
    return np.fromiter((crc32(name.encode(errors="surrogatepass")) for name in names), np.uint32)


def _is_category(cells: list[str]) -> bool:
    # A script that has no spaces gets a word for every few characters.
    words = sum(max(len(cell.split()), len(cell) // 12) for cell in cells) / len(cells)
    are_codes = sum(map(_is_code, cells)) > 0.9 * len(cells)
    repeats = 2 * len(set(cells)) <= len(cells)
    return words <= _MOST_WORDS and (repeats or are_codes)


def _is_code(cell: str) -> bool:
    """Whether it has digits, and no word of its own that is longer than a unit or a month's."""
    has_digit = [any(map(str.isdigit, part)) for part in cell.split()]
    parts = zip(cell.split(), has_digit, strict=True)
    return any(has_digit) and all(has or (len(part) <= 3 and part.isascii()) for part, has in parts)

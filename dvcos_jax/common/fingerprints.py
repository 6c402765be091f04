"""Short hashes of texts, by which a model knows its training texts without keeping them."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np

_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r\x1c\x1d\x1e\x1f", b" " * 9)  # where `str.split` cuts


def fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Hashes each text to 64 bits, whatever its letter case, spacing and sentence marks."""
    return np.frombuffer(b"".join(sha256(_bare(text)).digest()[:8] for text in texts), "<u8")


def _bare(text: str) -> bytes:
    """Drops a text's case, spacing and marks. A text of nothing but marks keeps them.

    The marks are removed from bytes, which is far quicker than from a string.
    """
    text = text.lower()
    unmarked = text.encode(errors="surrogatepass").translate(_TO_SPACES, b".,;:!?'\"")
    if text.isascii() and (bare := unmarked.strip()):  # This spares a list of all the words.
        while b"  " in bare:
            bare = bare.replace(b"  ", b" ")
        return bare
    words = unmarked.decode(errors="surrogatepass").split() or text.split()
    return " ".join(words).encode(errors="surrogatepass")

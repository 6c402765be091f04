"""Scales the rows of a sparse matrix."""

import numpy as np
from scipy import sparse


def row_lengths(rows: sparse.csr_array) -> np.ndarray:
    return np.sqrt(rows.power(2).sum(axis=1))


def divide_rows(rows: sparse.csr_array, divisors: np.ndarray) -> None:
    """Divides each row by its number, in place."""
    rows.data /= np.repeat(divisors, np.diff(rows.indptr))

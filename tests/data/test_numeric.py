"""A column of numbers that a spreadsheet has totalled."""

import warnings

import pytest

from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.data.numeric import read_numbers
from dvcos_jax.data.records import Row


def read(cells):
    rows = [Row(f"line {line}", [cell]) for line, cell in enumerate(cells.split(), 2)]
    return read_numbers(rows, cells.split(), ",")


@pytest.mark.parametrize("cells", ["4 5 3 12", "-4 -5 -3 -12", "400.4 500.4 300.4 1201"])
def test_a_last_row_that_holds_the_total_is_kept_with_a_warning(cells):
    with pytest.warns(DvcosWarning, match="line 5: .* is the sum of the numbers above it"):
        assert read(cells) == list(map(float, cells.split()))


@pytest.mark.parametrize("cells", ["3", "0 0 0", "1 2 3", "1 -1 1 1", "4 5 3 40", "12 4 5 3"])
def test_an_ordinary_last_row_gets_no_warning(cells):
    with warnings.catch_warnings(action="error"):
        assert read(cells) == list(map(float, cells.split()))

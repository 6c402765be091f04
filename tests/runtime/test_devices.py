import io
import time

import jax
import pytest
from tqdm import tqdm

from dvcos_jax.runtime.devices import exclude_compile_time


def test_a_bars_clock_stands_still_once_for_nested_compiling():
    @jax.jit
    def slow_to_trace(x):
        time.sleep(0.3)
        return x + 1

    with exclude_compile_time(tqdm(total=2, file=io.StringIO())) as bar:
        jax.jit(lambda x: slow_to_trace(x) * 2)(1)
        time.sleep(0.1)
        assert 0.1 <= bar.format_dict["elapsed"] < 0.35


def test_a_quiet_bar_is_left_alone():
    with exclude_compile_time(tqdm(total=2, disable=True)):
        assert jax.jit(lambda x: x + 3)(1) == pytest.approx(4)

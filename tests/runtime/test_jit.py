import gc
import weakref

import numba
import numpy as np

from dvcos_jax.runtime import jit


def test_compiling_a_kernel_keeps_no_array_of_its_caller():
    @numba.njit(nogil=True)
    def kernel(values):
        jit.store(values, 0, max(jit.load(values, 0, 8) + 1, min(len(values), 2)))

    def caller():
        values = np.arange(8, dtype=np.float32)
        kernel(values)
        assert values.tolist() == [2, 2, 3, 4, 5, 6, 7, 8]
        return weakref.ref(values)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()


def test_other_peoples_functions_still_compile():
    @numba.njit
    def double(number):
        with numba.objmode(text_length="int64"):
            text_length = len(str(number).zfill(3))
        return 2 * text_length

    assert double(7) == 6

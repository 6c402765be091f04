"""One seed gives one model, on any number of cores."""

import os
import subprocess
import sys

import pytest

FIT = """
import os, sys
if sys.argv[2] == "1":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numpy as np
from dvcos_jax import DocClassifier
words = np.random.default_rng(0).zipf(1.2, (200, 60)) % 5000
texts = [" ".join(f"w{word + n % 3}" for word in row) for n, row in enumerate(words)]
DocClassifier(epochs=3).fit(texts, [n % 3 for n in range(200)]).save(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="It chooses cores as Linux does.")
def test_the_default_model_does_not_depend_on_the_number_of_threads(tmp_path):
    """XLA takes its number of threads from NPROC. The arrays' file is named by its checksum."""
    for threads in ("1", "8"):
        environment = os.environ | {"NPROC": threads, "PJRT_NPROC": threads}
        del environment["JAX_DISABLE_MOST_OPTIMIZATIONS"]
        subprocess.run(
            [sys.executable, "-c", FIT, tmp_path / threads, threads], env=environment, check=True
        )
    assert len({path.name for path in tmp_path.glob("*/*.safetensors")}) == 1

"""The example that downloads its encoder, which the offline tests replace with a tiny one."""

import subprocess
import sys
from pathlib import Path

import numpy as np


def test_the_own_loop_learns_both_tasks():
    example = Path(__file__).parents[1] / "examples" / "own_loop.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    losses = np.array([line.split()[1:3] for line in printed.splitlines()], float)
    assert (losses[0] > 0.3).all()
    assert (losses[-10:] < 0.1).all()

"""Runs one script after another as `python -m` would, in a process that has the libraries loaded.

A line of standard input names a script, its flags, a working folder and a file for what it prints.
The exit status is the answer.
"""

import concurrent.futures
import json
import os
import runpy
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

from absl import flags

from dvcos_jax.data import benchmarks
from dvcos_jax.runtime.process import defer_garbage_collection

# The toy benchmarks are far smaller than the real ones.
for sizes in (benchmarks.IMDB_SIZES, benchmarks.POLARITY_SIZES, benchmarks.NEWSGROUPS_SIZES):
    sizes.clear()


def run(script, arguments):
    sys.argv = [script, *arguments]
    try:
        with warnings.catch_warnings():
            runpy.run_module(f"experiments.{script}", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
        return int(bool(ending.code))
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        forget_script()
    return 0


def forget_script():
    """Removes the script's flags, and its modules with all their state."""
    for name in [name for name in sys.modules if name.startswith("experiments")]:
        del sys.modules[name]
    flags.FLAGS.unparse_flags()
    for module, defined in flags.FLAGS.flags_by_module_dict().items():
        if "experiments" in module:
            for flag in list(defined):
                delattr(flags.FLAGS, flag.name)


def serve():
    # A script's own pool of processes must accept the toy benchmarks too.
    pool = concurrent.futures.ProcessPoolExecutor
    start = {"initializer": runpy.run_path, "initargs": (__file__,)}
    concurrent.futures.ProcessPoolExecutor = partial(pool, **start)
    answers = os.fdopen(os.dup(1), "w")
    for script, arguments, folder, log in map(json.loads, sys.stdin):
        os.chdir(folder)
        for number, ending in ((1, "out"), (2, "err")):
            with Path(f"{log}.{ending}").open("w") as file:
                os.dup2(file.fileno(), number)
        status = run(script, arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        print(status, file=answers, flush=True)


if __name__ == "__main__":
    with defer_garbage_collection():
        serve()

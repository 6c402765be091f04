"""The entry point: runs a command, and turns faults into one line on standard error."""

import atexit
import gc
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dvcos_jax.cli.distributing import joining
from dvcos_jax.cli.options import COMMANDS, parser
from dvcos_jax.cli.settings import with_flags
from dvcos_jax.common import processes
from dvcos_jax.common.allocator import keep_freed_memory
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.importing import import_quickly
from dvcos_jax.common.progress import say

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `dvcos` in this process, and returns its status. Wrong flags raise `SystemExit`."""
    status = _run(parser().parse_args(arguments))
    if status and processes.several():  # JAX would wait at the exit for those who wait for us
        sys.stderr.flush()
        os._exit(status)
    return status


def _run(options: Namespace) -> int:
    atexit.register(gc.freeze)  # or Python spends half a second on garbage as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        if options.command == "multitask":
            keep_freed_memory()
        with joining(options), warnings.catch_warnings():
            module = import_quickly(f"dvcos_jax.cli.{_module(options)}")
            warnings.simplefilter("always", DvcosWarning)
            warnings.showwarning = partial(_show_warning, options.command)
            getattr(module, options.command)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except DvcosError as error:
        say(f"dvcos: error: {with_flags(str(error), options.command)}")
        return 1
    except OSError as error:
        say(f"dvcos: error: {error}")
        return 1
    except MemoryError:
        lower = (
            "--micro-batch-tokens"
            if options.command == "multitask"
            else "--dimensions or --max-ngram"
        )
        say(f"dvcos: error: Out of memory. Lower {lower}, or use fewer texts.")
        return 1
    except KeyboardInterrupt:
        again = ". Repeat the command to resume from its last checkpoint."
        say("dvcos: interrupted" + again * (options.command in ("train", "multitask")))
        return 130
    return 0


def _module(options: Namespace) -> str:
    """Each kind of model has its own, so that a command imports only that half of the library."""
    if options.command in ("evaluate", "predict", "plot"):
        from dvcos_jax.common import storage

        if storage.kind_of(options.model) == storage.MULTITASK:
            return "multitasking"
        if getattr(options, "task", None):
            storage.read_manifest(Path(options.model))
            raise DvcosError(f"{options.model} is not a multitask model. Leave out --task.")
    return COMMANDS[options.command].module


def _show_warning(command: str, message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"dvcos: warning: {with_flags(str(message), command)}")

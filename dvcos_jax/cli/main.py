"""Runs a `dvcos` command, and turns its faults into one line on standard error."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from functools import partial
from typing import Any

from dvcos_jax.cli.flags import join_processes, with_flags
from dvcos_jax.cli.options import COMMANDS, parser
from dvcos_jax.common.errors import DvcosError, DvcosWarning, escape_line, escaping_stdout
from dvcos_jax.common.progress import say
from dvcos_jax.runtime import process
from dvcos_jax.runtime.process import defer_garbage_collection, import_quickly, keep_freed_memory
from dvcos_jax.runtime.resources import is_out_of_memory

__all__ = ["main"]
_LESS_MEMORY = {
    "train": "Lower --dimensions, --max-ngram or --max-vocabulary, or use fewer texts.",
    "multitask": "Lower --micro-batch-tokens or --max-length, or pass --remat.",
}
_HOST_MEMORY = "Free some, or give fewer or shorter texts at a time."
_DEVICE_MEMORY = "Free some, or pass --backend cpu. BERT leaves a GPU alone with JAX_PLATFORMS=cpu."


class _Stopped(BaseException):
    """Unwinds the command when a signal asks it to end. Its one argument is the signal's number."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `dvcos` in this process, and returns its status. Wrong flags raise `SystemExit`."""
    commands = parser()
    typed = sys.argv[1:] if arguments is None else list(arguments)
    whole, recorded = typed, dict[str, Any]()
    if any(argument.partition("=")[0] == "--repeat" for argument in typed):
        from dvcos_jax.cli import repeat  # This imports NumPy, which --help must not.

        try:
            whole, recorded = repeat.expand(typed)
        except DvcosError as error:
            say(f"dvcos: error: {with_flags(str(error), typed[0])}")
            return 1
    options, unknown = commands.parse_known_args(whole)
    options.arguments, options.recorded = whole, recorded
    if unknown:  # These may be files' names, which argparse would print as they are.
        commands.error(escape_line(f"unrecognized arguments: {' '.join(unknown)}"))
    status = _run(options)
    if status and process.is_distributed():
        # At a normal exit JAX would wait for the other processes, which are waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    return status


def _run(options: Namespace) -> int:
    """Runs the parsed command, reports its faults, and returns the exit status."""
    atexit.register(gc.freeze)  # or Python searches for garbage as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        tunes = vars(options).get("fine_tune", vars(options).get("preset") == "few-shot")
        if tunes or options.command == "multitask":
            keep_freed_memory()
        with (
            _unwinding_on_signals(),
            join_processes(options),
            escaping_stdout(),
            warnings.catch_warnings(),
            defer_garbage_collection(),
        ):
            module = import_quickly(f"dvcos_jax.cli.{_module(options)}")
            warnings.simplefilter("always", DvcosWarning)
            warnings.showwarning = partial(_show_warning, options.command)
            with chdir(options.recorded["directory"]) if options.recorded else nullcontext():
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
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        remedy = _HOST_MEMORY if isinstance(error, MemoryError) else _DEVICE_MEMORY
        say(f"dvcos: error: Out of memory. {_LESS_MEMORY.get(options.command, remedy)}")
        return 1
    except _Stopped as stopped:
        return 128 + int(stopped.args[0])
    except KeyboardInterrupt:
        if getattr(options, "tune", None) is not None:
            say("dvcos: interrupted. --tune keeps no checkpoint, so the search starts anew.")
        elif options.command in ("train", "multitask"):
            say("dvcos: interrupted. Repeat the command to resume from its last checkpoint.")
        else:
            say("dvcos: interrupted")
        return 130
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP remove half-written files, as Ctrl-C does.

    A signal that the caller handles or ignores, as `nohup` does, is left alone.
    """

    def stop(number: int, _: Any) -> None:
        raise _Stopped(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _module(options: Namespace) -> str:
    """Returns the name of the module in `dvcos_jax.cli` that runs the command.

    Document vectors and multitask models each have their own, so that a command imports only the
    part of the library that it needs.
    """
    if options.command in ("evaluate", "predict", "serve", "plot", "shrink"):
        from dvcos_jax.common import model_folder

        is_multitask = model_folder.is_multitask(options.model)
        # These ask only for a label or a number for each text, which every model gives alike.
        flags = (
            getattr(options, name, None) for name in ("against", "wrong", "rename", "unlabeled")
        )
        if is_multitask and options.command not in ("predict", "serve") and not any(flags):
            return "multitask"
        if getattr(options, "task", None) and not (
            is_multitask or getattr(options, "against", None)
        ):
            model_folder.read_manifest(options.model)
            raise DvcosError(f"{options.model} is not a multitask model. Leave out --task.")
    return COMMANDS[options.command].module


def _show_warning(command: str, message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"dvcos: warning: {with_flags(str(message), command)}")

"""Lets `train` and `multitask` run as several processes, under `jax.distributed`."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from dvcos_jax.common import processes
from dvcos_jax.common.errors import DvcosError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def add_distributed_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("several processes (run the command in each)").add_argument
    add(
        "--distributed",
        action="store_true",
        help="find the others on a TPU pod, or under Slurm or MPI with one task for each GPU",
    )
    add("--coordinator", metavar="HOST:PORT", help="or name them: a free port on process 0's host")
    add("--processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="K", help="this one's number, from 0")


@contextmanager
def joining(options: argparse.Namespace) -> Iterator[None]:
    """Waits for the other processes, if the flags ask for any. Only the first prints results."""
    named = [getattr(options, name, None) for name in ("coordinator", "processes", "process_id")]
    any_named = any(value is not None for value in named)
    if not (any_named or getattr(options, "distributed", False)):
        yield
        return
    how = _by_name(options) if any_named else {}
    import jax

    try:
        jax.distributed.initialize(**how)
    except (ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DvcosError(
            f"Cannot join the other processes: {cause}. Outside a TPU pod, Slurm or MPI, give each "
            f"process --coordinator, --processes and --process-id."
        ) from error
    # The collectives' own code writes to standard output, which must hold only results.
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as results:  # noqa: PTH123
        os.dup2(2, 1)
        with redirect_stdout(results if processes.is_first() else None):
            yield


def _by_name(options: argparse.Namespace) -> dict[str, Any]:
    """Checks the three flags that name the processes, and returns them as JAX's arguments."""
    address, count, number = options.coordinator, options.processes, options.process_id
    if None in (address, count, number):
        raise DvcosError("--coordinator, --processes and --process-id go together. Give all three.")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise DvcosError(f"--coordinator must be as in 10.0.0.1:8476, not {address!r}.")
    if not 0 <= number < count:
        raise DvcosError(f"--process-id must be from 0 to one less than --processes, not {number}.")
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": number,
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": address if host in _LOOPBACK else None,
    }

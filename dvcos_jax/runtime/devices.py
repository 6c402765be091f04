"""JAX's devices as one axis, over which an array is split or repeated, and its time to compile."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from dvcos_jax.common.errors import DvcosError

AXIS = "devices"
SPLIT, REPEATED = PartitionSpec(AXIS), PartitionSpec()
_BARS: list[tqdm] = []
_SPANS: list[tuple[float, float]] = []  # of compiling, in order, and with no overlap
_LOCK = Lock()


def mesh_of(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


def split(mesh: Mesh, part_of: Callable[[int], Any]) -> Any:
    """Builds a tree of arrays whose first axes are split over the devices.

    `part_of` takes a device's place in the mesh to its part of the tree.
    A process makes only the parts of its own devices, one at a time. They must have one shape.
    """
    parts = [
        jax.device_put(part_of(place), device)
        for place, device in enumerate(mesh.devices)
        if device.process_index == jax.process_index()
    ]

    def joined(*arrays: jax.Array) -> jax.Array:
        rows, *rest = arrays[0].shape
        # On one device, JAX returns a result as repeated, and would compile again to take it back.
        sharding = NamedSharding(mesh, SPLIT if mesh.size > 1 else REPEATED)
        shape = mesh.size * rows, *rest
        return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

    return jax.tree.map(joined, *parts)


def repeat(mesh: Mesh, tree: Any) -> Any:
    """Puts a whole copy on each device. Every process must give the same values."""
    sharding = NamedSharding(mesh, REPEATED)

    def repeated(array: Any) -> jax.Array:
        copies = [jax.device_put(array, device) for device in mesh.local_devices]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, copies)

    return jax.tree.map(repeated, tree)


def own_copy(tree: Any) -> Any:
    """Returns this process's own copy of repeated arrays, which it can use without the others."""
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def gather(array: jax.Array) -> np.ndarray:
    """Brings a split array to the host of every process. All of them must call this."""
    if array.is_fully_addressable:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def describe(devices: Sequence[Any]) -> str:
    """Names the devices for a message, as in "4 x cpu in 2 processes"."""
    kinds = Counter(device.device_kind for device in devices)
    processes = len({device.process_index for device in devices})
    names = ", ".join(f"{count} x {kind}" if count > 1 else kind for kind, count in kinds.items())
    return f"{names} in {processes} processes" if processes > 1 else names


def require_device_memory(device: Any, size: float, purpose: str, remedy: str) -> None:
    """Refuses work that will not fit on an accelerator. For a CPU, use `require_memory`."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    if limit and size > limit:
        raise DvcosError(
            f"{purpose} needs about {size / 2**30:,.1f} GiB on each {device.device_kind}, which "
            f"has {limit / 2**30:,.1f} GiB. {remedy}"
        )


@contextmanager
def exclude_compile_time(bar: tqdm) -> Iterator[tqdm]:
    """Opens a bar whose clock stands still while JAX traces or compiles a function."""
    _listen()
    with bar:
        if bar.disable:
            yield bar
            return
        _BARS.append(bar)
        try:
            yield bar
        finally:
            with _LOCK:
                _BARS[:] = [other for other in _BARS if other is not bar]
                _SPANS.clear()


@cache
def _listen() -> None:
    jax.monitoring.register_event_time_span_listener(_discount_span)


def _discount_span(event: str, start_time: float, end_time: float, **_: Any) -> None:
    """Moves the bars' clocks on. Spans nest, and threads compile at once, so each counts once."""
    if not (_BARS and event.startswith("/jax/core/compile/")):
        return
    with _LOCK:
        counted = 0.0
        while _SPANS and _SPANS[-1][1] > start_time:
            start, end = _SPANS.pop()
            counted += end - start
            start_time, end_time = min(start, start_time), max(end, end_time)
        _SPANS.append((start_time, end_time))
        for bar in _BARS:
            bar.start_t += end_time - start_time - counted
            bar.last_print_t += end_time - start_time - counted

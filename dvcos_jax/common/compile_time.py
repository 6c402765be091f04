"""Leaves the time in which JAX compiles out of a progress bar's rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import jax
from tqdm import tqdm

_BARS: list[tqdm] = []
_SPANS: list[tuple[float, float]] = []  # of compiling, in order, and with no overlap
_LOCK = Lock()


@contextmanager
def without_compiling(bar: tqdm) -> Iterator[tqdm]:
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
    jax.monitoring.register_event_time_span_listener(_leave_out)


def _leave_out(event: str, start_time: float, end_time: float, **_: Any) -> None:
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

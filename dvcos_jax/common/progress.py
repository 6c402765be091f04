"""Reports progress on standard error.

tqdm is imported where it is used, so that `dvcos --help` does not wait for it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from dvcos_jax.common.errors import escape, escape_line

if TYPE_CHECKING:
    from tqdm import tqdm


def say(message: str, verbose: bool = True) -> None:
    if verbose and "tqdm" in sys.modules:
        from tqdm import tqdm

        tqdm.write(escape(message), file=sys.stderr)  # above the bar, if there is one
    elif verbose:
        print(escape(message), file=sys.stderr)


def duration(seconds: float) -> str:
    """Words an estimate of a time.

    >>> duration(20), duration(200), duration(9000)
    ('under a minute', 'about 3 minutes', 'about 2.5 hours')
    """
    if seconds < 55:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 5400:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.1f} hours"


@contextmanager
def epoch_bar(done: int, epochs: int, verbose: bool) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each epoch's loss. The bar shows it, and the time left."""
    line = "Training vectors {bar:20} epoch {n}/{total}{postfix}, {remaining} left"
    # The first epoch compiles, so the time left soon forgets it.
    with _bar(epochs, verbose, 2, initial=done, bar_format=line, smoothing=0.7) as bar:

        def advance(loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update()

        yield advance


def step_bar(done: int, steps: int, verbose: bool) -> "tqdm":
    """Returns a bar over training steps, of which some may be `done` already."""
    line = "Training {bar:20} step {n}/{total}{postfix}, {remaining} left"
    return _bar(steps, verbose, initial=done, bar_format=line, smoothing=0.1)


def text_bar(texts: int, verbose: bool) -> "tqdm":
    """Returns a bar over texts, which shows only if the work is slow, and is cleared at its end."""
    return _bar(texts, verbose, delay=2, leave=False, unit=" texts")


def fitting_bar(fits: int, verbose: bool, work: str = "Fitting") -> "tqdm":
    """Returns such a bar over whole fits, or other `work`. It moves by shares of a fit."""
    line = work + " {bar:20} {percentage:.0f}%, {remaining} left"
    return _bar(fits, verbose, delay=2, leave=False, bar_format=line, smoothing=0)


def _bar(total: int, verbose: bool, pause: float = 10, **style: Any) -> "tqdm":
    """Returns a bar. Where the output is no terminal, it is drawn once in `pause` seconds."""
    pause = 0.1 if sys.stderr.isatty() else pause
    return _bar_class()(total=total, disable=not verbose, mininterval=pause, **style)


@cache  # tqdm starts a thread for each of its subclasses.
def _bar_class() -> Any:
    from tqdm import tqdm

    class EscapingBar(tqdm):
        def __str__(self) -> str:  # A postfix may hold the names of the user's tasks.
            return escape_line(super().__str__())

    return EscapingBar

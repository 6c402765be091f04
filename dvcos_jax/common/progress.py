"""Reports progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from dvcos_jax.common.errors import escape, escape_line


def say(message: str, verbose: bool = True) -> None:
    if verbose:
        tqdm.write(escape(message), file=sys.stderr)  # above the bar, if there is one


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
    with tqdm(
        initial=done,
        total=epochs,
        bar_format="Training vectors {bar:20} epoch {n}/{total}{postfix}, {remaining} left",
        disable=not verbose,
        mininterval=0.1 if sys.stderr.isatty() else 2,
        smoothing=0.7,  # the first epoch compiles, so the time left soon forgets it
    ) as bar:

        def advance(loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update()

        yield advance


class _StepBar(tqdm):
    """A bar whose postfix holds the names of the user's tasks."""

    def __str__(self) -> str:
        return escape_line(super().__str__())


def step_bar(done: int, steps: int, verbose: bool) -> tqdm:
    """Returns a bar over training steps, of which some may be `done` already."""
    return _StepBar(
        initial=done,
        total=steps,
        bar_format="Training {bar:20} step {n}/{total}{postfix}, {remaining} left",
        disable=not verbose,
        mininterval=0.1 if sys.stderr.isatty() else 10,
        smoothing=0.1,
    )


def text_bar(texts: int, verbose: bool) -> tqdm:
    """Returns a bar over texts, which shows only if the work is slow, and is cleared at its end."""
    return _passing_bar(texts, verbose, unit=" texts")


def fitting_bar(fits: int, verbose: bool) -> tqdm:
    """Returns such a bar over whole fits of the regressions. It moves by shares of a fit."""
    bar_format = "Fitting {bar:20} {percentage:.0f}%, {remaining} left"
    return _passing_bar(fits, verbose, bar_format=bar_format, smoothing=0)


def _passing_bar(total: int, verbose: bool, **style: Any) -> tqdm:
    pause = 0.1 if sys.stderr.isatty() else 10
    return tqdm(total=total, disable=not verbose, delay=2, leave=False, mininterval=pause, **style)

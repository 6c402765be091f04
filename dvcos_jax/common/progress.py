"""Reports progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_BAR = "Training vectors {bar:20} epoch {n}/{total}{postfix}, {remaining} left"


def say(message: str, verbose: bool = True) -> None:
    if verbose:
        tqdm.write(message, file=sys.stderr)  # above the bar, if there is one


@contextmanager
def epoch_bar(done: int, epochs: int, verbose: bool) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each epoch's loss. The bar shows it, and the time left."""
    with tqdm(
        initial=done,
        total=epochs,
        bar_format=_BAR,
        disable=not verbose,
        mininterval=0.1 if sys.stderr.isatty() else 2,
        smoothing=0.7,  # the first epoch compiles, so the time left soon forgets it
    ) as bar:

        def advance(loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update()

        yield advance


def step_bar(done: int, steps: int, verbose: bool) -> tqdm:
    """Returns a bar over training steps, of which some may be `done` already."""
    return tqdm(
        initial=done,
        total=steps,
        bar_format="Training {bar:20} step {n}/{total}{postfix}, {remaining} left",
        disable=not verbose,
        mininterval=0.1 if sys.stderr.isatty() else 10,
        smoothing=0.1,
    )

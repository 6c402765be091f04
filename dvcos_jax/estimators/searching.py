"""Searches for better settings within a time, one change after another.

Each trial is a fit that holds out all its folds, so every text scores every candidate, and two
candidates are compared text by text. A search has time for about ten trials. That is too few for a
library's sampler to learn from, so the changes come in a fixed order, the most promising first.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.settings.declaring import declared

Changes = dict[str, Any]
# Takes the settings, the most labelled texts and a check of the time, and gives each text's loss.
Trial = Callable[[Changes, int, Callable[..., None]], np.ndarray]

# A setting takes its next value only while the last one helped.
_LADDERS: tuple[tuple[str, tuple[Any, ...]], ...] = (
    ("C", (3.0, 10.0, 30.0)),
    ("C", (0.3, 0.1)),
    ("max_ngram", (4, 5)),
    ("max_ngram", (2, 1)),
    ("epochs", (20, 40)),
    ("dimensions", (256, 512)),
    ("features", ("bag",)),
    ("alpha", (6.0,)),
    ("alpha", (3.0,)),
    ("dimensions", (64, 32)),
    ("negatives", (5,)),
)
# These go back to their defaults, unless the values that they were given do better.
_ONLY_RESTORED = ("objective", "solver", "min_documents", "learning_rate", "noise_exponent")
_FOR_THE_BAG = ("C", "max_ngram", "features")  # The others change only the vectors.
_FIRST_SAMPLE, _GROWTH = 250, 4
_TRIALS = 10  # that a sample must leave time for
_LEAST_GAIN = 0.003  # as a share of the loss; a smaller one is not worth a slower model
_SLOWER = 2  # how many times as long as the last trial the next may take
_CLEARLY = 2.5  # standard errors, which allows for choosing the best of about ten


class _OutOfTime(Exception):
    pass


def searched(settings: SupervisedSettings) -> list[str]:
    """Names the settings that a search may change."""
    if settings.vectors is not None:
        return ["C"]
    names = dict.fromkeys([*(name for name, _ in _LADDERS), *_ONLY_RESTORED])
    if callable(settings.objective):
        del names["objective"], names["solver"]
    if settings.sequence_epochs:  # The network needs the vectors.
        del names["features"]
    return list(names)


def search(settings: SupervisedSettings, trial: Trial, texts: int, seconds: float) -> Changes:
    """Returns a value for each searched setting: the defaults, or values that clearly beat them."""
    defaults = {name: declared(settings)[name].default for name in searched(settings)}
    start = {name: getattr(settings, name) for name in defaults}
    trials = _Trials(trial, time.perf_counter() + seconds, settings.verbose)
    try:
        usual = trials.choose_sample(defaults, texts, seconds / _TRIALS)
    except _OutOfTime:
        raise DvcosError(
            f"One trial takes more than {seconds:g} s. Give the search more time."
        ) from None
    best, least = defaults, usual

    def improves(candidate: Changes) -> bool:
        nonlocal best, least
        if candidate.get("features") == "bag":
            candidate = defaults | {name: candidate[name] for name in _FOR_THE_BAG}
        losses = trials.losses(candidate, defaults)
        if losses is None or losses.mean() >= (1 - _LEAST_GAIN) * least.mean():
            return False
        best, least = candidate, losses
        return True

    try:
        if start != defaults:
            improves(start)
            start = defaults
        for name, values in _ladders(lambda: best, defaults):
            all(improves(best | {name: value}) for value in values if value != best[name])
    except _OutOfTime:
        say("Tuning: the time is up", settings.verbose)
        if start != defaults:
            message = "The search had no time to try the settings that it was given. Give it more."
            warnings.warn(message, DvcosWarning, stacklevel=3)
    gains = usual - least
    return best if gains.mean() > _CLEARLY * gains.std() / len(gains) ** 0.5 else defaults


def _ladders(best: Callable[[], Changes], defaults: Changes) -> Iterator[tuple[str, Any]]:
    """Yields the ladders that can still matter. A setting that has moved is not turned back."""
    moved_from = dict(best())
    for name, values in _LADDERS:
        has_use = name in _FOR_THE_BAG or best().get("features") != "bag"
        if name in defaults and has_use and best()[name] == moved_from[name]:
            yield name, values


class _Trials:
    """Runs the trials on one sample, and starts none that the time would cut short."""

    def __init__(self, trial: Trial, deadline: float, verbose: bool) -> None:
        self._trial, self._deadline, self._verbose = trial, deadline, verbose
        self._size = 0
        self._last_seconds = 0.0

    def choose_sample(self, defaults: Changes, texts: int, allowed: float) -> np.ndarray:
        """Grows the sample until a trial takes the `allowed` seconds, and returns its losses."""
        self._size = min(_FIRST_SAMPLE, texts)
        losses = self._run(defaults)
        growth: float = _GROWTH  # The first trial also loads and compiles, so its time says little.
        if time.perf_counter() + _GROWTH * self._last_seconds > self._deadline:
            growth = 1
        while growth > 1.5 and self._size < texts:
            self._size = min(int(growth * self._size), texts)
            losses = self._run(defaults)
            growth = min(allowed / self._last_seconds, _GROWTH)
        told = f"Tuning on {self._size:,} of {texts:,} labelled texts. The defaults' loss"
        say(f"{told} is {losses.mean():#.4g}", self._verbose)
        return losses

    def losses(self, candidate: Changes, defaults: Changes) -> np.ndarray | None:
        """Returns `None` for settings that cannot train."""
        if time.perf_counter() + _SLOWER * self._last_seconds > self._deadline:
            raise _OutOfTime
        told = ", ".join(f"{k}={value}" for k, value in candidate.items() if value != defaults[k])
        try:
            losses = self._run(candidate)
        except DvcosError as error:
            say(f"  {told}: {error}", self._verbose)
            return None
        say(f"  {told}: {losses.mean():#.4g}", self._verbose)
        return losses

    def _run(self, candidate: Changes) -> np.ndarray:
        started = time.perf_counter()
        losses = self._trial(candidate, self._size, self._check_time)
        self._last_seconds = time.perf_counter() - started
        return losses

    def _check_time(self, _: Any = None) -> None:
        if time.perf_counter() > self._deadline:
            raise _OutOfTime

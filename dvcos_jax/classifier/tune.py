"""Searches for better settings within a time, one change after another.

Each trial is a fit that holds out all its folds, so every text scores every candidate, and two
candidates are compared text by text. A search has time for about ten trials. That is too few for a
library's sampler to learn from, so the changes come in a fixed order, the most promising first.
"""

import time
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.classifier.fit import FitRun, fit
from dvcos_jax.classifier.pretrained import sharing_encoders
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.settings.fields import POSITIVE, declared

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
_FOR_THE_BAG = {"C", "max_ngram", "features"}  # The others change only the vectors.
_FIRST_SAMPLE, _GROWTH = 250, 4
_TRIALS = 10  # that a sample must leave time for
_LEAST_GAIN = 0.003  # as a share of the loss; a smaller one is not worth a slower model
_SLOWER = 2  # how many times as long as the last trial the next may take
_CLEARLY = 2.5  # standard errors, which allows for choosing the best of about ten


class _OutOfTime(Exception):
    pass


def tune(
    dataset: Dataset,
    settings: SupervisedSettings,
    seed: int,
    seconds: float,
    stated: Collection[str] = (),
) -> Changes:
    """Does `search`, with cross-validated fits to a sample of the dataset as its trials."""
    POSITIVE.check("seconds", seconds)

    def trial(changes: Changes, size: int, check_time: Callable[..., None]) -> np.ndarray:
        # Fine-tuning would take the whole time, and no searched setting changes it.
        candidate = replace(settings, **changes, fine_tune=False, verbose=False)
        run = FitRun(seed, callback=check_time, cross_validate=True)
        with warnings.catch_warnings(action="ignore", category=DvcosWarning):
            model = fit(dataset.sample(size, seed), candidate, run)
        assert model.out_of_fold is not None
        return model.labels.losses(model.out_of_fold)

    with sharing_encoders():
        return search(settings, trial, len(dataset.labelled), seconds, stated)


def searchable(settings: SupervisedSettings, stated: Collection[str] = ()) -> list[str]:
    """Names the settings that a search may change: those at their defaults, and not `stated`."""
    names = ["C"] if settings.vectors is not None else dict.fromkeys(name for name, _ in _LADDERS)
    is_own = {
        n for n in names if n in stated or getattr(settings, n) != declared(settings)[n].default
    }
    # The bag alone has no use for a sequence network, nor for the user's settings of the vectors.
    if settings.sequence_epochs or callable(settings.objective) or is_own - _FOR_THE_BAG:
        is_own.add("features")
    if settings.features == "bag":
        names = [name for name in names if name in _FOR_THE_BAG]
    return [name for name in names if name not in is_own]


def search(
    settings: SupervisedSettings,
    trial: Trial,
    texts: int,
    seconds: float,
    stated: Collection[str] = (),
) -> Changes:
    """Returns a value for each searched setting: the defaults, or values that clearly beat them."""
    defaults = {name: getattr(settings, name) for name in searchable(settings, stated)}
    if not defaults:
        raise DvcosError("Every setting that a search could change is set. Leave some out.")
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
            candidate = defaults | {
                name: candidate[name] for name in _FOR_THE_BAG & defaults.keys()
            }
        losses = trials.losses(candidate, defaults)
        if losses is None or losses.mean() >= (1 - _LEAST_GAIN) * least.mean():
            return False
        best, least = candidate, losses
        return True

    try:
        for name, values in _ladders(lambda: best, defaults):
            all(improves(best | {name: value}) for value in values if value != best[name])
    except _OutOfTime:
        say("Tuning: the time is up", settings.verbose)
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
        sample = f"{self._size:,} of {texts:,} labelled texts"
        say(f"Tuning on {sample}. The first loss is {losses.mean():#.4g}", self._verbose)
        return losses

    def losses(self, candidate: Changes, defaults: Changes) -> np.ndarray | None:
        """Returns `None` for settings that cannot train."""
        if time.perf_counter() + _SLOWER * self._last_seconds > self._deadline:
            raise _OutOfTime
        changes = ", ".join(
            f"{k}={value}" for k, value in candidate.items() if value != defaults[k]
        )
        try:
            losses = self._run(candidate)
        except DvcosError as error:
            say(f"  {changes}: {error}", self._verbose)
            return None
        say(f"  {changes}: {losses.mean():#.4g}", self._verbose)
        return losses

    def _run(self, candidate: Changes) -> np.ndarray:
        started = time.perf_counter()
        losses = self._trial(candidate, self._size, self._check_time)
        self._last_seconds = time.perf_counter() - started
        return losses

    def _check_time(self, _: Any = None) -> None:
        if time.perf_counter() > self._deadline:
            raise _OutOfTime

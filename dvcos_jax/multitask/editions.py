"""Lets a run that an earlier release began end as it would have there.

A checkpoint holds only the weights and the step's number, and the rest follows from the rules of
its release. `Settings.edition` names those rules:

0. The first.
1. A frozen run is lengthened.
2. Probabilities are calibrated.
3. Today's: pairs are read in order, small data gets more steps, idle heads stand still, far-out
   numbers are clipped, and seen rows are neither held out nor scored.
"""

from collections.abc import Mapping
from typing import Any

from dvcos_jax.settings.multitask import Settings


def in_edition(edition: int, settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Returns the settings as that edition made them from the same preset and `changes`."""
    if edition == settings.edition:
        return settings
    earlier = type("EarlierSettings", (Settings,), {"edition": edition})
    left_to_us = settings.pairs == "ordered" and "pairs" not in changes
    return earlier(**vars(settings) | ({"pairs": "towers"} if left_to_us else {}))

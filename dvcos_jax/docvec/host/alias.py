"""Walker's alias table, which turns one uniform draw into a draw from any distribution."""

import numpy as np

from dvcos_jax.common.compiling import compiled


def alias_table(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the chance that each slot's draw stands, and the slot that takes its place if not.

    This is Vose's method.
    """
    stays = chances * len(chances)
    aliases = np.arange(len(chances), dtype=np.int32)
    _fill_up(stays, aliases, np.flatnonzero(stays < 1), np.flatnonzero(stays >= 1))
    return stays.astype(np.float32), aliases


@compiled
def _fill_up(stays: np.ndarray, aliases: np.ndarray, poor: np.ndarray, rich: np.ndarray) -> None:
    """A rich slot fills poor ones until it is poor itself, and then the next rich one fills it."""
    giver = 0
    for taker in poor:
        while giver < len(rich):
            aliases[taker] = rich[giver]
            stays[rich[giver]] -= 1 - stays[taker]
            if stays[rich[giver]] >= 1:
                break
            taker, giver = rich[giver], giver + 1

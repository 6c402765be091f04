"""Reads what earlier releases stored of an encoder."""

from collections.abc import Mapping
from typing import Any

from dvcos_jax.migrations.data import upgrade_seen


def upgrade_learnt(fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns, as a stored `Seen`, what the encoder in a model of format 1 or 2 has learnt.

    Such a model records only its own texts, which count if the encoder trained on them.
    """
    import numpy as np

    settings, names = fields.get("settings", {}), []
    # A classifier that took another's encoder, which may have been tuned, kept that one's name.
    name = fields.get("pretrained", {}).get("name")
    if name and (settings.get("fine_tune") or settings.get("encoder", name) != name):
        names = ["seen_labelled"]
    elif fields.get("kind") == "multitask" and not settings["frozen"]:
        names = [f"seen/{task}" for task in range(len(fields["tasks"]))]
    return upgrade_seen(np.concatenate([np.empty(0, np.uint64), *(arrays[key] for key in names)]))

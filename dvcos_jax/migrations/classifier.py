"""Opens the classifiers and regressors of formats 1 and 2, saved or pickled."""

from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dvcos_jax.migrations.data import upgrade_seen
from dvcos_jax.migrations.features import upgrade_fields


class PickledAttributes:
    """Holds the attributes of a pickled `Predictor` or `Labels`, for `upgrade_estimator`."""


def upgrade_stored(
    fields: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a saved estimator's fields and arrays as today's format has them."""
    if fields["kind"] == "vectorizer":
        return fields, arrays
    if "seen_keys" not in arrays:
        arrays = {**arrays, **_upgrade_seen({**fields, **arrays})}
    return upgrade_fields(fields), arrays


def upgrade_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a pickled estimator's state. Before format 3, it held the trained parts."""
    state = dict(state)
    if "_encoder" in state:  # format 1's name
        state["_vector_model"] = state.pop("_encoder")
    if "_predictor" in state:
        parts = vars(state.pop("_predictor"))
        state["_model"] = _upgrade_predictor(parts, state["_vector_model"], state.get("fine_tune"))
    return state


def _upgrade_predictor(parts: dict[str, Any], vector_model: Any, is_tuned: bool | None) -> Any:
    seen = _today("data.seen.Seen").from_stored(_upgrade_seen(parts))
    if (encoder := parts.get("pretrained")) is not None and is_tuned:
        encoder = replace(encoder, seen=seen)  # It had no record of its own.
    return _today("classifier.model.Model")(
        vector_model=vector_model,
        linear=parts["scorer"],
        labels=_upgrade_labels(parts),
        sequence=parts["reader"],
        encoder=encoder,
        speller=parts.get("speller"),
        index=parts.get("index"),
        familiarity=parts.get("familiarity"),
        seen=seen,
        inherited=None,
        is_shrunk=parts.get("is_shrunk", False),
    )


def _upgrade_labels(parts: dict[str, Any]) -> Any:
    old, linear = vars(parts["labels"]), parts["scorer"]
    shared = {
        "label_matrix": parts["members"],
        "outcomes": parts.get("held_out"),
        "prior": linear.prior,
        "damping": linear.damping,
    }
    if (scale := parts.get("scale")) is not None:
        numbers = np.empty(0) if parts["numbers"] is None else parts["numbers"]
        kind = _today("classifier.regression.NumericLabels")
        return kind(classes=old["classes"], numbers=numbers, fitted_scale=scale, **shared)
    kind = _today("classifier.classification.ClassLabels")
    return kind(**old, confusion=parts["confusion"], **shared)


def _upgrade_seen(parts: Mapping[str, Any]) -> dict[str, np.ndarray]:
    labelled = parts["seen_labelled"]
    # A shrunk model had no record, and reused vectors of format 1 had none of their texts.
    is_complete = parts.get("knows_its_texts", True)
    return upgrade_seen(
        labelled,
        parts["seen_unlabelled"],
        has_all_labelled=is_complete or bool(len(labelled)),
        has_all_unlabelled=is_complete,
    )


def _today(name: str) -> Any:
    """Finds one of today's classes by its name, since their packages import this one."""
    return resolve_name(f"dvcos_jax.{name}")

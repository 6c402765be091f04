"""Opens the features, the linear model and the speller of formats 1 and 2.

A pickle makes a named tuple by calling its class's `__new__`, so each stand-in for one returns
today's object from there.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

_FORMAT_2_WEIGHT = 1.0  # Its speller scored only the corrected text.


def upgrade_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the fields that an earlier format's manifest lacks."""
    upgraded = {"mending_weight": _FORMAT_2_WEIGHT, **fields}
    if fields["format_version"] == 1:
        upgraded["views"] = ["bag", "words", "vectors"]
    return upgraded


class Format1Viewer:
    """Held the arrays of all three kinds of features."""

    def __new__(cls, *arrays: Any) -> Any:
        bag_columns, ratio_squares, word_columns, idf, centre, scale = arrays
        return (
            _build("features.ngrams.BagFeatures", bag_columns, ratio_squares),
            _build("features.ngrams.WordFeatures", word_columns, idf),
            _build("features.dense.VectorFeatures", centre, scale),
        )


class Format2RunWeights:
    def __new__(cls, keys: Any, idf: Any) -> Any:
        return _build("features.ngrams.CharacterFeatures", keys, idf)


class Format2LettersView:
    """Wrapped its `runs`, which are now the features themselves."""

    runs: Any


class Format2Scorer:
    def __new__(cls, views: Any, *rest: Any) -> Any:
        features = (view.runs if isinstance(view, Format2LettersView) else view for view in views)
        return _build("stack.LinearModel", tuple(features), *rest)


class Format2Speller:
    def __new__(cls, frequencies: Any, alphabet: str, weight: float = _FORMAT_2_WEIGHT) -> Any:
        return _build("typos.Speller", frequencies, alphabet, weight)


def _build(name: str, *arguments: Any) -> Any:
    """Calls a class of the classifier by its name, since that package imports this one."""
    return resolve_name(f"dvcos_jax.classifier.{name}")(*arguments)

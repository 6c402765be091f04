"""The views that the classifier reads. To add one, write its module and list it in `VIEWS`."""

from typing import Any

from dvcos_jax.classifier.features.base import View
from dvcos_jax.classifier.features.dense import DenseView, EncoderView, MeansView, NamesView
from dvcos_jax.classifier.features.ngrams import BagView, LettersView, WordsView

# FROM supervised.views: The views of a text that the classifier reads.


# FROM supervised.views.table:

VIEWS: list[type[View]] = [
    BagView,
    WordsView,
    LettersView,
    DenseView,
    EncoderView,
    MeansView,
    NamesView,
]
# A manifest of format 1 does not list its views, and always has these.
FORMAT_1_VIEWS = ["bag", "words", "vectors"]


class Format1Viewer:
    """Stands for the class that held all three views in a pickle of format 1. See `old_paths`."""

    def __new__(cls, *arrays: Any) -> Any:
        bag_columns, ratio_squares, word_columns, idf, centre, scale = arrays
        bag = BagView(bag_columns, ratio_squares)
        return bag, WordsView(word_columns, idf), DenseView(centre, scale)

"""The settings that `DocClassifier` and `DocRegressor` add to those of the vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.declaring import setting
from dvcos_jax.settings.rules import LABELS, POSITIVE, SWITCH, Rule, one_of, whole
from dvcos_jax.settings.vectors import VectorSettings

_NAME_OR_FOLDER = Rule(
    lambda x: isinstance(x, str | PathLike) and x != "", "a folder or a Hugging Face name"
)


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedSettings(VectorSettings):
    """The arguments of `DocRegressor`, all of which `DocClassifier` has too."""

    features: str = setting(
        "both",
        one_of("both", "vectors", "bag"),
        "What the classifier reads: the vectors, the bag of n-grams with TF-IDF, or both.",
    )
    label_weights: bool | str = setting(
        "auto",
        one_of(True, False, "auto"),
        "Whether n-grams that tell the classes apart count for more in the vectors. With auto they "
        "do from 10,000 labelled texts.",
    )
    sequence_epochs: int | str = setting(
        0,
        whole(0).or_else("auto"),
        "Passes of a slow network that reads the n-gram vectors in order. With 0 there is none. "
        "auto is 4 from 10,000 labelled texts, and 0 below that.",
    )
    C: float = setting(1.0, POSITIVE, "A factor on the inverse of each regression's L2 penalty.")
    encoder: str | PathLike[str] | None = setting(
        None,
        _NAME_OR_FOLDER.or_else(None),
        "A pretrained encoder to read the texts too: a Hugging Face name, a checkpoint's folder or "
        "a multitask model's. Without one, nothing is downloaded.",
    )
    fine_tune: bool = setting(False, SWITCH, "Whether to train the encoder on the labels.")
    vectors: str | PathLike[str] | None = setting(
        None,
        _NAME_OR_FOLDER._replace(wording="a saved model's folder").or_else(None),
        "The folder of a model whose n-gram vectors are used as they are, so that none train.",
    )
    # The command has these two among its flags for reading files.
    missing_label: Any = setting(
        None,
        LABELS.or_else(None),
        "A label, or a list of them, that marks a text as unlabelled, beside the usual "
        "placeholders such as n/a.",
        flag=False,
    )
    exact_labels: bool = setting(
        False,
        SWITCH,
        "Whether to take every label as it is typed, so that pos and Pos are two classes, and NA "
        "or -999 is a label.",
        flag=False,
    )

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.fine_tune and self.encoder is None:
            raise DvcosError(
                "`fine_tune` trains a pretrained encoder, and there is none. Set `encoder`, or set "
                "`preset` to few-shot."
            )
        if self.vectors is not None and self.features == "bag":
            raise DvcosError("The bag reads no vectors. Leave out `vectors` or `features`.")
        if self.vectors is not None and self.label_weights is True:
            raise DvcosError(
                "`label_weights` change how vectors train, and those of `vectors` are trained "
                "already. Leave out one of the two."
            )
        if self.sequence_epochs and self.features == "bag":
            raise DvcosError(
                "The sequence network reads vectors, and the bag has none. Set `features` to "
                "'both', or `sequence_epochs` to 0."
            )


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierSettings(SupervisedSettings):
    """The arguments of `DocClassifier`."""

    class_weight: Mapping[Any, float] | str | None = setting(
        None,
        one_of("balanced").or_else(None).or_any(lambda x: isinstance(x, Mapping), "a dict"),
        "A factor on each label's odds. balanced counts rare classes as much as common ones. In "
        "Python, it may be a dict of weights.",
    )

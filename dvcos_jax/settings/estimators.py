"""The settings of `DocVectorizer`, `DocRegressor` and `DocClassifier`, and their presets."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.fields import (
    DTYPE,
    LABELS,
    POSITIVE,
    SWITCH,
    WEIGHT,
    Rule,
    check,
    one_of,
    setting,
    whole,
)
from dvcos_jax.settings.multitask import SMALL_ENCODER

if TYPE_CHECKING:
    from numpy.random import Generator, RandomState


def is_generator(value: Any) -> bool:
    """Whether a value is one of NumPy's two kinds of random generator."""
    return hasattr(value, "standard_normal")


DIMENSIONS, COMPACT_DIMENSIONS = 128, 64
NO_ENCODER = "none"


@dataclass(kw_only=True, eq=False, repr=False)
class SolverOptions:
    """Declare here a setting that a solver reads just as the user gave it.

    Both `VectorSettings` and the solvers' own `SolverSettings` inherit these fields.
    """

    noise_exponent: float = setting(
        0.75,
        Rule(lambda x: isinstance(x, Real) and 0 <= float(x) <= 2, "a number from 0 to 2", float),
        "An n-gram is drawn as noise in proportion to this power of its count.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class VectorSettings(SolverOptions):
    """The arguments of `DocVectorizer`."""

    objective: str | Callable[[Any, Any], Any] = setting(
        "cosine",
        one_of("cosine", "dot", "l2r").or_any(callable, "a function of two vectors"),
        "The score of a document's vector and an n-gram's. l2r is the dot product with an L2 "
        "penalty. In Python, it may be any JAX function of the two vectors.",
    )
    solver: str = setting(
        "alternating",
        one_of("alternating", "sgd"),
        "How the loss is minimised. alternating is fast, and sgd is the paper's way.",
    )
    dimensions: int = setting(DIMENSIONS, whole(2, 2048), "The length of a vector.")
    max_ngram: int = setting(3, whole(1, 8), "The most words in an n-gram.")
    min_documents: int | str = setting(
        "auto",
        whole(1).or_else("auto"),
        "An n-gram gets a vector if this many texts hold it. auto is 2 under 5,000 texts, 3 under "
        "20,000, and 5 from there on.",
    )
    max_vocabulary: int | None = setting(
        5_000_000,
        whole(1, 2**31 - 1).or_else(None),
        "The most n-grams. Past it the rarest stay out, with a warning.",
    )
    tokenizer: Callable[[str], Iterable[str]] | None = setting(
        None,
        Rule(callable, "a function from a text to its tokens").or_else(None),
        "A function from a text to its tokens, in place of ours.",
        flag=False,
    )
    epochs: int | str = setting(
        "auto",
        whole(1).or_else("auto"),
        "Passes over the corpus. auto is 10 for a cosine with moments, or 8 with many labels, and "
        "otherwise 32; for sgd it follows the corpus's size.",
    )
    learning_rate: float | str = setting(
        "auto",
        POSITIVE.or_else("auto"),
        "A factor on the alternating solver's step lengths, or the rate of sgd. auto follows the "
        "solver and the objective.",
    )
    annealing: bool | str = setting(
        "auto",
        one_of(True, False, "auto"),
        "Whether the rate falls during the run. With auto it does, except for a cosine in sgd.",
    )
    batch_size: int | str = setting(
        "auto",
        whole(1, 1 << 20).or_else("auto"),
        "The pairs in a step of sgd, in JAX. With auto, the cpu kernel takes them one by one, "
        "which is far quicker, and xla takes up to 128 on a CPU and 1,024 on an accelerator.",
    )
    alpha: float = setting(4.0, POSITIVE, "The scale of the cosine. No other objective uses it.")
    l2: float = setting(0.01, POSITIVE, "The strength of the penalty. Only l2r uses it.")
    negatives: float | str = setting(
        "auto",
        POSITIVE.or_else("auto"),
        "The noise n-grams for each true one. auto is 2, or 5 for sgd.",
    )
    noise: str = setting(
        "auto",
        one_of("auto", "moments", "sampled"),
        "Whether the noise term is worked out from moments or from a sample. auto takes moments "
        "for the cosine alone, since they can be far off for dot products.",
    )
    keep_texts: bool = setting(
        False,
        one_of(True, False),
        "Whether the model keeps its training texts, so that similar can show them.",
    )
    backend: str = setting(
        "auto",
        one_of("auto", "cpu", "xla"),
        "What runs the document vectors: our cpu kernel, or xla. auto takes xla where JAX has an "
        "accelerator.",
    )
    random_state: "int | RandomState | Generator | None" = setting(
        0,
        whole(0).or_else(None).or_any(is_generator, "a NumPy generator"),
        "The random seed. In Python, it may be a NumPy generator, or None for the global one.",
        flag="--seed",
    )
    verbose: bool = setting(
        False,
        Rule(lambda _: True, "true or false"),
        "Whether to show progress on standard error.",
        flag=False,
    )

    def _check_settings(self) -> None:
        """Checks each setting by its rule, and then those that depend on one another."""
        check(self)
        if self.solver == "sgd" and self.negatives != "auto" and float(self.negatives) % 1:
            raise DvcosError(f"`negatives` must be a whole number for sgd, not {self.negatives}.")
        if callable(self.objective) and self.noise == "moments":
            raise DvcosError("Your own `objective` has no closed form. Set `noise` to 'auto'.")


_NAME_OR_FOLDER = Rule(
    lambda x: isinstance(x, str | PathLike) and x != "", "a folder or a Hugging Face name"
)


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedSettings(VectorSettings):
    """The arguments of `DocRegressor`, all of which `DocClassifier` has too."""

    dimensions: Any = setting(
        "auto",
        whole(2, 2048).or_else("auto"),
        "The length of a vector. auto is 128, or 64 where 10,000 labels weight the n-grams.",
    )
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
    adversarial: float = setting(
        0.0,
        WEIGHT,
        "The weight of that network's virtual adversarial term, such as 1, by which it learns from "
        "unlabelled texts too.",
    )
    C: float = setting(1.0, POSITIVE, "A factor on the inverse of each regression's L2 penalty.")
    encoder: str | PathLike[str] | None = setting(
        None,
        _NAME_OR_FOLDER.or_any(lambda x: x is None, "None"),
        "A pretrained encoder to read the texts too: a Hugging Face name, a checkpoint's folder or "
        "a multitask model's. Without one, nothing is downloaded, unless classes are declared "
        "beside unlabelled texts. The word none forbids that too.",
    )
    fine_tune: bool = setting(False, SWITCH, "Whether to train the encoder on the labels.")
    dtype: str = setting("auto", DTYPE, "The precision of the encoder's matrix products.")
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
        if self.fine_tune and named_encoder(self) is None:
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
        if self.adversarial and not self.sequence_epochs:
            raise DvcosError(
                "`adversarial` is for the sequence network. Set `sequence_epochs` too."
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


def named_encoder(settings: SupervisedSettings) -> str | PathLike[str] | None:
    return None if settings.encoder == NO_ENCODER else settings.encoder


def reads_unlabelled(settings: SupervisedSettings) -> bool:
    """Whether unlabelled texts have a use, which beside reused vectors needs an encoder."""
    return settings.vectors is None or named_encoder(settings) is not None


_OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"dimensions": 32, "epochs": 6},
    "accurate": {"sequence_epochs": "auto"},
    "few-shot": {"encoder": SMALL_ENCODER, "fine_tune": True},
}
_PAPER = {
    "solver": "sgd",
    "dimensions": 500,
    "negatives": 5,
    "min_documents": 2,
    "max_vocabulary": None,
    "label_weights": False,
}
# Thongtan and Phienthrakul 2019.
_TABLE_2: dict[str, dict[str, Any]] = {
    "dot": {"epochs": 10, "learning_rate": 0.25, "annealing": True},
    "l2r": {"epochs": 20, "learning_rate": 0.025, "annealing": False, "l2": 0.01},
    "cosine": {"epochs": 120, "learning_rate": 0.001, "annealing": False, "alpha": 6.0},
}


PRESET_NAMES = (*_OURS, "paper")


def preset_settings(preset: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a preset sets. The paper's depends on the objective among the `changes`."""
    one_of(*PRESET_NAMES).check("preset", preset)
    if preset in _OURS:
        return _OURS[preset]
    objective = changes.get("objective", "cosine")
    if changes.get("solver", "sgd") != "sgd":
        raise DvcosError("The paper's settings are for sgd. Leave out `solver` or `preset`.")
    if not (isinstance(objective, str) and objective in _TABLE_2):
        raise DvcosError(
            "The paper has settings only where `objective` is 'cosine', 'dot' or 'l2r'. Take one "
            "of those, and then change it with set_params(objective=...)."
        )
    return _PAPER | _TABLE_2[objective]

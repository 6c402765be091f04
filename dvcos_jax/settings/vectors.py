"""The settings of the document vectors. Both estimators inherit them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.declaring import check, setting
from dvcos_jax.settings.rules import POSITIVE, Rule, one_of, whole

if TYPE_CHECKING:
    from numpy.random import Generator, RandomState


def is_generator(value: Any) -> bool:
    """Whether a value is one of NumPy's two kinds of random generator."""
    return hasattr(value, "standard_normal")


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
    dimensions: int = setting(128, whole(2, 2048), "The length of a vector.")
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
        "Passes over the corpus. auto is 10 for a cosine and 32 for other objectives; for sgd it "
        "follows the corpus's size.",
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

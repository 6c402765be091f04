"""`SentenceEncoder`: texts to a pretrained encoder's vectors, as a scikit-learn transformer."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dvcos_jax.bert.checkpoint import Name
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.model import POOLING, Bert
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.bert.recipe import Normalize, Recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.data.arguments import Texts, as_texts
from dvcos_jax.settings.fields import Rule, one_of, whole

_LOADED_WITH = ("name", "revision", "pooling", "normalize", "max_length", "dtype")
_FEWEST_TO_REFUSE = 20  # distinct texts. A stray one in another script must not stop a service.


class _Parts(NamedTuple):
    """What is loaded, and pickled. A `TextEncoder`'s pickle would not keep every `dtype`."""

    settings: tuple[Any, ...]  # those that the rest was loaded with
    bert: Bert
    tokenizer: BertTokenizer
    recipe: Recipe


class SentenceEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns texts into the sentence vectors of a BERT, or of one of its relatives.

    It is a scikit-learn transformer that needs no fitting. A setting of `None` takes the
    checkpoint's own.

    >>> encoder = SentenceEncoder.from_pretrained(checkpoint, pooling="mean", normalize=True)
    >>> cats, dogs = encoder.encode(["cats nap", "dogs bark"])
    >>> bool(-1 < cats @ dogs < 1)  # their cosine
    True

    Args:
      name: a Hugging Face name, NAME@REVISION, a checkpoint's folder, that of a model of ours, or
        a `Bert` from one of those.
      revision: a branch or commit on the Hub.
      pooling: `"mean"`, `"cls"`, `"pooler"` or `"max"`.
      normalize: whether the vectors end with length 1.
      max_length: texts are cut to this many tokens. By default a long text is read in windows of
        the checkpoint's length, whose vectors are averaged.
      dtype: `"float32"`, `"bfloat16"` or `"float16"`, for the matrix products. `"auto"` takes the
        fastest that the device has.
      batch_tokens: the size of a batch; by default 512 on a CPU and 16,384 elsewhere.
      verbose: whether to show progress on standard error.
      prompt: goes before each text, such as "passage: " for E5 in place of its "query: ".
    """

    prompt: str | None = None  # for a pickle that has none

    def __init__(
        self,
        name: Name | Bert,
        *,
        revision: str | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        dtype: Any = "auto",
        batch_tokens: int | None = None,
        verbose: bool = False,
        prompt: str | None = None,
    ) -> None:
        self.name = name
        self.revision = revision
        self.pooling = pooling
        self.normalize = normalize
        self.max_length = max_length
        self.dtype = dtype
        self.batch_tokens = batch_tokens
        self.verbose = verbose
        self.prompt = prompt

    @classmethod
    def from_pretrained(cls, name: Name | Bert, **settings: Any) -> Self:
        """Loads the checkpoint now. The constructor leaves that until the first use."""
        return cls(name, **settings).fit()

    def encode(self, texts: Texts) -> np.ndarray:
        """Returns float32 vectors `[texts, dimensions]`, in the order of the texts."""
        vectors, truncated = self.encode_counting_cuts(as_texts(texts, "texts"))
        self.text_encoder().tokenizer.warn_of_cuts(truncated, len(vectors))
        return vectors

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Loads the checkpoint, and learns nothing."""
        self.text_encoder()
        return self

    def transform(self, X: Texts) -> np.ndarray:
        """Returns what `encode` does, under scikit-learn's name for it."""
        return self.encode(X)

    def encode_counting_cuts(self, texts: list[str]) -> tuple[np.ndarray, int]:
        """Returns the vectors, and the number of texts that were cut."""
        whole(1).or_else(None).check("batch_tokens", self.batch_tokens)
        encoder = self.text_encoder()
        # In 16 bits a vector varies a little with its place in a batch, and copies must be equal.
        numbers: dict[str, int] = {}
        rows = np.array([numbers.setdefault(text, len(numbers)) for text in texts], int)
        if len(numbers) >= _FEWEST_TO_REFUSE:
            encoder.require_readable(texts)
        sequences = encoder.sequences(list(numbers))
        vectors = encoder.vectors(sequences, self.batch_tokens, self.verbose)
        if len(numbers) < len(texts):
            vectors = vectors[rows]
        return vectors, int(sequences.truncated[sequences.text_offsets[rows]].sum())

    def text_encoder(self) -> TextEncoder:
        """Returns the encoder, and loads it anew if a setting that shapes it has changed."""
        settings = tuple(getattr(self, name) for name in _LOADED_WITH)
        parts = getattr(self, "_parts", None)
        if parts is None or parts.settings != settings:
            parts = self._parts = _Parts(settings, *self._load())
        _, bert, tokenizer, recipe = parts
        if self.prompt is not None:
            Rule(lambda x: isinstance(x, str), "a string").check("prompt", self.prompt)
            recipe = recipe._replace(prompt=self.prompt)
        name = "this Bert" if isinstance(self.name, Bert) else str(self.name)
        return TextEncoder(name, bert, tokenizer, recipe)

    def _load(self) -> tuple[Bert, BertTokenizer, Recipe]:
        POOLING.or_else(None).check("pooling", self.pooling)
        one_of(True, False, None).check("normalize", self.normalize)
        opened = open_encoder(self.name, revision=self.revision, dtype=self.dtype)
        encoder = opened.configure(self.pooling, self.max_length, self.max_length is not None)
        if not (self.pooling or opened.recipe.poolings):
            message = f"{opened.name} states no pooling, so the mean is used. Set `pooling`."
            warnings.warn(message, DvcosWarning, stacklevel=2)
        steps = encoder.recipe.steps
        if self.normalize:
            steps = (*steps, Normalize())
        elif self.normalize is not None:
            steps = tuple(step for step in steps if step != Normalize())
        return encoder.bert, encoder.tokenizer, encoder.recipe._replace(steps=steps)

    @property
    def _n_features_out(self) -> int:
        return int(self.encode_counting_cuts([])[0].shape[1])

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.transformer_tags.preserves_dtype = []
        return tags

"""`TextEncoder`: a `Bert` with its tokenizer and recipe, as one thing to run and to save.

`pretrained.open_encoder` makes one.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np

from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.bert.config import BertConfig
from dvcos_jax.bert.inference import sentence_vectors
from dvcos_jax.bert.inputs import Sequences
from dvcos_jax.bert.model import POOLING, Bert
from dvcos_jax.bert.quantization import compress, decompress, round_to_int8
from dvcos_jax.bert.recipe import Dense, Recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import model_folder
from dvcos_jax.common.arrays import under
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Seen
from dvcos_jax.migrations.bert import upgrade_learnt

# The prefixes of stored arrays: of all that a classifier's encoder has, of the weights, and of the
# texts whose labels those have learnt.
_PRETRAINED, _WEIGHTS, _LEARNT = "pretrained/", "encoder/", "learnt/"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MOST_UNKNOWN = 0.5  # of the texts' letters


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Takes texts to vectors.

    `name` is what the user gave, for messages. `seen` has the texts whose labels the weights have
    learnt, in this library, through any chain of models and exports.
    """

    name: str
    bert: Bert
    tokenizer: BertTokenizer
    recipe: Recipe
    seen: Seen = field(default_factory=Seen)
    checkpoint: Checkpoint | None = None  # that it was read from

    def sequences(self, texts: Sequence[str]) -> Sequences:
        sequences = self.prompted_tokenizer.tokenize(list(texts))
        require_known_ids(self.name, self.bert, sequences)
        return sequences

    def vectors(
        self, sequences: Sequences, batch_tokens: int | None = None, verbose: bool = False
    ) -> np.ndarray:
        """Returns float32 vectors `[texts, dimensions]`. The pooling is by default the mean."""
        poolings = self.recipe.poolings or ("mean",)
        steps = self.recipe.steps
        return sentence_vectors(self.bert, sequences, poolings, steps, batch_tokens, verbose)

    def configure(
        self, pooling: str | None = None, max_length: int | None = None, truncate: bool = False
    ) -> "TextEncoder":
        """Settles how texts are read: as the caller says, or else as the encoder's makers do.

        Where neither states a pooling, it is the mean. A long text is read in windows of
        `max_length`, or with `truncate`, is cut there.
        """
        poolings = (pooling,) if pooling else self.recipe.poolings or ("mean",)
        for name in poolings:
            self.bert.check_pooling(name)
        tokenizer = replace(self.tokenizer, windowed=not truncate)
        if max_length is not None:
            tokenizer = tokenizer.cut_at(max_length, self.bert.config.longest_sequence)
        recipe = self.recipe._replace(poolings=poolings, files=None)
        return replace(self, tokenizer=tokenizer, recipe=recipe)

    @property
    def prompted_tokenizer(self) -> BertTokenizer:
        """The tokenizer, with the recipe's prompt before each text."""
        return self.tokenizer.with_prompt(self.recipe.prompt)

    @property
    def is_ours(self) -> bool:
        """Whether the recipe is that of a model of ours, and not one from a checkpoint's files."""
        return self.recipe.files is None

    def head_pooling(self) -> str:
        """Returns the one pooling by which a task's head reads the encoder as its recipe does."""
        pooling = self.recipe.poolings[0].removesuffix("_sqrt_len_tokens")
        if not POOLING.accepts(pooling):
            raise DvcosError(
                f"{self.name} uses the pooling {pooling}, which dvcos_jax does not have. Set "
                f"`pooling`, or choose another encoder."
            )
        step, pooler = next(iter(self.recipe.steps), None), self.bert.pooler
        if pooling != "cls" or not isinstance(step, Dense) or pooler is None:
            return pooling
        is_pooler = step.activation == "Tanh" and np.array_equal(step.weight.T, pooler.kernel[...])
        return "pooler" if is_pooler else pooling  # An export states the pooler so.

    def why_unreadable(self, examples: Sequence[Any]) -> str | None:
        """Explains, if it is so, that most of these texts or pairs are unknown to the tokenizer."""
        texts = [text for x in examples for text in ([x] if isinstance(x, str) else x)]
        if (share := self.tokenizer.unknown_share(texts)) <= _MOST_UNKNOWN:
            return None
        return (
            f"{self.name} cannot read these texts: {share:.0%} of their letters are in words that "
            f"it has no tokens for. Choose a multilingual encoder, such as {_MULTILINGUAL}."
        )

    def require_readable(self, examples: Sequence[Any]) -> None:
        if why := self.why_unreadable(examples):
            raise DvcosError(why)

    def shrink(self) -> "TextEncoder":
        """Returns the encoder with its matrices rounded to int8."""
        return replace(self, bert=round_to_int8(self.bert))

    def digest(self) -> str:
        """Returns a hash of the weights and of how they are read, whatever their name."""
        fields, arrays = replace(self, name="").to_stored()
        fields["pretrained"].pop("dtype", None)
        digest = sha256(json.dumps(fields, sort_keys=True).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def weights_digest(self) -> str:
        """Hashes the weights alone, alike in every release, so that a checkpoint can name them."""
        digest = sha256()
        for _, weights in sorted(as_tensors(self.bert).items()):
            digest.update(np.asarray(weights, "<f4").tobytes())
        return digest.hexdigest()[:16]

    def provenance(self, name: str, weights: str | None = None) -> dict[str, Any]:
        """Returns the `name` that opened it, any commit on the Hub, and its `weights`' hash."""
        source = self.checkpoint
        revision = source.folder.name if source and source.on_hub else None
        return {
            "name": name,
            "revision": revision,
            "weights": weights or self.weights_digest(),
        }

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns what a classifier saves. These names must not change."""
        fields, arrays = bert_to_stored(self.bert, self.tokenizer, self.seen)
        fields["recipe"], recipe_arrays = self.recipe.to_stored()
        named = {_PRETRAINED + key: array for key, array in (arrays | recipe_arrays).items()}
        return {"pretrained": {"name": self.name, **fields}}, named

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "TextEncoder":
        seen = seen_from_stored(fields, arrays, _PRETRAINED)
        fields, arrays = fields["pretrained"], under(_PRETRAINED, arrays)
        model_folder.require(isinstance(fields["name"], str), "pretrained")
        bert, tokenizer = bert_from_stored(fields, arrays, fields["name"])
        recipe = Recipe.from_stored(fields["recipe"], arrays)
        recipe = recipe._replace(max_length=tokenizer.max_length)
        return cls(fields["name"], bert, tokenizer, recipe, seen)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the saved form, which depends on no device and on no version of Flax."""
        return TextEncoder.from_stored, self.to_stored()


def require_known_ids(name: str, bert: Bert, sequences: Sequences) -> None:
    if (largest := sequences.ids.max(initial=0)) >= bert.config.vocab_size:
        raise DvcosError(
            f"The tokenizer of {name} gives the id {largest}, and its model has "
            f"{bert.config.vocab_size} words. Use the tokenizer that it was trained with."
        )


def bert_to_stored(
    bert: Bert, tokenizer: BertTokenizer, seen: Seen
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the manifest's fields and the arrays that hold an encoder and its tokenizer.

    The config is stored under its public names, and the weights under their architecture's. Later
    options are left out at their defaults, so that an encoder's digest stays put.
    """
    options: dict[str, Any] = {"max_length": tokenizer.max_length, "pad_id": tokenizer.pad_id}
    options |= {name: x for name in ("prompt", "windowed") if (x := getattr(tokenizer, name))}
    arrays = {_WEIGHTS + name: array for name, array in compress(as_tensors(bert)).items()}
    arrays["tokenizer"] = np.frombuffer(tokenizer.definition.encode(), np.uint8)
    arrays |= seen.to_stored(_LEARNT)
    fields: dict[str, Any] = {"bert": bert.config.to_stored(), "tokenizer": options}
    if bert.dtype != np.float32:  # The device that loads it may have other 16-bit units, or none.
        fields["dtype"] = "auto"
    return fields, arrays


def bert_from_stored(
    fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], source: str
) -> tuple[Bert, BertTokenizer]:
    """Rebuilds an encoder and its tokenizer. Other fields and arrays are ignored.

    Call it within `model_folder.report_damage`. `source` names the model in messages.
    """
    with model_folder.as_damage():
        config = BertConfig(**fields["bert"])
    for key, value in fields["tokenizer"].items():
        model_folder.require(
            type(value) is {"prompt": str, "windowed": bool}.get(key, int), "tokenizer"
        )
    tokenizer = BertTokenizer(arrays["tokenizer"].tobytes().decode(), **fields["tokenizer"])
    dtype = fields.get("dtype", "float32")
    model_folder.require(dtype in ("auto", "float32"), "dtype")
    tensors = decompress(under(_WEIGHTS, arrays))
    return Bert.from_tensors(config, tensors, source, dtype=dtype), tokenizer


def seen_from_stored(
    fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str = ""
) -> Seen:
    """Returns the texts whose labels a saved model's encoder has learnt."""
    seen = Seen.from_stored(arrays, prefix + _LEARNT)
    seen = seen or Seen.from_stored(upgrade_learnt(fields, arrays))
    assert seen is not None
    return seen

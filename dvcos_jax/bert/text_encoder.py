"""`TextEncoder`: a pretrained model with its tokenizer and recipe, as one thing to run and save."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import recipe as recipes
from dvcos_jax.bert import stored
from dvcos_jax.bert.batching import Sequences
from dvcos_jax.bert.checkpoint import Checkpoint, Name
from dvcos_jax.bert.config import read_config
from dvcos_jax.bert.costs import require_room
from dvcos_jax.bert.inference import map_sequences
from dvcos_jax.bert.model import Bert
from dvcos_jax.bert.origins import ORIGINS, Origin, read_seen
from dvcos_jax.bert.packing import Packed, pool_by_row
from dvcos_jax.bert.recipe import Recipe, read_recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.seen import Seen

_IN_A_CLASSIFIER = "pretrained/"  # starts the name of each of its arrays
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

    @classmethod
    def open(
        cls,
        source: Name | Bert,
        for_tuning: bool = False,
        *,
        revision: str | None = None,
        tokenizer: BertTokenizer | None = None,
        for_heads: bool = False,
    ) -> "TextEncoder":
        """Opens an encoder as its makers say, if it fits in memory. They may state no pooling.

        Args:
          source: a Hugging Face name, NAME@REVISION, a checkpoint's folder, that of a model of
            ours, or a `Bert`, which is not copied.
          for_tuning: whether there must be room to fine-tune it for a classifier.
          revision: a branch or commit on the Hub.
          tokenizer: for a `Bert`, in place of the one that it came with.
          for_heads: whether the caller reads the pooled states, and needs no later step.
        """
        if isinstance(source, Bert):
            encoder = cls._of_bert(source, tokenizer)
            _refuse_unsupported(encoder.recipe, for_heads)
            return encoder
        if tokenizer is not None:
            raise DvcosError(
                "`tokenizer` goes with a Bert. Pass one as `encoder`, or leave it out."
            )
        if isinstance(source, str | os.PathLike) and source and storage.kind_of(source):
            encoder = cls._of_model(source)
            require_room(encoder.bert.config, str(source), for_tuning)
            return encoder
        checkpoint = Checkpoint.find(source, revision)
        require_room(read_config(checkpoint), checkpoint.name, for_tuning)
        recipe = read_recipe(checkpoint)
        _refuse_unsupported(recipe, for_heads)
        tokenizer = BertTokenizer._from_checkpoint(checkpoint, recipe.max_length, recipe.lowercase)
        bert = Bert._from_checkpoint(checkpoint, None, ())
        return cls(checkpoint.name, bert, tokenizer, recipe, read_seen(checkpoint))

    @classmethod
    def _of_bert(cls, bert: Bert, tokenizer: BertTokenizer | None) -> "TextEncoder":
        """Names the encoder by its weights."""
        origin = ORIGINS.get(bert)
        if tokenizer is None and origin:
            tokenizer = origin.tokenizer()
        if not isinstance(tokenizer, BertTokenizer):
            raise DvcosError(
                "This Bert needs its tokenizer. Pass tokenizer=BertTokenizer.from_pretrained(name)."
            )
        digest = sha256(tokenizer.definition.encode())
        for weights in as_tensors(bert).values():
            digest.update(weights.data)
        _, recipe, seen = origin or Origin(tokenizer, Recipe(prompt=tokenizer.prompt), Seen())
        return cls(f"Bert {digest.hexdigest()[:16]}", bert, tokenizer, recipe, seen)

    @classmethod
    def _of_model(cls, model: Name) -> "TextEncoder":
        """Opens the encoder in a classifier or a multitask model of ours."""
        folder, fields, arrays = storage.load(model)
        with storage.interpreting(folder):
            if "pretrained" in fields:
                return cls.from_stored(fields, arrays)
            if fields["kind"] != storage.MULTITASK:
                raise DvcosError(
                    f"The model in {folder} has no pretrained encoder. Give `encoder` a Hugging "
                    f"Face name, a checkpoint's folder, or a multitask model's."
                )
            bert, tokenizer = stored.from_stored(fields, arrays, str(folder))
            seen = stored.learnt(fields, arrays)
            recipe = Origin.of_trained(tokenizer, fields["settings"]["pooling"], seen).recipe
            return cls(str(folder), bert, tokenizer, recipe, seen)

    def digest(self) -> str:
        """Returns a hash of the weights and of how they are read, whatever their name."""
        fields, arrays = replace(self, name="").to_stored()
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

    def why_unreadable(self, examples: Sequence[Any]) -> str | None:
        """Explains, if it is so, that most of these texts or pairs are unknown to the tokenizer."""
        texts = [text for x in examples for text in ([x] if isinstance(x, str) else x)]
        if (share := self.tokenizer._unknown_share(texts)) <= _MOST_UNKNOWN:
            return None
        return (
            f"{self.name} cannot read these texts: {share:.0%} of their letters are in words that "
            f"it has no tokens for. Choose a multilingual encoder, such as {_MULTILINGUAL}."
        )

    def require_readable(self, examples: Sequence[Any]) -> None:
        if why := self.why_unreadable(examples):
            raise DvcosError(why)

    def sequences(self, texts: Sequence[str]) -> Sequences:
        sequences = self.tokenizer._with_prompt(self.recipe.prompt)._encode(list(texts))
        if (largest := sequences.ids.max(initial=0)) >= self.bert.config.vocab_size:
            raise DvcosError(
                f"The tokenizer of {self.name} gives the id {largest}, and its model has "
                f"{self.bert.config.vocab_size} words. Use the tokenizer that it was trained with."
            )
        return sequences

    def vectors(
        self, sequences: Sequences, batch_tokens: int | None = None, verbose: bool = False
    ) -> np.ndarray:
        """Returns float32 vectors `[sequences, dimensions]`. The pooling is by default the mean."""
        poolings = self.recipe.poolings or ("mean",)
        function = partial(_vectors, poolings, self.bert, self.recipe.steps)
        return map_sequences(function, sequences, batch_tokens, verbose)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns what a classifier saves. These names must not change."""
        fields, arrays = stored.to_stored(self.bert, self.tokenizer, self.seen)
        fields["recipe"], recipe_arrays = recipes.to_stored(self.recipe)
        named = {_IN_A_CLASSIFIER + key: array for key, array in (arrays | recipe_arrays).items()}
        return {"pretrained": {"name": self.name, **fields}}, named

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "TextEncoder":
        seen = stored.learnt(fields, arrays, _IN_A_CLASSIFIER)
        fields = fields["pretrained"]
        arrays = {
            key.removeprefix(_IN_A_CLASSIFIER): array
            for key, array in arrays.items()
            if key.startswith(_IN_A_CLASSIFIER)
        }
        storage.require(isinstance(fields["name"], str), "pretrained")
        bert, tokenizer = stored.from_stored(fields, arrays, fields["name"])
        recipe = recipes.from_stored(fields["recipe"], arrays)
        recipe = recipe._replace(max_length=tokenizer.max_length)
        return cls(fields["name"], bert, tokenizer, recipe, seen)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the saved form, which depends on no device and on no version of Flax."""
        return TextEncoder.from_stored, self.to_stored()


def _refuse_unsupported(recipe: Recipe, for_heads: bool) -> None:
    if recipe.refusal and not for_heads:
        raise DvcosError(recipe.refusal)


@partial(jax.jit, static_argnums=0)
def _vectors(poolings: tuple[str, ...], bert: Bert, steps: Any, batch: Packed) -> jax.Array:
    # XLA runs the encoder once, however many poolings follow it.
    pooled = [bert._embed_packed(batch, name, None, pool_by_row) for name in poolings]
    vectors = jnp.concatenate(pooled, axis=1)
    for step in steps:
        vectors = step(vectors)
    return vectors

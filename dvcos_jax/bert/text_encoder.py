"""`TextEncoder`: a pretrained model with its tokenizer and recipe, as one thing to run and save."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from dvcos_jax.bert.packing import Packed, pool_by_row
from dvcos_jax.bert.recipe import Recipe, read_recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError

_USUAL_LENGTH = 256  # tokens, for a checkpoint whose recipe states no limit
_IN_A_CLASSIFIER = "pretrained/"  # starts the name of each of its arrays


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Takes texts to vectors. `name` is what the user gave, for messages."""

    name: str
    bert: Bert
    tokenizer: BertTokenizer
    recipe: Recipe

    @classmethod
    def of_checkpoint(
        cls, checkpoint: Checkpoint, max_length: int | None, dtype: Any = "float32"
    ) -> "TextEncoder":
        """Loads a checkpoint. Its recipe may have no pooling, which the caller must then choose."""
        positions = read_config(checkpoint)._longest_sequence
        recipe = read_recipe(checkpoint)
        if max_length is None and recipe.max_length:
            max_length = min(recipe.max_length, positions)
        tokenizer = BertTokenizer._from_checkpoint(checkpoint, max_length, recipe.lowercase)
        bert = Bert._from_checkpoint(checkpoint, None, (), dtype=dtype)
        return cls(checkpoint.name, bert, tokenizer, recipe)

    @classmethod
    def open(cls, name: Name, for_tuning: bool) -> "TextEncoder":
        """Opens a checkpoint, or the encoder in a model of ours, if it fits in memory."""
        if name and storage.kind_of(name):
            encoder = cls.of_model(name)
            require_room(encoder.bert.config, str(name), for_tuning)
            return encoder
        checkpoint = Checkpoint.find(name)
        config = read_config(checkpoint)
        require_room(config, checkpoint.name, for_tuning)
        states_length = bool(read_recipe(checkpoint).max_length)
        length = None if states_length else min(_USUAL_LENGTH, config._longest_sequence)
        encoder = cls.of_checkpoint(checkpoint, length)
        poolings = encoder.recipe.poolings or ("mean",)
        return replace(encoder, recipe=encoder.recipe._replace(poolings=poolings))

    def sequences(self, texts: Sequence[str]) -> Sequences:
        sequences = self.tokenizer._encode([self.recipe.prompt + text for text in texts])
        if (largest := sequences.ids.max(initial=0)) >= self.bert.config.vocab_size:
            raise DvcosError(
                f"The tokenizer of {self.name} gives the id {largest}, and its model has "
                f"{self.bert.config.vocab_size} words. Use the tokenizer that it was trained with."
            )
        return sequences

    def vectors(
        self, sequences: Sequences, batch_tokens: int | None = None, verbose: bool = False
    ) -> np.ndarray:
        """Returns float32 vectors `[sequences, dimensions]`."""
        function = partial(_vectors, self.recipe.poolings, self.bert, self.recipe.steps)
        return map_sequences(function, sequences, batch_tokens, verbose)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns what a classifier saves. These names must not change."""
        fields, arrays = stored.to_stored(self.bert, self.tokenizer)
        fields["recipe"], recipe_arrays = recipes.to_stored(self.recipe)
        named = {_IN_A_CLASSIFIER + key: array for key, array in (arrays | recipe_arrays).items()}
        return {"pretrained": {"name": self.name, **fields}}, named

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "TextEncoder":
        fields = fields["pretrained"]
        arrays = {
            key.removeprefix(_IN_A_CLASSIFIER): array
            for key, array in arrays.items()
            if key.startswith(_IN_A_CLASSIFIER)
        }
        storage.require(isinstance(fields["name"], str), "pretrained")
        bert, tokenizer = stored.from_stored(fields, arrays, fields["name"])
        return cls(fields["name"], bert, tokenizer, recipes.from_stored(fields["recipe"], arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the saved form, which depends on no device and on no version of Flax."""
        return TextEncoder.from_stored, self.to_stored()

    @classmethod
    def of_model(cls, model: Name) -> "TextEncoder":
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
            return cls(str(folder), bert, tokenizer, Recipe((fields["settings"]["pooling"],)))


@partial(jax.jit, static_argnums=0)
def _vectors(poolings: tuple[str, ...], bert: Bert, steps: Any, batch: Packed) -> jax.Array:
    # XLA runs the encoder once, however many poolings follow it.
    pooled = [bert._embed_packed(batch, name, None, pool_by_row) for name in poolings]
    vectors = jnp.concatenate(pooled, axis=1)
    for step in steps:
        vectors = step(vectors)
    return vectors

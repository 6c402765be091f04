"""Remembers what goes with a `Bert`: its tokenizer, its recipe, and the labels that it has learnt.

A `Bert` cannot hold these itself. They would become part of its pytree's structure, and two
encoders of one shape could then no longer be averaged, or share a compiled function.
"""

from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from safetensors.numpy import load_file, save

from dvcos_jax.bert.checkpoint import SEEN_FILE, Checkpoint, write_files
from dvcos_jax.bert.recipe import Recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.common.seen import Seen


class Origin(NamedTuple):
    """All of an encoder but its weights. A checkpoint's tokenizer is read only when needed."""

    source: BertTokenizer | Checkpoint
    recipe: Recipe
    seen: Seen

    @classmethod
    def of_trained(cls, tokenizer: BertTokenizer, pooling: str, seen: Seen) -> "Origin":
        """Describes the encoder of a multitask model."""
        recipe = Recipe((pooling,), max_length=tokenizer.max_length, prompt=tokenizer.prompt)
        return cls(tokenizer, recipe, seen)

    def tokenizer(self) -> BertTokenizer:
        if isinstance(self.source, BertTokenizer):
            return self.source
        recipe = self.recipe
        return BertTokenizer._from_checkpoint(self.source, recipe.max_length, recipe.lowercase)

    def write_seen(self, folder: Path) -> None:
        has_learnt = len(self.seen.labelled) or not self.seen.has_all_labelled
        write_files(folder, {SEEN_FILE: save(self.seen.to_stored()) if has_learnt else None})


def read_seen(checkpoint: Checkpoint) -> Seen:
    """Reads the texts whose labels an export has learnt. They are fetched with its weights."""
    if not checkpoint.has(SEEN_FILE):
        return Seen()
    with checkpoint.reading(SEEN_FILE):
        if (seen := Seen.from_stored(load_file(checkpoint.folder / SEEN_FILE))) is None:
            raise ValueError("it holds no record of texts")
    return seen


ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()

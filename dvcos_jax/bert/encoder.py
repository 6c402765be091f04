"""`TextEncoder`: a pretrained model with its tokenizer and recipe, as one thing to run and save."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import recipe as recipes
from dvcos_jax.bert.checkpoint import Checkpoint, Name
from dvcos_jax.bert.config import BertConfig, read_config
from dvcos_jax.bert.inference import map_sequences, require_room
from dvcos_jax.bert.inputs import Packed, Sequences, pool_by_row
from dvcos_jax.bert.model import ORIGINS, Bert, Origin, read_seen
from dvcos_jax.bert.recipe import Recipe, read_recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Seen
from dvcos_jax.settings.fields import identifying

# FROM bert.stored: Turns an encoder and its tokenizer into the fields and arrays of a saved model,
# and back.
#
# Every stored name is spelled out here, or for the weights in the encoder's architecture. The
# names
# must not change, so after renaming a field, change only its side of a table.

_ENCODER, _LEARNT = "encoder/", "learnt/"
# Each table goes from a name in the code to the name on disk.
_FORMAT_1_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_hidden_layers": "num_hidden_layers",
    "num_attention_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_position_embeddings": "max_position_embeddings",
    "type_vocab_size": "type_vocab_size",
    "hidden_act": "hidden_act",
    "hidden_dropout_prob": "hidden_dropout_prob",
    "attention_probs_dropout_prob": "attention_probs_dropout_prob",
    "initializer_range": "initializer_range",
    "layer_norm_eps": "layer_norm_eps",
    "pad_token_id": "pad_token_id",
}
# The keys that came after format 1 are written only where they differ from their defaults.
_CONFIG_KEYS = _FORMAT_1_CONFIG_KEYS | {"model_type": "model_type"}
_TOKENIZER_KEYS = {"max_length": "max_length", "pad_id": "pad_id", "prompt": "prompt"}


def to_stored(
    bert: Bert, tokenizer: BertTokenizer, seen: Seen | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the manifest's fields and the arrays that hold an encoder and its tokenizer.

    The fields are "bert" and "tokenizer". The arrays are "tokenizer"; the weights, whose names
    start with "encoder/"; and under "learnt/", the texts whose labels those have `seen`.
    """
    config = identifying(asdict(bert.config), BertConfig, _FORMAT_1_CONFIG_KEYS)
    options = {name: getattr(tokenizer, name) for name in _TOKENIZER_KEYS}
    fields = {
        # A field with no key is an error, so that none is lost.
        "bert": {_CONFIG_KEYS[name]: value for name, value in config.items()},
        "tokenizer": {_TOKENIZER_KEYS[name]: x for name, x in options.items() if x != ""},
    }
    arrays = {_ENCODER + name: array for name, array in as_tensors(bert).items()}
    arrays["tokenizer"] = np.frombuffer(tokenizer.definition.encode(), np.uint8)
    return fields, arrays | (seen.to_stored(_LEARNT) if seen else {})


def from_stored(
    fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], source: str
) -> tuple[Bert, BertTokenizer]:
    """Rebuilds an encoder, in float32, and its tokenizer. Other fields and arrays are ignored.

    Call it within `storage.interpreting`. `source` names the model in messages.
    """
    with model_folder.as_damage():
        config = BertConfig(**_by_name(fields["bert"], _CONFIG_KEYS))
    for key, value in fields["tokenizer"].items():
        model_folder.require(type(value) is (str if key == "prompt" else int), "tokenizer")
    tensors = {k.removeprefix(_ENCODER): v for k, v in arrays.items() if k.startswith(_ENCODER)}
    definition = arrays["tokenizer"].tobytes().decode()
    tokenizer = BertTokenizer(definition, **_by_name(fields["tokenizer"], _TOKENIZER_KEYS))
    return Bert._from_tensors(config, tensors, source), tokenizer


def learnt(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str = "") -> Seen:
    """Returns the texts whose labels a saved model's encoder has learnt.

    Formats 1 and 2 have only the model's own texts, which count if the encoder trained on them.
    """
    if (seen := Seen.from_stored(arrays, prefix + _LEARNT)) is not None:
        return seen
    settings, names = fields.get("settings", {}), []
    # A classifier that took another's encoder, which may have been tuned, kept that one's name.
    name = fields.get("pretrained", {}).get("name")
    if name and (settings.get("fine_tune") or settings.get("encoder", name) != name):
        names = ["seen_labelled"]
    elif fields.get("kind") == model_folder.MULTITASK and not settings["frozen"]:
        names = [f"seen/{task}" for task in range(len(fields["tasks"]))]
    prints = [np.empty(0, np.uint64), *(arrays[key] for key in names)]
    return Seen.of_fingerprints(np.concatenate(prints))


def _by_name(stored: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Renames stored values from their keys on disk to their names in the code."""
    names = {key: name for name, key in keys.items()}
    return {names[key]: value for key, value in stored.items()}


# FROM bert.text_encoder:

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
        if isinstance(source, str | os.PathLike) and source and model_folder.kind_of(source):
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
        folder, fields, arrays = model_folder.load(model)
        with model_folder.interpreting(folder):
            if "pretrained" in fields:
                return cls.from_stored(fields, arrays)
            if fields["kind"] != model_folder.MULTITASK:
                raise DvcosError(
                    f"The model in {folder} has no pretrained encoder. Give `encoder` a Hugging "
                    f"Face name, a checkpoint's folder, or a multitask model's."
                )
            bert, tokenizer = from_stored(fields, arrays, str(folder))
            seen = learnt(fields, arrays)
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
        fields, arrays = to_stored(self.bert, self.tokenizer, self.seen)
        fields["recipe"], recipe_arrays = recipes.to_stored(self.recipe)
        named = {_IN_A_CLASSIFIER + key: array for key, array in (arrays | recipe_arrays).items()}
        return {"pretrained": {"name": self.name, **fields}}, named

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "TextEncoder":
        seen = learnt(fields, arrays, _IN_A_CLASSIFIER)
        fields = fields["pretrained"]
        arrays = {
            key.removeprefix(_IN_A_CLASSIFIER): array
            for key, array in arrays.items()
            if key.startswith(_IN_A_CLASSIFIER)
        }
        model_folder.require(isinstance(fields["name"], str), "pretrained")
        bert, tokenizer = from_stored(fields, arrays, fields["name"])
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

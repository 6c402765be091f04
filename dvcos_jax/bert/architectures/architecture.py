"""`Architecture`: the record of how one family of encoders differs from the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Describes the checkpoints of one family of encoders, all of which `Bert` computes.

    Attributes:
      model_class: the class of transformers that loads an export.
      tokenizer_class: the class of transformers that tokenizes, unless the checkpoint names one.
      config_keys: the key in config.json for each field of `BertConfig`. A field that is left out
        keeps its default.
      config_defaults: the fields whose default, where config.json has no key, is not BERT's.
      fixed_fields: the fields of `BertConfig` for which transformers implements only one value.
      assumed_config: the keys of config.json that change what the same weights compute, each with
        the one value that `Bert` implements. Any other value is refused.
      weight_prefix: what starts the encoder's weight names in a checkpoint that has a head.
      layer_prefix: what starts the weight names of a layer, with `{}` for its number.
      module_names: the checkpoint's name for each of `Bert`'s modules that holds weights. An
        architecture that names no "pooler" never has one.
      unused_weights: the prefixes of the weights that are skipped in silence.
      task_heads: the prefixes of the weights that are skipped with a warning.
      special_tokens: the token for each role, unless the tokenizer's files name another.
      has_segments: whether a learned vector tells a pair's first text from its second.
      positions_skip_padding: whether the padding token has a position of its own, numbered as its
        id, and the other tokens' positions are counted from the next one.
      has_relative_bias: whether attention adds a learned score for the distance between tokens.
      drops_attention_output: whether dropout applies to the attention's output.
    """

    model_class: str
    tokenizer_class: str
    config_keys: Mapping[str, str]
    config_defaults: Mapping[str, Any]
    fixed_fields: Mapping[str, Any]
    assumed_config: Mapping[str, Any]
    weight_prefix: str
    layer_prefix: str
    module_names: Mapping[str, str]
    unused_weights: tuple[str, ...]
    task_heads: tuple[str, ...]
    special_tokens: Mapping[str, str]
    has_segments: bool
    positions_skip_padding: bool
    has_relative_bias: bool
    drops_attention_output: bool

    def config_fields(self, stated: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields of `BertConfig` that the contents of a config.json set or imply."""
        found = {name: stated[key] for name, key in self.config_keys.items() if key in stated}
        return {**self.config_defaults, **found}

    def first_position(self, fields: Mapping[str, Any]) -> int:
        """Returns the first token's row in the table of positions, given `BertConfig`'s fields."""
        return fields["pad_token_id"] + 1 if self.positions_skip_padding else 0

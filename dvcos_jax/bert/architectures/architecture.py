"""`Architecture`: the record of how one family of encoders differs from the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Describes the checkpoints of one family of encoders, all of which `Bert` computes.

    Attributes:
      model_class: the class of transformers that loads an export.
      config_keys: the key in config.json for each field of `BertConfig`. A field that is left out
        keeps its default.
      assumed_config: the keys of config.json that change what the same weights compute, each with
        the one value that `Bert` implements. Any other value is refused.
      weight_prefix: what starts the encoder's weight names in a checkpoint that has a head.
      layer_prefix: what starts the weight names of a layer, with `{}` for its number.
      module_names: the checkpoint's name for each of `Bert`'s modules that holds weights.
      unused_weights: the prefixes of the weights that are skipped in silence.
      task_heads: the prefixes of the weights that are skipped with a warning.
      special_tokens: the token for each role, unless the tokenizer's files name another.
      has_segments: whether a learned vector tells a pair's first text from its second.
      position_offset: the row of the table of positions that a sequence's first token takes.
    """

    model_class: str
    config_keys: Mapping[str, str]
    assumed_config: Mapping[str, Any]
    weight_prefix: str
    layer_prefix: str
    module_names: Mapping[str, str]
    unused_weights: tuple[str, ...]
    task_heads: tuple[str, ...]
    special_tokens: Mapping[str, str]
    has_segments: bool
    position_offset: int

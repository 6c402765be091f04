"""minBERT: `Bert` runs the layers of `layers.py` on one sequence, and is vmapped over a batch.

`Bert._forward` is the forward pass. Packed batches follow it, and then the ways in and out
of a checkpoint, whose work is done in `weights.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from dvcos_jax.bert import weights
from dvcos_jax.bert.checkpoint import Checkpoint, Name, json_bytes, write_files
from dvcos_jax.bert.config import BertConfig, config_json, read_config
from dvcos_jax.bert.inputs import Packed, check_ids, mask_and_types, pool_packed
from dvcos_jax.bert.layers import (
    POOLINGS,
    Embeddings,
    EncoderLayer,
    LayerSeeds,
    RelativeBias,
    draw_seeds,
    layer_norm,
    linear,
    positions_past_padding,
)
from dvcos_jax.bert.modern import ModernLayer, rotary
from dvcos_jax.bert.precision import choose_dtype
from dvcos_jax.bert.recipe import Origin, Recipe, read_recipe, write_recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.data.seen import Seen
from dvcos_jax.runtime.startup import start_jax
from dvcos_jax.settings.fields import one_of

POOLING = one_of("pooler", *POOLINGS)
# A `Bert` cannot hold its origin itself. That would become part of its pytree's structure, and two
# encoders of one shape could then no longer be averaged, or share a compiled function.
_ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()


class BertOutput(NamedTuple):
    """What a call of `Bert` returns, under transformers' names."""

    last_hidden_state: jax.Array  # [batch, length, hidden]
    pooler_output: jax.Array | None  # [batch, hidden], if the model has a pooler
    hidden_states: tuple[jax.Array, ...] | None  # the embeddings', then each layer's, on request


class Bert(nnx.Module):
    """BERT's encoder and pooler. Its only variables are parameters, so it is a plain pytree.

    It also computes DistilBERT, ModernBERT, MPNet, RoBERTa and XLM-RoBERTa, as `config.model_type`
    says.

    >>> config = BertConfig(10, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    >>> bert = Bert(config, rngs=nnx.Rngs(0))
    >>> bert([[2, 5, 3]]).last_hidden_state.shape
    (1, 3, 8)
    >>> bert.embed([[2, 5, 3]], pooling="mean").shape
    (1, 8)

    Args:
      config: the shape.
      rngs: for the initial weights.
      dtype: float32, bfloat16, float16 or `"auto"`, for the matrix products. Weights and outputs
        are float32.
      remat: whether to recompute each layer in the backward pass, to save memory.
      pooler: whether to have the dense layer on `[CLS]`. DistilBERT and ModernBERT have none.
    """

    def __init__(
        self,
        config: BertConfig,
        *,
        rngs: nnx.Rngs,
        dtype: Any = "float32",
        remat: bool = False,
        pooler: bool = True,
    ) -> None:
        self.config = config
        self.dtype = choose_dtype(dtype, config)
        self.remat = remat
        self.embeddings = Embeddings(config, rngs)
        numbers = range(config.num_hidden_layers)
        self.layers: nnx.List[Any]
        if config.architecture.is_modern:
            self.layers = nnx.List(ModernLayer(config, self.dtype, rngs, n == 0) for n in numbers)
            self.final_norm = layer_norm(config, rngs)
        else:
            self.layers = nnx.List(EncoderLayer(config, self.dtype, rngs) for _ in numbers)
        size = config.hidden_size
        has_pooler = pooler and "pooler" in config.architecture.module_names
        self.pooler = linear(config, size, size, None, rngs) if has_pooler else None
        if config.architecture.has_relative_bias:
            self.relative_bias = RelativeBias(config, rngs)

    def __call__(
        self,
        input_ids: ArrayLike | None = None,
        attention_mask: ArrayLike | None = None,
        token_type_ids: ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
        output_hidden_states: bool = False,
        inputs_embeds: ArrayLike | None = None,
    ) -> BertOutput:
        """Runs the encoder, and returns a hidden state for each token.

        The inputs are `[batch, length]`, or `[length]` for one sequence. Dropout is on when a `key`
        is given. `inputs_embeds` takes the place of the ids, with vectors as from `word_vectors`.
        """
        inputs = self._check_inputs(input_ids, inputs_embeds, attention_mask, token_type_ids)
        forward = partial(self._forward, keep_all_states=output_hidden_states)
        return self._map_batch(forward, inputs, key)

    def embed(
        self,
        input_ids: ArrayLike | None = None,
        attention_mask: ArrayLike | None = None,
        token_type_ids: ArrayLike | None = None,
        *,
        pooling: str = "mean",
        key: jax.Array | None = None,
        inputs_embeds: ArrayLike | None = None,
    ) -> jax.Array:
        """Returns one vector for each sequence, as `[batch, hidden]`.

        `pooling` is `"cls"` for the first token's state, `"pooler"` for `tanh(dense(that state))`,
        or the tokens' `"mean"` or `"max"`. The other arguments are those of a call.
        """
        self.check_pooling(pooling)

        def pool(ids: jax.Array, words: jax.Array, mask: jax.Array, *rest: Any) -> Any:
            states, pooler_output, _ = self._forward(ids, words, mask, *rest)
            return pooler_output if pooling == "pooler" else POOLINGS[pooling](states, mask)

        inputs = self._check_inputs(input_ids, inputs_embeds, attention_mask, token_type_ids)
        return self._map_batch(pool, inputs, key)

    def word_vectors(self, input_ids: ArrayLike) -> jax.Array:
        """Returns each token's row in the table of words, as `[..., hidden]`."""
        return self.embeddings.words(check_ids(input_ids, "input_ids", self.config.vocab_size))

    def _forward(
        self,
        ids: jax.Array,
        words: jax.Array,
        mask: jax.Array,
        types: jax.Array,
        seeds: jax.Array | None,
        positions: jax.Array | None = None,
        keep_all_states: bool = False,
    ) -> BertOutput:
        """Runs the encoder on one sequence. The last row of `seeds` is the embeddings'."""
        architecture = self.config.architecture
        if positions is None:
            positions = jnp.arange(len(ids))
        if architecture.positions_skip_padding:
            assert self.config.pad_token_id is not None
            positions = positions_past_padding(ids, positions, self.config.pad_token_id)
        width = mask.shape[-1]
        bias: Any = self.relative_bias(width) if architecture.has_relative_bias else None

        states = [self.embeddings(words, types, positions, None if seeds is None else seeds[-1, 0])]
        apply = jax.checkpoint(_apply) if self.remat else _apply
        for number, layer in enumerate(self.layers):
            layer_seeds = LayerSeeds() if seeds is None else LayerSeeds(*seeds[number])
            if not architecture.drops_attention_output:
                layer_seeds = layer_seeds._replace(attended=None)
            if architecture.is_modern:
                bias = rotary(self.config, number, positions, width)
            states.append(apply(layer, states[-1], mask, bias, layer_seeds))
        if architecture.is_modern:
            states[-1] = self.final_norm(states[-1])
        pooled = None if self.pooler is None else jnp.tanh(self.pooler(states[-1][0]))
        return BertOutput(states[-1], pooled, tuple(states) if keep_all_states else None)

    def _map_batch(
        self, function: Any, inputs: tuple[jax.Array, ...], key: jax.Array | None
    ) -> Any:
        """Applies a function of one sequence and its seeds to one sequence, or to a batch."""
        batch = inputs[0].shape[:-1]
        if batch:
            function = jax.vmap(function)
        return function(*inputs, self._draw_seeds(key, *batch))

    def _draw_seeds(self, key: jax.Array | None, *batch: int) -> jax.Array | None:
        if not isinstance(key, jax.Array | None):
            raise DvcosError(f"`key` must be as from jax.random.key(0), not {key!r:.40}.")
        shape = (*batch, len(self.layers) + 1, len(LayerSeeds._fields))
        return None if key is None else draw_seeds(key, *shape)

    def embed_packed(self, packed: Packed, pooling: str, key: jax.Array | None) -> jax.Array:
        """Returns what `embed` would give for the packed sequences, each in a row of its own."""
        return self.pool_states(self.packed_states(packed, key), packed, pooling)

    def pool_states(self, states: jax.Array, packed: Packed, pooling: str) -> jax.Array:
        if pooling != "pooler":
            return pool_packed(states, packed, pooling)
        assert self.pooler is not None
        return jnp.tanh(self.pooler(pool_packed(states, packed, "cls")))

    def packed_states(
        self, packed: Packed, key: jax.Array | None, words: jax.Array | None = None
    ) -> jax.Array:
        """Returns the last hidden states, as `[rows, width, hidden]`, which `words` are too.

        The rows are laid end to end. Under `vmap`, XLA would copy each layer's activations to
        transpose them for the weights' gradients, which is slow on a CPU.
        """
        mask = packed.owners[:, :, None] == packed.owners[:, None, :]
        ids, types, positions = (array.ravel() for array in packed[:3])
        words = self.embeddings.words(ids) if words is None else words.reshape(len(ids), -1)
        output = self._forward(ids, words, mask, types, self._draw_seeds(key), positions)
        return output.last_hidden_state.reshape(*packed.ids.shape, -1)

    @classmethod
    def from_pretrained(
        cls,
        name: Name,
        *,
        revision: str | None = None,
        dtype: Any = "float32",
        remat: bool = False,
        dropout: float | None = None,
        ignore: Sequence[str] = (),
    ) -> Self:
        """Loads a checkpoint in safetensors, from a folder or from Hugging Face by NAME[@REVISION].

        Every weight must be there in its shape, and an unknown one is an error unless its name
        starts with one of `ignore`. `dropout` replaces both of the checkpoint's rates.

        >>> Bert.from_pretrained(checkpoint, dropout=0.0).config.hidden_dropout_prob
        0.0
        """
        checkpoint = Checkpoint.find(name, revision)
        config = read_config(checkpoint).with_dropout(dropout)
        tensors = weights.read_tensors(checkpoint)
        bert = cls.from_tensors(config, tensors, checkpoint.name, ignore, dtype=dtype, remat=remat)
        _ORIGINS[bert] = Origin(checkpoint, read_recipe(checkpoint), weights.read_seen(checkpoint))
        return bert

    @classmethod
    def from_tensors(
        cls,
        config: BertConfig,
        tensors: dict[str, np.ndarray],
        source: str,
        ignore: Sequence[str] = (),
        **options: Any,
    ) -> Self:
        """Builds a model from weights in a checkpoint's names. `source` names it in messages."""
        start_jax()
        pooler = weights.has_pooler(config.architecture, tensors)
        shapes = cls._abstract(config, pooler=pooler, **options)
        return weights.load_weights(shapes, tensors, source, ignore)

    def save_pretrained(self, folder: Name) -> None:
        """Writes `config.json` and `model.safetensors`, which transformers' `AutoModel` loads.

        A `Bert` from `from_pretrained` or a `MultitaskModel` adds its pooling, prompt and length,
        in sentence-transformers' files, and the hashes of any texts whose labels it has learnt.
        """
        path = as_path(folder)
        weights.check_destination(path)
        if origin := self.origin:  # first, so that the weights never stand without the record
            weights.write_seen(path, origin.seen)
        weights.write_tensors(path, weights.as_tensors(self))
        write_files(path, {"config.json": json_bytes(config_json(self.config))})
        if origin:
            write_recipe(path, origin.recipe, self.config.hidden_size, self.pooler)

    def astype(self, dtype: Any, dropout: float | None = None) -> Self:
        """Returns an encoder on the same arrays, whose matrix products run in `dtype`."""
        config = self.config.with_dropout(dropout)
        shapes = self._abstract(config, dtype, remat=self.remat, pooler=self.pooler is not None)
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.tree.leaves(self))

    @classmethod
    def _abstract(cls, config: BertConfig, dtype: Any = "float32", **options: Any) -> Self:
        """Returns a model that has shapes in place of weights. Equal layers are traced once."""
        kinds = min(1 + config.architecture.is_modern, config.num_hidden_layers)
        shallow = replace(config, num_hidden_layers=kinds)
        options["dtype"] = choose_dtype(dtype, config)
        model = nnx.eval_shape(lambda: cls(shallow, rngs=nnx.Rngs(0), **options))
        model.config = config
        model.layers = nnx.List(
            model.layers[min(number, kinds - 1)] for number in range(config.num_hidden_layers)
        )
        return model

    @property
    def origin(self) -> Origin | None:
        """What goes with these weights, if they came from `from_pretrained` or a trained model."""
        return _ORIGINS.get(self)

    def set_origin(self, tokenizer: BertTokenizer, pooling: str, seen: Seen) -> None:
        """Records how a multitask model reads this encoder, and the labels that it has learnt."""
        _ORIGINS[self] = Origin(tokenizer, Recipe.of_trained(tokenizer, pooling), seen)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": self.origin and self.origin.to_pickled()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if origin := state.pop("_origin", None):
            _ORIGINS[self] = Origin.from_pickled(origin)
        vars(self).update(state)

    def __deepcopy__(self, memo: Any = None) -> Self:
        copy = super().__deepcopy__(memo)
        if origin := self.origin:
            _ORIGINS[copy] = origin
        return copy

    def check_pooling(self, pooling: str) -> None:
        POOLING.check("pooling", pooling)
        if pooling == "pooler" and self.pooler is None:
            raise DvcosError("This checkpoint has no pooler. Set `pooling` to 'cls' or 'mean'.")

    def _check_inputs(self, ids: Any, words: Any, mask: Any, types: Any) -> tuple[jax.Array, ...]:
        if (ids is None) == (words is None):
            raise DvcosError("Give either `input_ids` or `inputs_embeds`.")
        if words is None:
            ids = check_ids(ids, "input_ids", self.config.vocab_size)
            words = self.embeddings.words(ids)
        else:
            words = jnp.asarray(words, jnp.float32)
            if words.ndim not in (2, 3) or words.shape[-1] != self.config.hidden_size:
                raise DvcosError(
                    f"`inputs_embeds` has the shape {words.shape}, and must be [batch, length, "
                    f"{self.config.hidden_size}], as from `word_vectors`."
                )
            ids = jnp.full(words.shape[:-1], -1)  # No token then counts as padding.
        return ids, words, *mask_and_types(self.config, ids, mask, types)


def words_of(bert: Any) -> jax.Array:
    """Returns the table of words of an encoder, or of a tree of the same shape."""
    return jax.tree.leaves(bert.embeddings.words)[0]


def with_words(bert: Bert, table: ArrayLike) -> Bert:
    """Gives an encoder another table, such as some rows of its own, so that only those train."""
    own = words_of(bert)
    return jax.tree.map(lambda weights: table if weights is own else weights, bert)


def reserved_ids(bert: Bert) -> int:
    """Returns how many of the first rows must keep their numbers in any smaller table.

    An encoder that counts its positions past the padding token knows that token by its number.
    """
    config = bert.config
    return (config.pad_token_id or 0) + 1 if config.architecture.positions_skip_padding else 0


@jax.jit  # So one trace serves all the layers.
def _apply(layer: Any, *inputs: Any) -> jax.Array:
    return layer(*inputs)

"""Opens a model in transformers' format, with its head, as a `MultitaskModel` of one task."""

from collections.abc import Mapping
from typing import Any

from dvcos_jax.bert.checkpoint import OURS, Checkpoint, Name
from dvcos_jax.bert.checkpoint_heads import (
    TOKENS,
    CheckpointHead,
    classifier_kind,
    read_head,
)
from dvcos_jax.bert.config import read_config
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.common.errors import DvcosError, prefix_errors
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.heads import make_head, with_weights
from dvcos_jax.multitask.model import MultitaskModel, read_spec
from dvcos_jax.multitask.tasks import EITHER, TAGS, WORDS, TaskSpec
from dvcos_jax.settings.multitask import Settings


def open_classifier(name: Name) -> MultitaskModel:
    """Opens a classifier, a tagger or a cross-encoder in transformers' format, in float32."""
    checkpoint = Checkpoint.find(name)
    config = read_config(checkpoint)
    if (kind := classifier_kind(checkpoint)) is None:
        raise DvcosError(
            f"{name} is an encoder with no head for sequences or tokens, so it cannot predict. "
            f"Train on it as the `encoder`, or get its vectors with `dvcos embed`."
        )
    head = read_head(checkpoint, config, kind)
    assert head is not None
    stated = checkpoint.json("config.json")
    truncate = stated.get(OURS, {}).get("truncate", False)
    encoder = open_encoder(checkpoint, for_heads=True).configure(head.pooling, truncate=truncate)
    with checkpoint.reading("its head"), prefix_errors(f"config.json of {name}"):
        spec = _spec_of(head, stated)
        settings = Settings(
            str(name), pooling=head.pooling, max_length=encoder.tokenizer.max_length
        )
        module = with_weights(make_head(spec, config, settings, None, 0), head.weights)
    return MultitaskModel(
        encoder.bert,
        encoder.prompted_tokenizer,
        settings.stored() | {"truncate": truncate},
        scores={},
        history=[],
        specs={spec.name: spec},
        heads={spec.name: module},
        seen=encoder.seen,
        inherited=Seen(),
    )


def _spec_of(head: CheckpointHead, stated: Mapping[str, Any]) -> TaskSpec:
    """Describes the head's task. Only an export of ours says whether it reads pairs."""
    has_tags = stated.get("problem_type") == "multi_label_classification"
    if stated.get("problem_type") == "regression" and head.labels:
        raise DvcosError("it predicts several numbers. Choose a model with one, or with classes.")
    kind = "regression" if not head.labels else TAGS if has_tags else "classification"
    ours = stated.get(OURS, {})
    kind = ours.get("kind", WORDS if head.kind == TOKENS else kind)
    pairs = ours.get("pairs", None if kind == WORDS else EITHER)
    fields = {
        **{"name": ours.get("task", "task"), "kind": kind, "pairs": pairs, "classes": head.labels},
        **{"range": ours.get("range"), "range_is_stated": False, "custom_head": False},
        **{"columns": ours.get("columns", {}), "threshold": ours.get("threshold", 0.5)},
    }
    return read_spec(fields | {"windowed": kind == WORDS, "activation": head.activation})

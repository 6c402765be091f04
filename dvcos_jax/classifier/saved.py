"""Opens the trained parts of a saved estimator, without scikit-learn or JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dvcos_jax.classifier.model import Predictor
from dvcos_jax.common import arrays as packing
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.model import VectorModel
from dvcos_jax.text.tokenizer import Tokenizer

_PREDICTS = {"classifier": True, "regressor": True, "vectorizer": False}


class Saved(NamedTuple):
    settings: dict[str, Any]
    vector_model: VectorModel
    predictor: Predictor | None


def open_saved(
    contents: model_folder.Contents,
    tokenizer: Tokenizer | None = None,
    objective: Callable[..., Any] | None = None,
) -> Saved:
    """Rebuilds the parts. A model holds no code, so a user's own functions are given again."""
    folder, fields, arrays = contents
    if fields.get("kind") == model_folder.MULTITASK:
        raise DvcosError(f"{folder} is a multitask model. Give one made by `dvcos train`.")
    with model_folder.interpreting(folder):
        predicts = _PREDICTS[fields["kind"]]
        if "packed" in fields:
            arrays = packing.unpack(fields["packed"], arrays)
        model_folder.require(predicts == ("linear_bias" in arrays), "kind")
        model_folder.require((fields["kind"] == "regressor") == ("scale_knots" in arrays), "kind")
        vector_model = VectorModel.from_stored(fields, arrays, tokenizer, objective)
        predictor = Predictor.from_stored(fields, arrays, vector_model) if predicts else None
        settings = {**fields["settings"], "tokenizer": tokenizer}
        settings.setdefault("objective", objective or "cosine")  # a function is not stored
        if isinstance(settings.get("class_weight"), list):
            settings["class_weight"] = dict(settings["class_weight"])
            model_folder.require(
                settings["class_weight"].keys() <= {*fields["labels"]}, "class_weight"
            )
        return Saved(settings, vector_model, predictor)


def no_classifier(folder: model_folder.Folder) -> DvcosError:
    return DvcosError(
        f"{folder} holds vectors and no classifier. Train one on them with --vectors."
    )

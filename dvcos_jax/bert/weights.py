"""Reads an encoder's weights strictly, and writes them back, in transformers' names and layout.

An export also holds the hashes of the texts whose labels those weights have learnt.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save, save_file

from dvcos_jax.bert.architectures import ARCHITECTURES, Architecture
from dvcos_jax.bert.checkpoint import SEEN_FILE, Checkpoint, write_files
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.files import atomic_write
from dvcos_jax.data.seen import Seen
from dvcos_jax.surgery.transformation import dotted_name

_FILE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


def read_tensors(checkpoint: Checkpoint, prefixes: tuple[str, ...] = ("",)) -> dict[str, Any]:
    """Reads the tensors whose names have those prefixes, from one file or from its shards."""
    checkpoint.fetch_weights()
    files = [_FILE]
    if not checkpoint.has(_FILE):
        if not checkpoint.has(_INDEX):
            raise checkpoint.missing_weights(_FILE)
        with checkpoint.reading(_INDEX):
            files = sorted(set(checkpoint.json(_INDEX)["weight_map"].values()))
    tensors: dict[str, np.ndarray] = {}
    for file in files:
        with checkpoint.reading(file), safe_open(checkpoint.folder / file, "np") as stored:
            names = [name for name in stored.keys() if name.startswith(prefixes)]  # noqa: SIM118
            tensors |= {name: stored.get_tensor(name) for name in names}
    return tensors


def has_pooler(architecture: Architecture, tensors: Mapping[str, np.ndarray]) -> bool:
    """Tells whether the tensors include the dense layer on the first token."""
    if "pooler" not in architecture.module_names:
        return False
    branch = architecture.module_names["pooler"].partition(".")[0]
    return any(_canonical_name(architecture, name).startswith(f"{branch}.") for name in tensors)


def load_weights(
    shapes: Any, tensors: Mapping[str, np.ndarray], source: str, ignore: Sequence[str]
) -> Any:
    """Returns a `Bert` with the tensors as its weights, or raises one error with every fault.

    Args:
      shapes: a `Bert` from `nnx.eval_shape`, which has shapes in place of weights.
      tensors: the weights, under the checkpoint's names.
      source: the checkpoint's name, for messages.
      ignore: the prefixes of unknown weights to skip.
    """
    architecture = shapes.config.architecture
    leaves, tree = jax.tree.flatten_with_path(shapes)
    wanted = {
        _checkpoint_name(architecture, path): _transpose_kernel(
            path, np.broadcast_to(0, leaf.shape)
        ).shape
        for path, leaf in leaves
    }
    stored_names = {_canonical_name(architecture, name): name for name in sorted(tensors)}
    found = {name: tensors[stored_names[name]] for name in wanted if name in stored_names}

    used = {stored_names[name] for name in found}
    ignored = [ignore] if isinstance(ignore, str) else ignore
    skipped = (*architecture.unused_weights, *ignored)
    extra = [
        name
        for name in sorted(tensors.keys() - used)
        if not (name.startswith(skipped) or _canonical_name(architecture, name).startswith(skipped))
    ]
    unknown = [name for name in extra if not name.startswith(architecture.task_heads)]
    _refuse_faults(source, wanted, found, unknown)
    if extra:
        message = f"{source} has a task's head, which is not loaded: {listed(extra)}."
        warnings.warn(message, DvcosWarning, stacklevel=2)

    arrays = (
        _transpose_kernel(path, found[_checkpoint_name(architecture, path)]) for path, _ in leaves
    )
    return jax.tree.unflatten(tree, [jax.device_put(array.astype(np.float32)) for array in arrays])


def _refuse_faults(
    source: str,
    wanted: Mapping[str, tuple[int, ...]],
    found: Mapping[str, np.ndarray],
    unknown: list[str],
) -> None:
    faults = {
        "Missing": [name for name in wanted if name not in found],
        "Unknown (`ignore` skips them by prefix)": unknown,
        "In a shape other than config.json implies": [
            f"{name}: {array.shape} for {wanted[name]}"
            for name, array in found.items()
            if array.shape != wanted[name]
        ],
        "Not finite floating-point numbers": [
            name
            for name, array in found.items()
            if not jnp.issubdtype(array.dtype, jnp.floating) or not np.isfinite(array).all()
        ],
    }
    if lines := [f"{kind}: {listed(names, 40)}." for kind, names in faults.items() if names]:
        raise DvcosError(
            f"The weights of {source} do not fit its encoder. {' '.join(lines)} Use a whole, "
            f"unquantised checkpoint with its own config.json."
        )


def as_tensors(model: Any) -> dict[str, np.ndarray]:
    """Returns a `Bert`'s weights in the names and the layout of its architecture's checkpoints."""
    architecture = model.config.architecture
    # safetensors scrambles an array that is not contiguous.
    return {
        _checkpoint_name(architecture, path): np.ascontiguousarray(
            _transpose_kernel(path, np.asarray(array))
        )
        for path, array in jax.tree.leaves_with_path(model)
    }


def check_destination(folder: Path) -> None:
    """Refuses a folder whose config.json is not an encoder's, and so is somebody else's work."""
    config = Checkpoint(str(folder), folder).json("config.json")
    is_an_encoders = isinstance(config, dict) and str(config.get("model_type")) in ARCHITECTURES
    if config and not is_an_encoders:
        raise DvcosError(
            f"{folder} holds a config.json that is not an encoder's, so it will not be replaced. "
            f"Choose another folder."
        )


def write_tensors(folder: Path, tensors: dict[str, np.ndarray]) -> None:
    """Replaces the folder's model.safetensors, whole or not at all."""
    with atomic_write(folder / _FILE) as staged:
        staged.touch()
        mode = staged.stat().st_mode  # safetensors ignores the umask
        try:
            save_file(tensors, staged, metadata={"format": "pt"})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        staged.chmod(mode)


def read_seen(checkpoint: Checkpoint) -> Seen:
    """Reads the texts whose labels an export has learnt. They are fetched with its weights."""
    if not checkpoint.has(SEEN_FILE):
        return Seen()
    with checkpoint.reading(SEEN_FILE):
        if (seen := Seen.from_stored(load_file(checkpoint.folder / SEEN_FILE))) is None:
            raise ValueError("it holds no record of texts")
    return seen


def write_seen(folder: Path, seen: Seen) -> None:
    is_complete = seen.has_all_labelled and seen.has_all_unlabelled
    has_learnt = len(seen.labelled) or len(seen.unlabelled) or not is_complete
    write_files(folder, {SEEN_FILE: save(seen.to_stored()) if has_learnt else None})


def _checkpoint_name(architecture: Architecture, path: jax.tree_util.KeyPath) -> str:
    """Returns the checkpoint's name for the weight at `path` in a `Bert`."""
    *module, leaf = dotted_name(path).split(".")
    prefix = ""
    if module[0] == "layers":
        prefix = architecture.layer_prefix.format(module[1])
        module = module[2:]
    suffix = "bias" if leaf == "bias" else "weight"
    return f"{prefix}{architecture.module_names['.'.join(module)]}.{suffix}"


def _transpose_kernel(path: jax.tree_util.KeyPath, array: np.ndarray) -> np.ndarray:
    """Converts between the two layouts, either way: a Flax kernel is a torch weight transposed."""
    return array.T if dotted_name(path).endswith(".kernel") else array


def _canonical_name(architecture: Architecture, name: str) -> str:
    """Drops a weight's prefix, and renames the `gamma` and `beta` of old checkpoints."""
    name = name.removeprefix(architecture.weight_prefix)
    name = re.sub(r"\.gamma$", ".weight", name)
    return re.sub(r"\.beta$", ".bias", name)

"""Records a training command beside its model, and with `--repeat`, runs it again from there."""

import argparse
import os
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dvcos_jax.cli.flags import add_distributed_flags
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.model_folder import RUN, read_manifest, report_damage
from dvcos_jax.common.version import VERSION
from dvcos_jax.runtime import process
from dvcos_jax.runtime.provenance import add_to_run, read_run

_PATHS = (
    "--repeat",
    "--out",
    "--tensorboard",
    "--encoder",
    "--vectors",
    "--test",
    "--unlabeled",
    "--classes",
)
_REPLACES = {  # the parts of a record that each flag chooses anew
    "--encoder": ("encoder",),
    "--preset": ("encoder", "tuned"),
    "--tune": ("tuned",),
    "--test": ("test",),
    "--unlabeled": ("unlabeled",),
    "--classes": ("classes",),
    "--vectors": ("vectors",),
}


def _split(arguments: Sequence[str]) -> tuple[Namespace, list[str]]:
    """Parts the flags that belong to one sitting from those that decide the model."""
    parser = argparse.ArgumentParser(f"dvcos {arguments[0]}", add_help=False, allow_abbrev=False)
    for flag in ("--repeat", "--out", "--tensorboard"):
        parser.add_argument(flag)
    for flag in ("--json", "--restart"):
        parser.add_argument(flag, action="store_true")
    add_distributed_flags(parser)
    return parser.parse_known_args(arguments)


def expand(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Puts the command that `--repeat` names before the other flags. Returns its record too.

    The command must then run in the record's `directory`.
    """
    if (
        not arguments
        or arguments[0] not in ("train", "multitask")
        or not (name := _split(arguments)[0].repeat)
    ):
        return list(arguments), {}
    folder = as_path(name)
    read_manifest(folder)
    if "command" not in (record := read_run(folder)):
        raise DvcosError(
            f"{name} has no command in a {RUN}: it was trained in Python or by an earlier version, "
            f"or was saved again. Give the command's arguments yourself."
        )
    with report_damage(folder):
        command, *_ = record["command"] = list(map(str, record["command"]))
        directory = (folder / record["directory"]).resolve()
    if command != arguments[0]:
        raise DvcosError(f"{name} was trained by `dvcos {command}`. Repeat it with that command.")
    # A model that was moved away from its data reads that from here.
    there, here = (
        all((start / path).exists() for path in record.get("inputs", ()))
        for start in (directory, Path())
    )
    record["directory"] = directory if directory.is_dir() and (there or not here) else Path()
    added = _from_there(arguments[1:], record["directory"])
    return [*record["command"], *added], _without_replaced(record, added)


def _from_there(arguments: Sequence[str], directory: Path) -> list[str]:
    """Rewrites the paths among the flags, so that they mean the same in `directory`."""
    if directory.samefile(os.curdir):
        return list(arguments)
    parser = argparse.ArgumentParser("dvcos", add_help=False, allow_abbrev=False)
    for flag in _PATHS:
        parser.add_argument(flag)
    paths, others = parser.parse_known_args(arguments)
    for name, value in vars(paths).items():
        if value is None:
            continue
        if name in ("repeat", "out", "tensorboard"):  # These are not recorded.
            value = str(as_path(value).absolute())
        elif as_path(value).exists():
            value = _relative(as_path(value), directory)
        others += [f"--{name}", value]
    return others


def _without_replaced(record: dict[str, Any], added: Sequence[str]) -> dict[str, Any]:
    """Forgets what the `added` flags choose anew, so that it is neither pinned nor checked."""
    flags, earlier = ({x.partition("=")[0] for x in own} for own in (added, record["command"]))
    stale = {key for flag in flags for key in _REPLACES.get(flag, ())}
    if "--encoder" in earlier - flags:  # That wins over any preset's.
        stale.discard("encoder")
    data = {key: x for key, x in record.get("data", {}).items() if key not in stale}
    return {key: x for key, x in record.items() if key not in stale} | {"data": data}


def check_repeat(options: Namespace) -> None:
    """Keeps the first model from being replaced, and says if its version was another."""
    require_apart(options.out, options.repeat, "the model that --repeat names")
    if (version := options.recorded.get("version", VERSION)) != VERSION:
        message = f"{options.repeat} is from version {version}, not {VERSION}."
        warnings.warn(f"{message} Defaults and results may differ.", DvcosWarning, stacklevel=1)


def pinned_encoder(options: Namespace) -> dict[str, Any]:
    """Returns the setting that names the recorded encoder at its revision, once that is checked."""
    if not (recorded := options.recorded.get("encoder")):
        return {}
    from dvcos_jax.bert.pretrained import open_encoder

    name = recorded["name"]
    if recorded["revision"]:
        name = f"{name.partition('@')[0]}@{recorded['revision']}"
    if open_encoder(name, for_heads=True).weights_digest() != recorded["weights"]:
        raise DvcosError(
            f"The weights of {name} are not those that {options.repeat} started from. Restore "
            f"them, or name an encoder with --encoder."
        )
    return {"encoder": name}


def require_same_data(options: Namespace, data: Mapping[str, Any]) -> None:
    recorded = options.recorded.get("data", {})
    if changed := [name for name in recorded if recorded[name] != data.get(name)]:
        raise DvcosError(
            f"The examples of {listed(changed)} are not those that trained {options.repeat}. "
            f"Restore them, or to train on these, type the command that is in its {RUN}."
        )


def record_command(options: Namespace, **fields: Any) -> None:
    """Adds the command to the new model's record. Its folder is told from the model's own."""
    if not process.is_first():
        return
    out, command = as_path(options.out), _split(options.arguments)[1]
    inputs = [x for x in command[1:] if not x.startswith("-") and os.path.exists(x)]  # noqa: PTH110
    directory = _relative(Path.cwd(), out)
    add_to_run(out, {"command": command, "directory": directory, "inputs": inputs, **fields})


def _relative(path: Path, start: Path) -> str:
    """Tells the way from `start` to `path`, which on another drive is the whole of it."""
    path, start = path.resolve(), start.resolve()
    return os.path.relpath(path, start) if path.drive == start.drive else str(path)

"""Copies a run's log into TensorBoard's files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dvcos_jax.common import processes
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.paths import as_path
from dvcos_jax.common.storage import Folder


@contextmanager
def tensorboard_log(folder: Folder | None) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that writes one record of `metrics.jsonl`, or nothing without a folder.

    A new file replaces what earlier ones in the folder showed, so a resumed run writes its whole
    history again.
    """
    if folder is None or not processes.is_first():
        yield lambda _: None
        return
    from tensorboardX import SummaryWriter

    try:
        as_path(folder).mkdir(parents=True, exist_ok=True)
        writer = SummaryWriter(str(as_path(folder).absolute()), purge_step=0, flush_secs=10)
    except OSError as error:
        raise DvcosError(
            f"Cannot write in {folder}: {error.strerror}. Give `tensorboard` another folder."
        ) from error

    def write(record: dict[str, Any]) -> None:
        for tag, value in _numbers(record):
            if tag != "step":
                writer.add_scalar(tag, value, record["step"])

    with writer:
        yield write


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value

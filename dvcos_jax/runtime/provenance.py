"""`run.json`: what a model was trained from, so that the run can be repeated and checked."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from dvcos_jax.common.files import atomic_write
from dvcos_jax.common.model_folder import RUN, report_damage
from dvcos_jax.common.version import VERSION


def digest_of(texts: Iterable[Any], *columns: Any) -> dict[str, Any]:
    """Counts and hashes examples as they were read, so that a file's format makes no difference."""
    total, count = sha256(ascii(columns).encode()), 0
    for text in texts:
        for part in [text] if isinstance(text, str) else text:
            total.update(part.encode(errors="surrogatepass") + b"\xff")
        count += 1
    return {"examples": count, "sha256": total.hexdigest()}


def read_run(folder: Path) -> dict[str, Any]:
    """Returns a folder's record, which is empty if it has none."""
    if not (folder / RUN).is_file():
        return {}
    with report_damage(folder):
        return dict(json.loads((folder / RUN).read_bytes()))


def add_to_run(folder: Path, fields: Mapping[str, Any]) -> None:
    record = {"version": VERSION} | read_run(folder) | dict(fields)
    with atomic_write(folder / RUN) as staged:
        staged.write_text(json.dumps(record, indent=1) + "\n")

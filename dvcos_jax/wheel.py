"""Writes a model as a Python package, which holds the light predictor's own source files."""

import ast
import csv
import hashlib
import io
import keyword
import re
import sys
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.version import VERSION
from dvcos_jax.predictor.model import Predictor

REQUIREMENTS = ("numpy>=2.0", "regex>=2024.4.16", "safetensors>=0.4.5")
TEACH_ONE = "Make one that can: dvcos shrink DIR --unlabeled FILE --megabytes 1 --out SMALL"
_OURS = "dvcos_jax"
# These describe the training texts, and no prediction reads them.
_LEFT_OUT = ("document_", "search_", "seen_", "inherited/", "members_", "confusion_", "held_out")
_MODULE = '''"""A text model, exported by dvcos_jax {version}."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from dvcos_jax.common.model_folder import load
from dvcos_jax.predictor.answers import EstimatorAnswerer
from dvcos_jax.predictor.model import open_predictor

__all__ = ["predict"]

_contents = load(Path(__file__).with_name("model"))
_predictor = open_predictor(_contents)
_answerer = EstimatorAnswerer(
    _predictor.decoder,
    partial(_predictor.score, in_detail=True),
    _contents.fields["columns"],
    "familiarity_levels" in _contents.arrays,
)


def predict(texts: Iterable[Any]) -> list[dict[str, Any]]:
    """Returns a dict for each text, with the columns of `dvcos predict`.

    A text is a string, or its columns as a list or a dict. Bad input raises a `ValueError`.
    """
    return _answerer.records(_answerer.read(texts))
'''


def check_name(name: str) -> None:
    is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII)
    taken = {_OURS, *sys.stdlib_module_names, *(line.partition(">")[0] for line in REQUIREMENTS)}
    if not is_word or keyword.iskeyword(name) or name.lower() in taken:
        raise DvcosError(
            f"`name` is {name!r:.40}, which Python could not import, or which another module has. "
            f"Choose one of letters, digits and underscores, such as ticket_router."
        )


def write_wheel(
    kind: str, fields: dict[str, Any], arrays: dict[str, Any], name: str, folder: Path
) -> Path:
    """Takes a classifier's or a regressor's stored form. Returns the wheel, in the new `folder`."""
    if fields["tokenizer"] or not Predictor.can_read(fields, arrays):
        raise DvcosError(
            f"This model cannot go in a wheel: it needs JAX or code of your own, for an encoder, a "
            f"sequence network, a tokenizer, or vectors other than the default. {TEACH_ONE}"
        )
    fields = {key: value for key, value in fields.items() if key != "settings"}
    if "packed" in fields:
        fields["packed"] = _without_records(fields["packed"])
    with TemporaryDirectory() as staged:
        model_folder.save(staged, kind, fields, _without_records(arrays))
        files = {f"{name}/model/{path.name}": path.read_bytes() for path in Path(staged).iterdir()}
        checksum = model_folder.read_manifest(staged)["checksum"]
    for path, source in _sources(name):
        files[path] = source.encode()

    # A later export has a higher version, so that pip takes it for an upgrade.
    now = time.gmtime()
    version = f"{'.'.join(map(str, now[:3]))}.{int(time.strftime('%H%M%S', now))}+m{checksum}"
    stem = f"{name.lower()}-{version}"
    metadata = [
        *("Metadata-Version: 2.1", f"Name: {name.lower()}", f"Version: {version}"),
        f"Summary: A text {kind}, with the predictor of dvcos_jax {VERSION} (Apache-2.0).",
        *("Classifier: Private :: Do Not Upload", "Requires-Python: >=3.11"),
        *(f"Requires-Dist: {line}" for line in REQUIREMENTS),
    ]
    about = [
        "Wheel-Version: 1.0",
        f"Generator: {_OURS}",
        "Root-Is-Purelib: true",
        "Tag: py3-none-any",
    ]
    for file, lines in {"METADATA": metadata, "WHEEL": about}.items():
        files[f"{stem}.dist-info/{file}"] = "".join(f"{line}\n" for line in lines).encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    folder.mkdir()
    with ZipFile(wheel := folder / f"{stem}-py3-none-any.whl", "w", ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
            archive.getinfo(path).external_attr = 0o100644 << 16
    return wheel


def _without_records(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if not name.startswith(_LEFT_OUT)}


def _sources(name: str) -> Iterator[tuple[str, str]]:
    """Yields the package's module, and each of ours that it imports, by their paths in it."""
    package = Path(__file__).parent
    found = {f"{name}/__init__.py": _MODULE.format(version=VERSION)}
    unread = list(found.values())
    while unread:
        for node in ast.parse(unread.pop()).body:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith(f"{_OURS}."):
                stem = Path(*str(node.module).split(".")[1:])
                for module in (stem, *(stem / alias.name for alias in node.names)):
                    file, key = package / f"{module}.py", f"{name}/_dvcos/{module.as_posix()}.py"
                    if file.is_file() and key not in found:
                        found[key] = file.read_text("utf-8")
                        unread.append(found[key])
    for path in list(found):  # Our own `__init__` files import more than a prediction needs.
        found.setdefault(f"{path.rpartition('/')[0]}/__init__.py", "")
    found[f"{name}/_dvcos/__init__.py"] = ""
    for path, source in sorted(found.items()):
        yield path, re.sub(rf"(?m)^( *from ){_OURS}\.", rf"\1{name}._dvcos.", source)


def _record(files: dict[str, bytes], own_path: str) -> bytes:
    """Lists the files with their hashes and sizes, as the wheel format asks."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for path, data in files.items():
        digest = urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        writer.writerow([path, f"sha256={digest}", len(data)])
    writer.writerow([own_path, "", ""])
    return text.getvalue().encode()

"""Finds a checkpoint's files, in a folder or on the Hugging Face Hub, and reads its JSON."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, atomic_write
from dvcos_jax.common.model_folder import SIGNS_OF_DAMAGE

Name = str | os.PathLike[str]
SEEN_FILE = "seen.safetensors"  # in an export, the hashes of the texts whose labels it has learnt
OURS = "dvcos_jax"  # the key in an export's config.json for what transformers has no key for
_SETTINGS = ["*.json", "vocab.txt"]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "*_Dense/model.safetensors", SEEN_FILE]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's folder. `name` is what the user gave, for messages."""

    name: str
    folder: Path
    on_hub: bool = False

    @classmethod
    def find(cls, name: Name, revision: str | None = None) -> "Checkpoint":
        """Finds a checkpoint, and fetches only its small files if it is on the Hub.

        A folder wins over a Hub name, which may be NAME@REVISION.
        """
        if not isinstance(name, str | os.PathLike):
            raise DvcosError(f"A checkpoint is a folder or a Hugging Face name, not {name!r:.40}.")
        if name and os.path.isdir(as_path(name)):  # noqa: PTH112, as Path can raise
            return cls(str(name), as_path(name))
        if os.path.lexists(as_path(name)) or not isinstance(name, str):
            raise DvcosError(f"{name} is not a folder. Give the one that holds config.json.")
        repository, has_revision, stated = name.partition("@")
        if has_revision:
            if os.path.isdir(as_path(repository)):  # noqa: PTH112
                raise DvcosError(f"{repository} is a folder, and has no revisions. Give it alone.")
            if not stated or revision not in (None, stated):
                raise DvcosError(f"Give {repository} one revision, as in {repository}@main.")
            revision = stated
        folder = _download(repository, _commit_of(repository, revision), _SETTINGS)
        return cls(name, folder, on_hub=True)

    @property
    def repository(self) -> str:
        """The name on the Hub with no revision, or else the folder."""
        return self.name.partition("@")[0] if self.on_hub else self.name

    def fetch_weights(self) -> None:
        """Fetches the large files of the same commit, which a snapshot's folder is named for."""
        if not self.on_hub:
            return
        if not any(self.folder.glob("model*.safetensors")):
            _require_network(self.repository, self.folder.name)
        try:
            _download(self.repository, self.folder.name, _WEIGHTS)
        except DvcosError:
            # huggingface_hub 1.27 asks the Hub for the list of a commit's files, and fails without
            # a network, even if another program has put the weights in the cache.
            if not self.has("model.safetensors"):
                raise

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def json(self, file: str, required: bool = False) -> Any:
        """Returns a JSON file's contents, or `{}` if it is absent and not `required`."""
        if not self.has(file):
            if required:
                raise DvcosError(
                    f"{self.name} has no {file}. Give a whole checkpoint, as `save_pretrained` "
                    f"writes it."
                )
            return {}
        with self.reading(file):
            return json.loads((self.folder / file).read_bytes())

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Reports any fault in the file's contents as damage."""
        try:
            yield
        except DvcosError:
            raise
        except SIGNS_OF_DAMAGE as e:
            cause = f"{e} is missing" if isinstance(e, KeyError) else e
            raise DvcosError(
                f"Cannot read {file} of {self.name}: {cause}. Download or copy it again. A git "
                f"clone needs git-lfs."
            ) from e

    def missing_weights(self, file: str) -> DvcosError:
        """Explains a missing file of weights: the Hub is switched off, or the format is another."""
        from huggingface_hub import constants

        if self.on_hub and constants.HF_HUB_OFFLINE:
            return DvcosError(
                f"The cache holds no {file} of {self.name}, and HF_HUB_OFFLINE is set. Unset it to "
                f"download the file, or give a folder that holds a copy."
            )
        source = repr(self.repository)
        if self.repository != self.name:
            source += f", revision={self.name.partition('@')[2]!r}"
        if self.has("modules.json"):
            how = f"sentence-transformers, by SentenceTransformer({source}).save('converted')"
        else:
            calls = (
                f"{kind}.from_pretrained({source}).save_pretrained('converted')"
                for kind in ("AutoModel", "AutoTokenizer")
            )
            how = f"transformers, by {' and '.join(calls)}"
        return DvcosError(
            f"{self.name} has no {file}. Other formats, such as pytorch_model.bin, are not read: "
            f"convert it with {how}. Then give that folder."
        )


def json_bytes(contents: Any) -> bytes:
    return f"{json.dumps(contents, indent=1)}\n".encode()


def write_files(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Writes each file whole. One that is `None` is removed, if an earlier export left it."""
    for name, contents in files.items():
        if contents is None:
            (folder / name).unlink(missing_ok=True)
            continue
        with atomic_write(folder / name) as staged:
            staged.write_bytes(contents)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Fetches the files that match the patterns into the Hub's cache, and returns their folder."""
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import are_progress_bars_disabled, tqdm

    class Delayed(tqdm):
        """Shows nothing for files that are in the cache."""

        def __init__(self, *args: Any, **options: Any) -> None:
            quiet = are_progress_bars_disabled() or options.get("disable")
            super().__init__(*args, **options | {"delay": 2, "disable": quiet})

    try:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=_OTHER_RUNTIMES,
                tqdm_class=Delayed,
            )
        )
    except errors.HFValidationError as error:
        raise DvcosError(
            f"{name} is neither a folder nor a Hugging Face name, such as bert-base-uncased."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DvcosError(
            f"{name} has no revision {revision!r}. Give a branch or commit."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise DvcosError(
            f"{name} is not a folder, and Hugging Face shows you no model of that name. Check the "
            f"spelling. For a private or gated model, set HF_TOKEN."
        ) from error
    except Exception as error:  # the client's network errors share no narrower base
        cause = _cause_of(error)
        raise DvcosError(
            f"{name} is not a folder or a cached model, and cannot be downloaded ({cause}). Check "
            f"the name and the network, or give a folder that holds a copy."
        ) from error


def _commit_of(name: str, revision: str | None) -> str | None:
    """Returns the commit that the Hub serves config.json from, or else the revision as it is.

    A mirror of the Hub may name another commit for a branch, whose files it cannot list. The client
    would then fail, or return whichever of those files happen to be cached.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # With no network this fails at once, where the download would wait and try again.
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception:  # `_download` meets the same fault, and explains it or uses the cache.
        return revision


def _require_network(name: str, commit: str) -> None:
    """Raises at once if the Hub cannot be reached for weights that are not in the cache.

    The download would first try five more times, and print two lines for each.
    """
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=commit))
    except (errors.HfHubHTTPError, errors.OfflineModeIsEnabled):
        return  # The network is not at fault, and the steps that follow explain what is.
    except Exception as error:  # the client's network errors share no narrower base
        raise DvcosError(
            f"The weights of {name} are not cached, and cannot be downloaded ({_cause_of(error)}). "
            f"Check the network, or give a folder that holds a copy."
        ) from error


def _cause_of(error: Exception) -> str:
    """Returns the first line of what the Hub's client says went wrong."""
    return str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")

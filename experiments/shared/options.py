"""Defines the flags that several scripts share, and reads them.

absl adds `--flagfile`, which takes the files in `experiments/flags/`.
"""

import ast
import json
import re
import sys
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from absl import app, flags

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import atomic_write
from dvcos_jax.data.tables import Corpus
from dvcos_jax.runtime.run_record import read_results
from dvcos_jax.settings.fields import Setting, declared
from experiments.shared.corpora import sample

RESULTS = Path(__file__).parents[1] / "results"  # the published ones
_OWN_RESULTS = Path("results")
OBJECTIVES = ("dot", "l2r", "cosine")
_QUICK_DOCUMENTS = 400
# These flags choose which runs to make, or where things are kept, and change no run.
_CHOOSING = {
    *("baseline", "checkpoints", "corpus", "documents", "embeddings", "encoder", "layout", "limit"),
    *("method", "model", "models", "objective", "part", "peers", "publish", "results", "run"),
    *("seed", "seeds", "settings", "source", "split", "surgery", "trial"),
    *("picks", "shape", "size", "folder"),
}
_SETTINGS: dict[str, Setting] = {}  # those that this script has flags for


def define(seeds: int, documents: int | None = None) -> None:
    """Defines `--objective` and `--seeds`, and the flags of `define_files`."""
    flags.DEFINE_multi_enum("objective", OBJECTIVES, OBJECTIVES, "An objective; repeat the flag.")
    flags.DEFINE_integer("seeds", seeds, "How many seeds.", lower_bound=1)
    define_files(documents)


def define_files(documents: int | None = None, file: str = "") -> None:
    """Defines `--results`, which is a folder or else this `file`, and `--publish`.

    It defines `--documents` too, if that is given a default.
    """
    told = f"The {'file' if file else 'folder'} for the results."
    flags.DEFINE_string("results", str(_OWN_RESULTS / file), told, module_name=_script())
    flags.DEFINE_bool("publish", False, "Whether to replace the runs behind the docs instead.")
    if documents is not None:
        flags.DEFINE_integer("documents", documents, "A sample of IMDB; 0 is all.", lower_bound=0)


def define_checkpoints() -> None:
    flags.DEFINE_string("checkpoints", ".checkpoints", "A folder from which long runs resume.")


def define_embeddings() -> None:
    flags.DEFINE_string("embeddings", ".embeddings", "A folder for the encoder's vectors.")


def define_constants() -> None:
    """Defines `--constant`, by which a default that is no setting can be tried at another value."""
    told = "MODULE.NAME=VALUE, as in classifier.plan.MANY_LABELS=5000; repeat the flag."
    flags.DEFINE_multi_string("constant", [], told, module_name=_script())


def constants() -> list[str]:
    return getattr(flags.FLAGS, "constant", []) if flags.FLAGS.is_parsed() else []


def _set_constant(assignment: str) -> None:
    place, _, value = assignment.partition("=")
    module, _, name = place.rpartition(".")
    try:
        found = import_module(f"dvcos_jax.{module}")
        getattr(found, name)
        setattr(found, name, ast.literal_eval(value))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise app.UsageError(f"--constant {assignment}: {error}") from error


def define_settings(cls: Any, but: Collection[str] = ()) -> None:
    """Defines a flag for each setting of the library's class `cls`, after the script's own.

    A flag of the script's with the same name stays as it is. `but` names the settings that the
    script chooses by a flag of another name, as it does the seed.
    """
    for name, setting in declared(cls).items():
        if not setting.flag or name in (*but, "seed", "random_state") or name in flags.FLAGS:
            continue
        _SETTINGS[name] = setting
        if setting.rule.is_switch:
            flags.DEFINE_bool(name, None, setting.help, module_name=_script())
        else:
            parser, serializer = _Parser(setting), flags.ArgumentSerializer()
            flags.DEFINE(parser, name, None, setting.help, flags.FLAGS, serializer, _script())


def settings() -> dict[str, Any]:
    """Returns the settings whose flags were given. They win over the script's own choices."""
    return {name: flags.FLAGS[name].value for name in _SETTINGS if flags.FLAGS[name].present}


def settings_as_arguments() -> str:
    """Returns those settings as flags of the `dvcos` command, each after a space."""
    words = []
    for name, value in settings().items():
        flag = str(_SETTINGS[name].flag)
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        else:
            words.append(f"{flag}={'none' if value is None else value}")
    return "".join(f" {word}" for word in words)


def changed() -> dict[str, Any]:
    """Returns each flag that makes this script's runs differ from its usual ones."""
    if not flags.FLAGS.is_parsed():
        return {}
    own = (
        *flags.FLAGS.get_flags_for_module(_script()),
        *flags.FLAGS.get_flags_for_module(__name__),
    )
    unusual = {flag.name: flag.value for flag in own if flag.value != flag.default}
    return {name: x for name, x in unusual.items() if name not in _CHOOSING} | settings()


def results(name: str) -> Path:
    """Returns the path of a results file. Each size of sample has its own file."""
    size = getattr(flags.FLAGS, "documents", 0)
    return Path(flags.FLAGS.results, f"{name}-{size}.json" if size else f"{name}.json")


def is_quick() -> bool:
    return bool(flags.FLAGS.is_parsed() and getattr(flags.FLAGS, "quick", False))


def sized(corpus: Corpus) -> Corpus:
    """Returns the corpus, or a small sample of it under `--quick`."""
    return sample(corpus, _QUICK_DOCUMENTS) if is_quick() and corpus.test else corpus


def run(main: Callable[[list[str]], None], **quick: Any) -> None:
    """Parses the flags and calls `main`. `--quick` gives the `quick` values to flags not given."""
    told = "Whether to make a trial that takes about a minute, and says nothing of quality."
    flags.DEFINE_bool("quick", False, told, module_name=_script())

    def start(arguments: list[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"{arguments[1]!r} is not a flag. Write --NAME=VALUE.")
        if is_quick():
            _fill_in(quick)
        for assignment in constants():
            _set_constant(assignment)
        if publishing := getattr(flags.FLAGS, "publish", False):
            if is_quick() or flags.FLAGS["results"].present:
                raise app.UsageError("--publish goes with neither --quick nor --results.")
            flags.FLAGS.results = str(RESULTS / Path(flags.FLAGS.results).relative_to(_OWN_RESULTS))
        try:
            main(arguments)
        except DvcosError as error:
            sys.exit(str(error))
        if publishing:
            for path in RESULTS.glob("*.json"):
                drop_superseded(path)

    app.run(start)


def drop_superseded(path: Path) -> None:
    """Keeps of each name's runs only the latest, and those that differ from it in their seeds."""
    runs = read_results(path)
    parts = {key: split_key(key) for key in runs}
    latest = {name: identity for name, _, identity in parts.values()}
    kept = [key for key, (name, _, identity) in parts.items() if identity == latest[name]]
    if len(kept) < len(runs):
        lines = (f" {json.dumps(key)}: {json.dumps(runs[key])}" for key in kept)
        with atomic_write(path) as staged:
            staged.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def split_key(key: str) -> tuple[str, str, str]:
    """Returns the name, the seed and the identity in a run's key. The last two may be empty."""
    match = re.fullmatch(r"(.*?)(?:/(\d*)(?:/(\w+))?)?", key)
    assert match
    return match[1], match[2] or "", match[3] or ""


def _fill_in(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if not (flag := flags.FLAGS[name]).present:
            flag.value, flag.present = value, 1


def _script() -> str:
    """Returns the name under which absl lists the script's own flags, as `--help` shows them."""
    return sys.argv[0]


class _Parser(flags.ArgumentParser):
    """Reads a flag by its setting's own rule, as the `dvcos` command does."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self.syntactic_help = setting.rule.wording

    def parse(self, argument: str) -> Any:
        return self._setting.rule.read(self._setting.name, argument)

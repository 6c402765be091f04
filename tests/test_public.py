"""public.txt lists what the user docs show. A line leaves it only with a step in the changelog.

After adding to the interface, run this file to add to the list.
"""

import argparse
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

from dvcos_jax.classifier.audit import Suspect
from dvcos_jax.classifier.model import Explanation, Prediction
from dvcos_jax.classifier.thresholds import Coverage
from dvcos_jax.cli.options import parser
from dvcos_jax.docvec.callback import Epoch
from dvcos_jax.docvec.model import Neighbour
from dvcos_jax.evaluation.comparison import Comparison
from dvcos_jax.multitask.loop import Progress
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.transformation import TaskStatistics

LIST = Path(__file__).with_name("public.txt")
MODULES = ("", ".bert", ".multitask", ".surgery", ".docvec.objectives", ".docvec.core", ".cli.main")
MODULES += (".adversarial", ".multitask.losses")
RETURNED = (
    *(Comparison, Coverage, Epoch, Explanation, Neighbour),
    *(Prediction, Progress, Suspect, TaskStatistics),
)
# These come from a call, and their constructors are not public.
MADE_FOR_USERS = (
    "BertOutput",
    "BertTokenizer",
    "MultitaskModel",
    "Ngrams",
    "Objective",
    "Sequences",
)
# Members that other parts of the package need, and that the docs do not offer.
INTERNAL = {
    "Bert": "astype check_pooling embed_packed from_tensors origin packed_states pool_states"
    " set_origin",
    "BertConfig": "architecture longest_sequence to_stored with_dropout",
    "BertTokenizer": "cut_at definition from_checkpoint pad_id tokenize unknown_share warn_of_cuts"
    " special_ids windowed with_prompt",
    "MultitaskModel": "evaluate_examples forward from_stored heads inherited pool seen spec specs"
    " megabytes outputs_to_score to_stored",
    "Objective": "for_ngrams is_product l2 penalty project scale score similarity spherical swapped"
    " tree_flatten tree_unflatten",
    "Sample": "under",
    "SentenceEncoder": "encode_counting_cuts text_encoder",
    "Sequences": "ids max_length offsets pad_id take type_ids"
    " first_windows mean_of_windows take_texts text_offsets window_shares",
}


def arguments(name, function):
    """A line for each, so that a new one changes no old line."""
    yield f"{name}()"
    given = inspect.signature(function).parameters.values()
    for place, p in enumerate(p for p in given if p.name not in ("self", "cls")):
        where = place if p.kind == p.POSITIONAL_OR_KEYWORD else p.kind.description
        if not p.name.startswith("_"):
            yield f"{name}({p.name}: {where}{', optional' * (p.default is not p.empty)})"


def members(name, cls, given=()):
    """An argument that is `given` to the constructor is an attribute too, and has no line."""
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("dvcos_jax")]
    found = {*fields, *(member for base in ours for member in vars(base))}
    for member in sorted(found.difference(given, INTERNAL.get(cls.__name__, "").split())):
        if member == "__call__" or not member.startswith(("_", "set_")):  # scikit-learn adds those
            value = getattr(cls, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield from arguments(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]


def python_surface():
    for module in (import_module(f"dvcos_jax{suffix}") for suffix in MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if not inspect.isclass(value):
                yield from arguments(name, value)
            elif issubclass(value, Exception) or short == "SurgeryState":
                yield name
            elif short in MADE_FOR_USERS:
                yield from members(name, value)
            else:
                make = value if issubclass(value, tuple) else value.__init__
                yield from arguments(name, make)
                yield from members(name, value, inspect.signature(make).parameters)
    yield from (f"dvcos_jax.multitask.train({name}: setting)" for name in vars(Settings()))
    for cls in RETURNED:
        yield from members(cls.__name__, cls)


def command_surface(name, command):
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from command_surface(f"{name} {word}", inner)
        elif action.dest != "help":
            for flag in action.option_strings or [action.metavar]:
                yield from (f"{name} {flag} {choice}".strip() for choice in action.choices or [""])


def surface():
    return [*python_surface(), *command_surface("dvcos", parser())]


def test_the_public_surface_is_the_listed_one():
    found, listed = set(surface()), set(LIST.read_text("utf-8").splitlines())
    # An argument that has become optional keeps its old line too.
    widened = {line.replace(", optional)", ")") for line in found}
    assert not listed - found - widened, "Programs rely on these."
    assert not found - listed, "Make these private, or list them: python tests/test_public.py"


if __name__ == "__main__":
    lines = dict.fromkeys([*LIST.read_text("utf-8").splitlines(), *surface()])
    LIST.write_text("".join(f"{line}\n" for line in lines), "utf-8")

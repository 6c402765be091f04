"""The layout of docs/development.md: imports point one way, and each class has its own name."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dvcos_jax"
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in PACKAGE.rglob("*.py")
}
# A part may import only from the layers before its own.
LAYERS = [
    {"migrations"},
    {"common", "surgery", "adversarial"},
    {"settings", "runtime"},
    {"data", "metrics"},
    {"text", "bert"},
    {"predictor"},
    {"docvec", "multitask"},
    {"classifier"},
    {"estimators"},
    {"loading", "server", "wheel"},
    {"evaluation"},
    {"exporting", "teaching"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
BELOW = {part: set().union(*LAYERS[:n]) for n, layer in enumerate(LAYERS) for part in sorted(layer)}


def imported(nodes):
    """Yields the full name of all that the statements import, wherever in the file they stand."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Name the module in full."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def ours(nodes):
    """Returns the modules of the package that the statements import."""
    modules = set()
    for name in imported(nodes):
        if name.startswith("dvcos_jax."):
            name = name.removeprefix("dvcos_jax.")
            modules.add(name if name in TREES else name.rpartition(".")[0] or "__init__")
    return modules


IMPORTS = {module: ours(ast.walk(tree)) for module, tree in TREES.items()}


def within(module, *parts):
    return any(f"{module}.".startswith(f"{part}.") for part in parts)


def imports_of(part):
    modules = [module for module in TREES if within(module, part)]
    assert modules
    return {(module, other) for module in modules for other in IMPORTS[module]}


def test_every_part_has_its_place():
    assert {module.partition(".")[0] for module in TREES} == BELOW.keys()


@pytest.mark.parametrize("part", BELOW)
def test_imports_point_down(part):
    pairs = imports_of(part)
    if part == "migrations":  # Its functions build today's classes, once an old file is met.
        pairs = {(module, other) for module, other in pairs if other in ours(TREES[module].body)}
    assert not {pair for pair in pairs if not within(pair[1], part, *BELOW[part])}


def test_no_module_uses_the_private_names_of_another():
    """The estimators' modules share those of their own base class."""
    found = []
    for module, tree in TREES.items():
        nodes = list(ast.walk(tree))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {"_replace", "_asdict", "_fields", "_make", "_exit"}  # of named tuples, and of `os`
        members = [node for node in nodes if isinstance(node, ast.Attribute)]
        own |= {node.attr for node in members if isinstance(node.ctx, ast.Store)}
        used = {name.rpartition(".")[2] for name in imported(nodes)}
        if not within(module, "estimators"):
            used |= {
                n.attr for n in members if ast.unparse(n.value) not in ("self", "super()")
            } - own
        found += [(module, name) for name in used if name[0] == "_" and not name.endswith("__")]
    assert not found


def test_no_modules_import_one_another():
    """Imports within functions count too."""
    assert set(TopologicalSorter(IMPORTS).static_order()) == TREES.keys()


def test_the_classifier_imports_bert_only_when_it_is_needed():
    for module, tree in TREES.items():
        if within(module, "classifier"):
            assert not [name for name in ours(tree.body) if within(name, "bert", "multitask")]


def test_no_two_classes_have_one_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


@pytest.mark.parametrize(
    ("part", "libraries"),
    [
        *((part, "experiments absl torch transformers pandas") for part in BELOW),
        ("settings", "jax scipy sklearn"),
        ("text", "jax flax"),
        ("predictor", "jax numba pyarrow scipy sklearn"),
        ("docvec.backends.cpu_kernels", "jax"),
        ("docvec.backends.cpu_sgd", "jax"),
        ("surgery", "flax scipy sklearn"),
    ],
)
def test_no_part_imports_a_library_that_it_must_do_without(part, libraries):
    trees = (tree for module, tree in TREES.items() if within(module, part))
    names = {name for tree in trees for name in imported(ast.walk(tree))}
    assert not [name for name in names if within(name, *libraries.split())]


def test_the_default_fit_on_a_cpu_needs_no_jax():
    code = (
        "import sys, dvcos_jax;"
        "model = dvcos_jax.DocClassifier(dimensions=16, backend='cpu');"
        "model.fit(['a good film', 'a good play', 'a bad film', 'a bad play'], [1, 1, 0, 0]);"
        "sys.exit(model.predict(['good'])[0] != 1 or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_settings_need_no_numpy():
    code = (
        "import sys, dvcos_jax.settings.estimators, dvcos_jax.settings.multitask;"
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

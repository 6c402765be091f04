"""Whatever is imported is declared in pyproject.toml, and does not merely come with the rest."""

import ast
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The extras that each folder may import from, beside the runtime dependencies.
EXTRAS = {
    "dvcos_jax": (),
    "examples": (),
    "experiments": ("peers", "parity", "setfit", "model2vec"),
    "experiments/notebooks": (),
    "tests": ("test",),
    "parity": ("test", "parity"),
}
# The modules whose package on PyPI has another name.
PACKAGES = {
    "absl": "absl-py",
    "fasttext": "fasttext-wheel",
    "orbax": "orbax-checkpoint",
    "sklearn": "scikit-learn",
}
# These are not installed by pip: our own code, and a module that only Colab has.
NEED_NO_PACKAGE = ("dvcos_jax", "experiments", "google.colab", *sys.stdlib_module_names)
IMPORTING_FUNCTIONS = ("import_module", "import_quickly", "importorskip")


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def declared(extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {
        normalised(re.match(r"[\w.-]+", line)[0]) for line in PROJECT["dependencies"] + optional
    }


def source_of(path):
    """Reads a Python file, or a notebook's code without its magics and shell commands."""
    text = path.read_text("utf-8")
    if path.suffix == ".py":
        return text
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    return re.sub(r"(?m)^[%!].*", "", "\n".join("".join(cell["source"]) for cell in cells))


def imported(nodes):
    """Yields each module that the nodes import, by a statement or by a call with a literal name."""
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, level=0):
                yield module
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=arguments):
                if called in IMPORTING_FUNCTIONS and isinstance(arguments[0], ast.Constant):
                    yield arguments[0].value


def undeclared(nodes, extras):
    """Returns the packages that the nodes import, and that these extras would not install."""
    packages = set()
    for module in imported(nodes):
        if not any(f"{module}.".startswith(f"{name}.") for name in NEED_NO_PACKAGE):
            top = module.partition(".")[0]
            packages.add(normalised(PACKAGES.get(top, top)))
    return packages - declared(extras)


def trees_in(folder):
    pattern = "*.ipynb" if folder.endswith("notebooks") else "**/*.py"
    paths = sorted((ROOT / folder).glob(pattern))
    assert paths
    return {str(path.relative_to(ROOT)): ast.parse(source_of(path)) for path in paths}


@pytest.mark.parametrize("folder", EXTRAS)
def test_every_import_is_declared(folder):
    trees = trees_in(folder)
    missing = {name: undeclared(ast.walk(tree), EXTRAS[folder]) for name, tree in trees.items()}
    assert not {name: packages for name, packages in missing.items() if packages}


def test_every_experiment_starts_after_a_plain_install():
    """A script imports a peer, such as gensim or torch, only in the function that runs the peer."""
    missing = {name: undeclared(tree.body, ()) for name, tree in trees_in("experiments").items()}
    assert not {name: packages for name, packages in missing.items() if packages}


@pytest.mark.parametrize(
    "source",
    [
        "import numpy, rich.table",
        "from rich.table import Table",
        "def show():\n    import rich",
        "importlib.import_module('rich.table')",
        "import_quickly('rich')",
    ],
)
def test_a_package_that_only_comes_with_another_is_found(source):
    assert undeclared(ast.walk(ast.parse(source)), ()) == {"rich"}

"""Imports point only down the table of docs/development.md."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dvcos_jax"
_BASE = {"data", "common"}
_ALL = {"docvec", "text", "multitask", "bert", "surgery", *_BASE}
# What each part may import, beside itself. "" is the top of the package.
BELOW = {
    "cli": {"", *_ALL},
    "": _ALL,
    "docvec": {"text", *_BASE},
    "multitask": {"bert", "surgery", *_BASE},
    "text": _BASE,
    "bert": _BASE,
    "surgery": set(),
    "data": {"common"},
    "common": set(),
}


def imported(source):
    """Wherever in the file, and by whichever statement."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Name the module in full."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(part):
    paths = (PACKAGE / part).rglob("*.py") if part else PACKAGE.glob("*.py")
    paths = [path for path in paths if path.name != "__main__.py"]
    assert paths
    return {(name, path.name) for path in paths for name in imported(path.read_bytes())}


def part_of(name):
    part = f"{name}.".split(".")[1]
    return part if part in BELOW else ""


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == BELOW.keys() - {""}


@pytest.mark.parametrize("part", BELOW)
def test_imports_point_down(part):
    allowed = {part, *BELOW[part]}
    ours = {found for found in imports_of(part) if found[0].split(".")[0] == "dvcos_jax"}
    assert not {found for found in ours if part_of(found[0]) not in allowed}


@pytest.mark.parametrize("part", BELOW)
def test_no_part_imports_a_library_that_it_must_do_without(part):
    barred = {"experiments", "absl", "torch", "transformers", "pandas"}
    barred |= {"text": {"jax", "flax"}, "surgery": {"flax", "scipy", "sklearn"}}.get(part, set())
    assert not {found for found in imports_of(part) if found[0].split(".")[0] in barred}

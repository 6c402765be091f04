"""Holds the scripts to their folder and their README, and their imports to one direction."""

import ast
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "experiments"
SCRIPTS = {path.stem for path in FOLDER.glob("*.py")} - {"__init__"}
SOURCES = [path for path in FOLDER.rglob("*.py") if path.parent.name != "notebooks"]
MAIN = 'if __name__ == "__main__":'


def parts_imported(source):
    """Finds each `NAME` for which the source imports `experiments.NAME`, or something in it."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Write imports in full."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("experiments.")}


def test_the_top_folder_holds_just_the_scripts():
    runnable = {path for path in SOURCES if MAIN in path.read_text("utf-8")}
    assert runnable == {FOLDER / f"{name}.py" for name in SCRIPTS}


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        ("*.py", {"shared", "reporting"}),
        ("reporting/*.py", {"shared", "reporting"}),
        ("shared/*.py", {"shared"}),
    ],
)
def test_nothing_imports_a_script(pattern, allowed):
    found = {path.name: parts_imported(path.read_text("utf-8")) for path in FOLDER.glob(pattern)}
    assert found
    assert not {name: parts - allowed for name, parts in found.items() if parts - allowed}


@pytest.mark.parametrize(
    "source",
    [
        "import experiments.table1",
        "from experiments import table1",
        "def run():\n    from experiments.table1 import model",
    ],
)
def test_each_way_to_import_a_script_is_found(source):
    assert parts_imported(source) == {"table1"}


def test_no_script_uses_a_private_name_of_another_module():
    allowed = {"_asdict", "_replace"}  # of a NamedTuple
    private = re.compile(r"(?<!self)(?<=[\w)\]])\.(_[a-zA-Z]\w*)|import (?:\w+, )*(_[a-zA-Z]\w*)")
    found = {
        (path.name, name)
        for path in SOURCES
        for names in private.findall(path.read_text("utf-8"))
        for name in set(names) - {"", *allowed}
    }
    assert not found


def test_the_readme_lists_every_script():
    readme = (FOLDER / "README.md").read_text("utf-8")
    assert set(re.findall(r"(?m)^\| `(\w+)[ `]", readme)) == SCRIPTS

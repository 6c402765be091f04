"""Holds the scripts' names, which are released, and the direction of their imports."""

import ast
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "experiments"
SCRIPTS = {
    *("ablations", "accelerator", "benchmark", "devices", "encoding", "epoch_speed"),
    *(
        "few_labels",
        "few_shot",
        "latency",
        "future_work",
        "large_corpus",
        "multitask",
        "report",
        "run_peer",
    ),
    *("serving", "sgd_speed", "small_corpora", "surgery", "table1", "table2", "table3", "table4"),
    *("conflict", "snips", "surgery_cost", "sweep", "dot_rate", "frozen_head", "tune_multitask"),
    *("abstaining", "auditing", "autotune", "refitting", "regression", "shrinking"),
    *("training_step", "tune_objectives", "tune_peers", "validate"),
}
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
    assert {path.stem for path in FOLDER.glob("*.py")} == SCRIPTS | {"__init__"}
    runnable = {path for path in FOLDER.rglob("*.py") if MAIN in path.read_text("utf-8")}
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


def test_the_readme_lists_every_script():
    readme = (FOLDER / "README.md").read_text("utf-8")
    assert set(re.findall(r"(?m)^\| `(\w+)[ `]", readme)) == SCRIPTS

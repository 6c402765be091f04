"""Each notebook, small, in a real kernel: top to bottom, and then once more."""

import csv
import json
from copy import deepcopy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

FOLDER = Path(__file__).parents[2] / "experiments" / "notebooks"
# Stands in for a disconnect: the first run stops once it has written a checkpoint.
DISCONNECT = """
from dvcos_jax.common import checkpoints

def save_and_stop(*arguments, save=checkpoints.save):
    save(*arguments)
    checkpoints.save = save
    raise ConnectionError

checkpoints.save = save_and_stop
"""


@pytest.fixture
def run(tmp_path, monkeypatch, course_data):
    """Gives the text and the number of pictures that each pass put out."""
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def run(name, passes=2, before="", allowed=(), **changes):
        notebook, cells = nbformat.read(FOLDER / f"{name}.ipynb", 4), []
        for cell in notebook.cells:
            cells.append(cell)
            if "parameters" in cell.metadata.get("tags", ()):
                assert all(f"\n{key} = " in f"\n{cell.source}" for key in changes)
                cells.append(new_code_cell("\n".join(f"{k} = {v!r}" for k, v in changes.items())))
        parts = [deepcopy(cells) for _ in range(passes)]
        notebook.cells = [new_code_cell(before), *(cell for part in parts for cell in part)]
        place = {"metadata": {"path": str(tmp_path)}}
        NotebookClient(notebook, resources=place, allow_error_names=list(allowed)).execute()
        outputs = [[out for cell in part for out in cell.get("outputs", ())] for part in parts]
        return [
            (json.dumps(part), sum("image/png" in out.get("data", ()) for out in part))
            for part in outputs
        ]

    return run


def test_the_notebooks_share_their_first_cell_and_keep_no_output():
    notebooks = [nbformat.read(path, 4) for path in FOLDER.glob("*.ipynb")]
    code = [[cell for cell in n.cells if cell.cell_type == "code"] for n in notebooks]
    assert len(code) == 3
    assert len({cells[0].source for cells in code}) == 1
    assert not any(cell.outputs for cells in code for cell in cells)


@pytest.mark.slow
def test_classifying_a_csv(run, tmp_path, write_csv, topics):
    new = topics(10, seed=1)
    passes = run(
        "classify_your_csv",
        FILE=write_csv("my $texts; v2.csv", topics(80), ("the post", "pet")),
        TEXT="the post",
        LABEL="pet",
        FLAGS="--dimensions 16 --max-ngram 1",
        NEW_FILE=write_csv("new.csv", new, ("the post", "truth")),
        EXAMPLE="-catsx1 catsx2",
    )
    assert [("inductive" in text, pictures) for text, pictures in passes] == [(True, 1)] * 2
    with (tmp_path / "labelled.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == new.labels


@pytest.mark.slow
def test_comparing_similarities(run):
    passes = run("cosine_against_dot", SEEDS=1, DIMENSIONS=8, EPOCHS=2)
    assert [(text.count("finished before"), n) for text, n in passes] == [(0, 2), (3, 2)]


@pytest.mark.slow
def test_multitask_bert_resumes_and_is_not_trained_twice(run, flat_bert):
    small = {"ENCODER": str(flat_bert), "STEPS": 30, "CHECKPOINT_MINUTES": 1e-9}
    (cut, _), (resumed, first), (again, second) = run(
        "multitask_bert", 3, DISCONNECT, ("ConnectionError", "NameError"), **small
    )
    assert "ConnectionError" in cut
    assert "Resuming after step 10 of 30" in resumed
    assert "Opened the finished model" in again
    assert '"output_type": "error"' not in resumed + again
    assert (first, second) == (1, 1)

"""What the install cell decides; and each notebook, small, in a real kernel, at least twice over.

pip and git are stand-ins here. `.ci/installs` runs the install cell with the real ones.
"""

import csv
import importlib.util
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from copy import deepcopy
from pathlib import Path
from types import ModuleType

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

FOLDER = Path(__file__).parents[2] / "experiments" / "notebooks"
ADDRESS = "https://example.org/owner/dvcos_jax"
# Stands in for a disconnect: the first run stops once it has written a checkpoint.
DISCONNECT = """
from dvcos_jax.runtime import checkpoints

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
    assert len(code) == 4
    assert len({cells[0].source for cells in code}) == 1
    assert len(code[0][0].source.splitlines()) < 25
    assert not any(cell.outputs for cells in code for cell in cells)


class Machine:
    """A Python with made-up packages, and a pip and a git that record what they are asked for."""

    def __init__(self, site):
        self.cell = nbformat.read(FOLDER / "multitask_bert.ipynb", 4).cells[1].source
        self.site = site
        self.path_at_start = []  # what a new process would have on its path
        self.clones = []
        self.installs = []
        self.constraints = []
        self.failure = ""

    def add(self, name, version, module, origin=None):
        folder = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (folder / "top_level.txt").write_text(module)
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))

    def run(self, command, **options):
        return self.git(command) if command[0] == "git" else self.pip(command)

    def git(self, command):
        *_, address, folder = command
        self.clones.append(address)
        if address.endswith("/missing"):
            return subprocess.CompletedProcess(command, 128)
        make_clone(folder)
        return subprocess.CompletedProcess(command, 0)

    def pip(self, command):
        assert command[:5] == [sys.executable, "-m", "pip", "install", "--constraint"]
        self.constraints = Path(command[5]).read_text().split()
        self.installs.append(arguments := command[6:])
        if self.failure:
            return subprocess.CompletedProcess(command, 1, "", self.failure)
        record = self.site / "dvcos_jax-1.dist-info"
        if "--force-reinstall" in arguments:
            shutil.rmtree(record)
        # Like pip, this keeps a copy that has the same version, and records no token.
        if not record.exists():
            url, _, revision = arguments[-1].replace("token@", "").partition("@")
            origin = {"url": url.removeprefix("git+"), "vcs_info": {"requested_revision": revision}}
            self.add("dvcos-jax", "1", "dvcos_jax", origin)
        if "--editable" in arguments:
            self.path_at_start.append(arguments[-1])
        return subprocess.CompletedProcess(command, 0, "", "")

    def run_install_cell(self, repository=""):
        source = self.cell.replace('REPOSITORY = ""', f"REPOSITORY = {repository!r}")
        exec(source.replace("%matplotlib inline", ""), {})


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Starts in an empty working folder, with dvcos_jax neither installed nor imported."""
    machine = Machine(tmp_path / "site")
    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")
    monkeypatch.setattr(sys, "path", [sysconfig.get_path("stdlib"), "", str(machine.site)])
    # The first line has the module put back afterwards, whatever a test leaves in its place.
    monkeypatch.setitem(sys.modules, "dvcos_jax", None)
    del sys.modules["dvcos_jax"]
    monkeypatch.setattr(subprocess, "run", machine.run)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(subprocess, "check_output", lambda _: json.dumps(machine.path_at_start))
    return machine


def make_clone(folder):
    (folder / "experiments" / "notebooks").mkdir(parents=True)
    shutil.copy(FOLDER / "install.py", folder / "experiments" / "notebooks")
    (folder / "dvcos_jax").mkdir()
    (folder / "dvcos_jax" / "__init__.py").touch()
    (folder / "pyproject.toml").touch()
    return folder.resolve()


@pytest.mark.parametrize("name", ["dvcos_jax", "my copy-main"])
@pytest.mark.parametrize("start", ["experiments/notebooks", ".", ".."])
def test_a_clone_is_installed_once_and_can_be_imported_at_once(machine, monkeypatch, name, start):
    clone = make_clone(Path(name))
    monkeypatch.chdir(clone / start)
    machine.run_install_cell()
    origin = importlib.util.find_spec("dvcos_jax").origin
    assert Path(origin).resolve() == clone / "dvcos_jax" / "__init__.py"
    machine.run_install_cell()
    assert machine.installs == [["--editable", str(clone)]]


def test_a_clone_that_was_imported_as_an_empty_package_is_imported_afresh(machine):
    clone = make_clone(Path("dvcos_jax"))
    assert importlib.import_module("dvcos_jax").__spec__.origin is None
    machine.run_install_cell()
    assert importlib.import_module("dvcos_jax").__file__ == str(clone / "dvcos_jax/__init__.py")


@pytest.mark.parametrize(
    ("repository", "address"),
    [
        (ADDRESS, f"git+{ADDRESS}"),
        (f" git+{ADDRESS} ", f"git+{ADDRESS}"),
        (f"{ADDRESS}@v1", f"git+{ADDRESS}@v1"),
        (f"{ADDRESS}@fix/it", f"git+{ADDRESS}@fix/it"),
        ("https://token@example.org/a/b", "git+https://token@example.org/a/b"),
    ],
)
def test_a_git_address_wins_over_a_clone_and_is_installed_once(
    machine, capsys, repository, address
):
    make_clone(Path.cwd())
    machine.run_install_cell(repository)
    machine.run_install_cell(repository)
    assert machine.installs == [[address]]
    assert set(machine.clones) <= {ADDRESS, "https://token@example.org/a/b"}
    assert "token" not in capsys.readouterr().out


def test_an_address_that_git_cannot_clone_is_refused_without_showing_its_token(machine):
    with pytest.raises(RuntimeError, match="cannot clone REPOSITORY") as refusal:
        machine.run_install_cell("https://token@example.org/a/missing")
    assert "token" not in str(refusal.value)
    assert machine.installs == []


def test_another_address_replaces_the_installed_copy_and_asks_for_a_restart(machine, capsys):
    machine.add("dvcos-jax", "1", "dvcos_jax", {"url": "file:///elsewhere"})
    sys.modules["dvcos_jax"] = ModuleType("dvcos_jax")
    sys.modules["dvcos_jax"].__version__ = "1"
    machine.run_install_cell(ADDRESS)
    assert machine.installs[-1] == ["--force-reinstall", "--no-deps", f"git+{ADDRESS}"]
    assert machine.constraints == []
    assert "Restart" in capsys.readouterr().out


def test_an_installed_copy_is_left_alone(machine):
    machine.add("dvcos-jax", "1", "dvcos_jax")
    make_clone(Path.cwd())
    machine.run_install_cell()
    assert machine.installs == []


def test_a_copy_that_the_user_put_on_the_path_is_left_alone(machine, tmp_path):
    sys.path.append(str(make_clone(tmp_path / "elsewhere")))
    machine.run_install_cell()
    assert machine.installs == []


def test_with_no_copy_and_no_address_the_cell_says_what_to_do_and_asks_pip_for_nothing(machine):
    Path("dvcos_jax").mkdir()  # Python can import this folder, but it is not the package.
    Path("pyproject.toml").touch()
    with pytest.raises(RuntimeError, match=r"Set REPOSITORY to a git address .* clone or unzip"):
        machine.run_install_cell()
    assert machine.installs == []


def test_jax_its_plugins_numpy_and_whatever_is_imported_stay_as_installed(machine, monkeypatch):
    plugins = ["jax-cuda12-plugin", "jax_cuda12_pjrt", "libtpu", "nvidia-cudnn-cu12"]
    kept = ["jax", "jaxlib", "numpy", *plugins]
    for number, name in enumerate([*kept, "flax", "jaxtyping", "numpyro"]):
        machine.add(name, "0.7.2", f"not_imported_{number}")
    machine.add("Plot-Library", "3.1+local", "plots")
    monkeypatch.setitem(sys.modules, "plots", ModuleType("plots"))
    machine.run_install_cell(ADDRESS)
    expected = {f"{name}==0.7.2" for name in kept} | {"Plot-Library==3.1+local"}
    assert set(machine.constraints) == expected


def test_a_failed_install_gives_pips_reason_and_a_remedy(machine):
    machine.failure = "The user requested (constraint) flax==0.11.2"
    with pytest.raises(RuntimeError, match=r"(?s)flax==0\.11\.2.*restart the kernel"):
        machine.run_install_cell(ADDRESS)
    assert len(machine.installs) == 1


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
def test_from_names_to_a_router(run, flat_bert):
    small = {"ENCODER": str(flat_bert), "ROUNDS": 1, "LEAST_FAMILIARITY": 1.1}
    ((text, _),) = run("from_names_to_a_router", 1, **small)
    assert "The names alone" in text
    assert "100 labels" in text
    assert text.count("a person") == 5


@pytest.mark.slow
def test_comparing_similarities(run):
    passes = run("cosine_against_dot", SEEDS=1, DIMENSIONS=8, EPOCHS=2)
    assert [(text.count("finished before"), n) for text, n in passes] == [(0, 2), (3, 2)]


@pytest.mark.slow
def test_multitask_bert_resumes_and_is_not_trained_twice(run, flat_bert, tmp_path):
    small = {"ENCODER": str(flat_bert), "STEPS": 30, "CHECKPOINT_MINUTES": 1e-9}
    (cut, _), (resumed, first), (again, second) = run(
        "multitask_bert", 3, DISCONNECT, ("ConnectionError", "NameError"), **small
    )
    assert "ConnectionError" in cut
    assert "Resuming after step 10 of 30" in resumed
    assert "Opened the finished model" in again
    assert '"output_type": "error"' not in resumed + again
    assert (first, second) == (1, 1)

    changed = next(tmp_path.glob("data/**/*sst-train*"))
    changed.write_text(changed.read_text().replace("cats", "dogs", 1))
    ((refused, _),) = run("multitask_bert", 1, "", ("RuntimeError", "NameError"), **small)
    assert "holds a model of other ['tasks or examples']" in refused

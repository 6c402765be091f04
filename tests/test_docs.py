import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from openpyxl import Workbook

from dvcos_jax import load
from dvcos_jax.cli.main import main
from dvcos_jax.cli.options import parser
from dvcos_jax.data.benchmarks import BENCHMARKS

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8")
    for path in [
        ROOT / "README.md",
        ROOT / "CHANGELOG.md",
        ROOT / "experiments/README.md",
        *sorted(ROOT.glob("docs/*.md")),
    ]
}
# A tutorial's blocks build on each other. Any other page's Python block stands alone.
TUTORIALS = {path.stem.removeprefix("tutorial-"): path for path in ROOT.glob("docs/tutorial-*.md")}
USUAL_URL = "http://127.0.0.1:8000"
FENCED = re.compile(r"(?s)```(\w*)\n(.*?)```")


def blocks(text, language):
    return [code for kind, code in FENCED.findall(text) if kind == language]


def commands(text):
    """The arguments of each example. A usage line has words in capitals, and is none."""
    lines = (line for code in blocks(text, "") for line in code.splitlines())
    found = (line.removeprefix("dvcos ") for line in lines if line.startswith("dvcos "))
    return [
        shlex.split(line, comments=True) for line in found if not re.search(r"\b(DIR|FILE)\b", line)
    ]


EXAMPLES = {
    f"{path.name}-{number}": code
    for path, text in PAGES.items()
    if path not in TUTORIALS.values()
    for number, code in enumerate(blocks(text, "python"))
}


@pytest.fixture
def folder(tmp_path, monkeypatch, flat_bert, course_data, usual_promotion):
    """A folder wins over a Hub name, so a tiny BERT stands in for the real one.

    Toy files stand in for the multitask benchmarks, which need a network.
    """
    folder = shutil.copytree(flat_bert, tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    modules = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": ""}]
    (folder / "modules.json").write_text(json.dumps(modules))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_examples_run_and_their_assertions_hold(code, folder):
    exec(code, {})


def follow(tutorial):
    """Runs a tutorial's code and commands in order. Returns how many commands ran."""
    names, statuses, url = {}, [], USUAL_URL
    with ExitStack() as servers:
        for language, code in FENCED.findall(PAGES[tutorial]):
            if language == "python":
                exec(code.replace(USUAL_URL, url), names)
            elif language == "toml":
                Path("tasks.toml").write_text(code)
            elif code.startswith("dvcos serve"):
                command = [sys.executable, "-m", "dvcos_jax", *code.split()[1:], "--port=0"]
                server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
                servers.callback(server.terminate)
                url = server.stdout.readline().decode().split()[-1]
            else:
                statuses += [main(command) for command in commands(f"```{language}\n{code}```")]
            if "pip install dist/*.whl" in code:
                install(*Path("dist").glob("*.whl"), Path("exported"))
                sys.path.append("exported")
    assert not any(statuses)
    return len(statuses)


def install(package, folder):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, package], check=True)


@pytest.mark.slow
def test_the_tutorial_goes_from_a_csv_to_a_classifier_in_service(folder):
    """pip builds our wheel, and the tutorial then runs from that, outside the checkout."""
    install(ROOT, site := folder / "site")
    for kernel in (ROOT / "dvcos_jax").rglob("*.nb[ic]"):  # numba knows a source by its time.
        source = kernel.parents[1] / f"{kernel.name.partition('.')[0]}.py"
        (cache := site / kernel.parent.relative_to(ROOT)).mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # Its module may be gone.
            shutil.copystat(source, site / source.relative_to(ROOT))
            shutil.copy(kernel, cache)
    program = (
        "import dvcos_jax.text.variants as own, runpy, sys; own._FOR_A_TEXT = 1;"
        "assert own.__file__.startswith(sys.argv[2]); tests = runpy.run_path(sys.argv[1]);"
        "assert tests['follow'](tests['TUTORIALS']['classifier']) == 10"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", program, __file__, site], env=environment, check=True)
    header, *rows = (folder / "routed.csv").read_text().splitlines()
    assert (header, len(rows)) == ("message,prediction,probability,known_share,familiarity", 6)
    assert (folder / "model/plot.png").exists()
    assert (folder / "wrong.csv").read_text().startswith("text,label,prediction,")


@pytest.mark.slow
def test_the_tutorial_goes_from_class_names_to_a_model(folder, monkeypatch, docstrings):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    fewer = replace(
        docstrings, train=docstrings.train.take(range(0, len(docstrings.train.texts), 5))
    )
    monkeypatch.setitem(BENCHMARKS, "demo", lambda: fewer)
    assert follow(TUTORIALS["few-labels"]) == 7
    assert len(load(folder / "model").classes_) == 6
    assert (folder / "round2.xlsx").exists()


@pytest.mark.slow
def test_the_tutorial_trains_one_encoder_for_two_tasks(folder, monkeypatch):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    assert follow(TUTORIALS["bert"]) == 5
    assert (folder / "scored.csv").read_text().startswith("sentence1,sentence2,score,prediction")
    assert (folder / "pcgrad/plot.png").exists()


@pytest.mark.slow
def test_the_commands_of_the_readme_and_the_multitask_guide_run(
    folder, monkeypatch, topics, toy_examples, write_csv
):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    rows, guide = topics(40), PAGES[ROOT / "docs/multitask.md"]
    for name in ("reviews.csv", "new.csv"):
        write_csv(name, rows)
    write_csv("test.csv", rows, ("text", "stars"))
    book = Workbook()
    for row in [("text", "stars"), *zip(rows.texts, rows.labels, strict=True)]:
        book.active.append(row)
    book.save("reviews.xlsx")
    pairs = zip(*toy_examples(16)["scored_pairs"], strict=True)
    for name, text in {
        "pairs.csv": (
            table := "query,answer,score\n" + "".join(f"{a},{b},{s}\n" for (a, b), s in pairs)
        ),
        "pairs-dev.csv": table,
        "tasks.toml": blocks(guide, "toml")[0],
    }.items():
        (folder / name).write_text(text)
    # The README's `dvcos multitask` is the guide's first, its pile a tutorial's, and benchmarks
    # need a network.
    skipped = {"imdb", "cs224n", "bert", "pile.csv"}
    chosen = [c for c in commands(PAGES[ROOT / "README.md"] + guide) if not skipped & set(c)]
    assert [main(command) for command in chosen] == [0] * 8


def test_every_command_in_the_docs_parses():
    found = commands("\n".join(PAGES.values()))
    assert all(parser().parse_args(command).command == command[0] for command in found)
    assert len(found) > 10


def test_every_script_that_the_docs_name_exists():
    names = set(re.findall(r"python -m experiments\.([a-z]\w*)", "\n".join(PAGES.values())))
    assert len(names) > 15
    assert not [name for name in names if not (ROOT / f"experiments/{name}.py").exists()]


def test_every_test_that_the_method_cites_exists():
    cited = re.findall(r"pytest tests -k (\w+)", PAGES[ROOT / "docs/method.md"])
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert cited
    assert not [words for words in cited if not re.search(rf"def test_\w*{words}", source)]


def test_every_link_has_its_target():
    def anchors(text):
        titles = re.findall(r"(?m)^#+ (.*)", text)
        return {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}

    links = [
        (path, (path.parent / file).resolve() if file else path, anchor)
        for path, text in PAGES.items()
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text)
    ]
    assert len(links) > 50
    assert not [x for x in links if not x[1].exists() or x[2] not in anchors(PAGES.get(x[1], ""))]


def test_the_reference_names_all_that_is_exported():
    page = PAGES[ROOT / "docs/python.md"].partition("## Public names")[2]
    modules = re.findall(r"(?m)^\| `(dvcos_jax[\w.]*)`", page)
    names = [name for module in modules for name in import_module(module).__all__]
    assert len(modules) == 9
    assert not [name for name in names if not re.search(rf"`{name}\b", page)]


def test_the_map_names_only_code_that_exists():
    page = PAGES[ROOT / "docs/development.md"]

    def path_of(name):
        return next(p for p in (ROOT / "dvcos_jax" / name, ROOT / name) if p.exists())

    assert all(map(path_of, re.findall(r"`(\w[\w/]*(?:/|\.py))`", page)))
    places = re.findall(r"(?:`([\w.]+)` and )?`([\w.]+)`\s+in\s+`([\w/]+\.py)`", page)
    assert len(places) > 30
    for *names, file in places:
        for part in ".".join(filter(None, names)).split("."):
            defined = rf"(?m)^ *(def {part}\(|class {part}\b|{part}(:.*)? = )"
            assert re.search(defined, path_of(file).read_text("utf-8")), (part, file)

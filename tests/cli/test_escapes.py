"""Control codes in users' text stay text on a terminal and in a plot, and stay exact in data."""

import csv
import io
import json
import re
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.cli.main import main
from dvcos_jax.common import progress
from dvcos_jax.common.errors import escape
from dvcos_jax.data.tables import Labelled
from dvcos_jax.metrics import plots

CODES = "\x1b]0;x\x07\x9b2J\u202e"
SHOWN = r"\u001b]0;x\u0007\u009b2J\u202e"
CONTROL = re.compile("[\x1b\x07\x9b\u202e]")
NAME = f"a{CODES}.csv"


@pytest.fixture
def coded(dvcos, topics, write_csv):
    """Trains `model` with codes in a text, a label, a column's name and the file's name."""
    rows = topics(40, classes=("cats", f"dogs{CODES}"))
    rows = Labelled([*rows.texts, f"w1 {CODES} w2"], [*rows.labels, ""])
    write_csv(NAME, rows, (f"t{CODES}", "label"))
    flags = "--dimensions 16 --no-validation --keep-texts --out model"
    return rows, dvcos(f"train '{NAME}' --text 't{CODES}' {flags}")


def test_no_command_sends_a_code_to_the_terminal(dvcos, coded, monkeypatch):
    rows, trained = coded
    assert f"warning: a{SHOWN}.csv: 1 of 41 rows" in trained.err
    assert not CONTROL.search(trained.out + trained.err)

    piped = list(csv.reader(io.StringIO(dvcos(f"predict model '{NAME}'").out)))
    assert [row[0] for row in piped] == [f"t{CODES}", *rows.texts]

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"w1 {SHOWN} w2" in dvcos(f"predict model '{NAME}'").out
    printed = dvcos(f"predict model '{NAME}' --json").out
    assert json.loads(printed)["predictions"][-1][f"t{CODES}"] == rows.texts[-1]
    for command in (
        f"predict model '{NAME}' --json",
        f"predict model '{NAME}' --out 'o{CODES}.csv'",
        f"similar model 'w1 {CODES}'",
        f"explain model '{rows.texts[1]}'",
        f"plot model --out 'o{CODES}.svg'",
    ):
        assert not CONTROL.search("".join(dvcos(command))), command
    assert not CONTROL.search(dvcos(f"predict model 'no{CODES}'", status=1).err)
    assert rows.texts[-1] in Path(f"o{CODES}.csv").read_text("utf-8")
    ElementTree.parse(f"o{CODES}.svg")


def test_an_unknown_argument_is_escaped(capsys):
    with pytest.raises(SystemExit):
        main(["predict", "model", "a.csv", NAME])
    assert f"unrecognized arguments: a{SHOWN}.csv" in capsys.readouterr().err


def test_pythons_errors_and_warnings_are_one_plain_line(tmp_path):
    with pytest.raises(DvcosError) as caught:
        load(tmp_path / f"{CODES}\nnext")
    assert f"{SHOWN}\\nnext" in str(caught.value)
    assert SHOWN in warnings.formatwarning(DvcosWarning(CODES), DvcosWarning, "", 0)


def test_a_tasks_name_is_escaped_in_a_bar_and_a_legend(capsys, tmp_path):
    with progress.step_bar(0, 1, verbose=True) as bar:
        bar.set_postfix({CODES: 1})
    assert not CONTROL.search(capsys.readouterr().err)
    figure, (axes,) = plots.panels(1)
    plots.draw_lines(axes, {f"a--{CODES}\x00\ud800": [(0, 1.0)]})
    plots.save_figure(figure, tmp_path / "a.svg")
    ElementTree.parse(tmp_path / "a.svg")


@given(st.text())
def test_escaped_json_means_the_same(text):
    assert json.loads(escape(json.dumps(text, ensure_ascii=False))) == text

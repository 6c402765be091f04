import json
from pathlib import Path

import pytest
from matplotlib.image import imread


def test_similar_names_the_line_and_shows_kept_texts(dvcos, topics):
    dvcos("train train.csv --dimensions 16 --epochs 12 --no-validation --keep-texts --out kept")
    text = topics(120).texts[5]
    first, _ = json.loads(dvcos(f"similar kept '{text}' --top 2 --json").out)["neighbours"]
    expected = {"id": "train.csv, line 7", "label": "dogs", "text": text}
    assert first == expected | {"similarity": pytest.approx(1, abs=1e-5)}
    row = dvcos(f"similar kept '{text}' --top 1").out.splitlines()[1]
    assert row.strip().startswith(f"1.000  train.csv, line 7  dogs   {text[:50]}")


def test_the_printed_parts_of_an_explanation_add_up(dvcos, model, topics):
    head, _, *rows = dvcos(f"explain model '{topics(1, 1).texts[0]}' --for dogs -k 3").out.split(
        "\n"
    )
    *parts, score = (float(row.split()[0]) for row in rows if row)
    assert (head.startswith("dogs, with probability 0.0"), len(parts)) == (True, 9)
    assert sum(parts) == pytest.approx(score, abs=0.005)
    assert "not among 'cats', 'dogs'" in dvcos("explain model w1 --for birds", status=1).err


def test_plot_writes_a_picture_and_leaves_the_model_whole(dvcos, model):
    assert imread(dvcos("plot model").out.strip()).shape == (1344, 1440, 4)
    dvcos("plot model test.csv --out figure.svg")
    assert "40 given texts" in Path("figure.svg").read_text("utf-8")
    assert "End it in .png" in dvcos("plot model --out figure.doc", status=1).err

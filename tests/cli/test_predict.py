import json
import os
import subprocess
import sys
import time
from pathlib import Path
from threading import Semaphore, Thread

import numpy as np
import pandas as pd
import pytest

from dvcos_jax import DvcosWarning
from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.data import streams
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.tables import Row

pytestmark = pytest.mark.usefixtures("model")
READERS = {
    "out.csv": pd.read_csv,
    "out.tsv": pd.read_table,
    "out.xlsx": lambda name: pd.read_excel(name, engine="openpyxl"),
    "out.jsonl": lambda name: pd.read_json(name, lines=True),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(streams, "_BATCH_ROWS", 7)


@pytest.mark.parametrize("name", READERS)
def test_predict_keeps_the_order_and_the_columns(dvcos, model, name):
    assert "Wrote 40 predictions" in dvcos(f"predict model test.csv --top 5 --out {name}").err
    given, found = pd.read_csv("test.csv"), READERS[name](name)
    ours = ["prediction", "probability", "prediction_2", "probability_2", "known_share"]
    ours.append("familiarity")
    pd.testing.assert_frame_equal(found.drop(columns=ours), given)
    assert found.prediction.tolist() == model.predict(given.text).tolist()
    expected = -np.sort(-model.predict_proba(given.text))
    np.testing.assert_allclose(found[["probability", "probability_2"]], expected, atol=1e-5)


def test_lines_line_up_and_a_weak_answer_is_withheld(dvcos):
    Path("a.txt").write_text("catsx1 catsx2 catsx3\n\nzebra\ndogsx1 dogsx2 dogsx3 zebra\n")
    out, err = dvcos("predict model a.txt --min-confidence 0.6 --json")
    rows = json.loads(out)["predictions"]
    assert [row["prediction"] for row in rows] == ["cats", None, None, "dogs"]
    assert [row["known_share"] > 0 for row in rows] == [True, False, False, True]
    assert err.count("2 of 4 texts have no known n-gram") == 1


def test_records_keep_their_types_and_a_column_of_our_name(dvcos):
    record = {"text": "catsx1", "n": 1, "more": {"a": [None]}, "prediction": "mine"}
    Path("a.jsonl").write_text(json.dumps(record))
    found = json.loads(dvcos("predict model a.jsonl").out)
    assert (record | {"prediction_": "cats"}).items() <= found.items()


def test_empty_rows_that_shift_the_output_are_counted(dvcos):
    Path("a.csv").write_text("text\nw1\n\nw2\n\n\n")
    pd.DataFrame({"text": ["w1", None, "w2"]}).to_excel("a.xlsx", index=False)
    for name, place in (("a.csv", "line 3"), ("a.xlsx", "sheet 'Sheet1', row 3")):
        err = dvcos(f"embed model {name} --out v.npy").err
        assert f"1 rows hold no data and get no output, first at {name}, {place}" in err


def test_stray_quotes_in_a_file_with_no_labels_are_noticed(dvcos):
    Path("a.csv").write_text('id,text\n1,"w1\n2,w2\n3,w3"\n')
    assert "quotes join 3 lines" in dvcos("predict model a.csv --out o.csv", status=1).err
    Path("a.csv").write_text('text\n"w1\nw2\nw3"\n')
    assert "warning: a.csv, line 2: quotes join 3 lines" in dvcos("predict model a.csv").err


def test_a_header_alone_gives_a_header(dvcos):
    Path("a.csv").write_text("text\n")
    assert dvcos("predict model a.csv").out == (
        "text,prediction,probability,known_share,familiarity\n"
    )


def test_a_pipe_is_answered_before_it_closes(tmp_path):
    command = [sys.executable, "-m", "dvcos_jax", "predict", tmp_path / "model"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for label in ("cats", "dogs"):
            print(json.dumps({"text": f"{label}x1 {label}x2"}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["prediction"] == label
        assert process.communicate() == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("header", "line", "layout"),
    [
        ("", "{}", {}),
        ("text,n\n", "{},1", {}),
        ("", "{};1", {"header": False, "text": ["1"]}),
        ("", "__label__a {}", {}),
    ],
)
def test_each_line_of_a_slow_pipe_is_read_as_it_comes(monkeypatch, tmp_path, header, line, layout):
    monkeypatch.setattr("dvcos_jax.data.files._PATIENCE", 0.05)
    os.mkfifo(pipe := tmp_path / "pipe")
    answered, in_time = Semaphore(0), []

    def write():
        with pipe.open("w") as file:
            file.write(header)
            for text in ("one", "two"):
                print(line.format(text), file=file, flush=True)
                in_time.append(answered.acquire(timeout=10))

    Thread(target=write, daemon=True).start()
    batches = []
    for _, _, texts in streams.TextStream(str(pipe), Layout(**layout)):
        batches.append(texts)
        answered.release()
    assert (batches, in_time) == ([["one"], ["two"]], [True, True])


def test_a_pipe_that_never_pauses_for_long_is_answered_too():
    def trickle():
        for number in range(7):  # as many as a batch
            time.sleep(0.05)
            yield Row("", [number])

    assert len(next(streams._batches(trickle(), live=True))) < 7


def test_a_pipe_that_is_ready_is_read_as_a_file_is(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = 'May\n\ntext\tlabel\n"No" he said\ta\nfine\tb\n'
    Thread(target=pipe.write_text, args=(content,), daemon=True).start()
    with pytest.warns(DvcosWarning, match="line 3 is the header"):
        batches = list(streams.TextStream(str(pipe), Layout()))
    assert [text for _, _, texts in batches for text in texts] == ['"No" he said', "fine"]


@pytest.mark.parametrize(
    ("lines", "spared"), [(1, "jax numba pyarrow scipy sklearn"), (1001, "jax sklearn")]
)
def test_predicting_imports_only_what_so_many_texts_need(tmp_path, lines, spared):
    code = (
        "import sys, dvcos_jax.cli.main as m; m.main(['predict', 'model', '--backend', 'cpu']);"
        f"print(sys.modules.keys() & {spared.split()})"
    )
    texts = b"catsx1\n" * lines
    out = subprocess.check_output([sys.executable, "-c", code], input=texts, cwd=tmp_path)
    assert (out.count(b",cats,"), out.split()[-1]) == (lines, b"set()")


def test_embed_writes_the_librarys_vectors(dvcos, model):
    assert json.loads(dvcos("embed model test.csv --out v.npy --json").out)["documents"] == 40
    expected = model.transform(pd.read_csv("test.csv").text)
    np.testing.assert_allclose(np.load("v.npy"), expected, atol=1e-5)


@pytest.mark.parametrize(
    "command", ["predict model a.csv --out o.csv", "embed model a.csv --out o.npy"]
)
def test_a_late_fault_writes_nothing(dvcos, tmp_path, command):
    Path("a.csv").write_text("text,n\n" + "w1,1\n" * 30 + "w1,1,2\n")
    before = set(tmp_path.iterdir())
    assert "a.csv, line 32" in dvcos(command, status=1).err
    assert set(tmp_path.iterdir()) == before


def test_the_input_is_not_written_over(dvcos):
    assert "is the file being read" in dvcos("predict model test.csv --out test.csv", status=1).err


@pytest.mark.slow
def test_embed_takes_a_bert_checkpoint_and_counts_its_cuts_once(
    dvcos, tiny_bert, topics, monkeypatch
):
    monkeypatch.setattr("dvcos_jax.data.streams._BATCH_ROWS", 20)
    said = dvcos(f"embed {tiny_bert} test.csv --out v.npy --pooling cls --max-length 16").err
    assert (
        said.count("were cut") == said.count("40 of 40 texts were cut to 16 tokens. --max-l") == 1
    )
    tokens = BertTokenizer.from_pretrained(tiny_bert).encode(topics(40, 1).texts).pad()
    ids = np.c_[tokens.input_ids[:, :15], np.full(40, 3)]
    truth = Bert.from_pretrained(tiny_bert).embed(ids, pooling="cls")
    np.testing.assert_allclose(np.load("v.npy"), truth, atol=1e-5)
    assert "not a folder or a cached model" in dvcos("embed modle test.csv --out v.npy", 1).err

import json
import lzma

import pyarrow as pa
import pytest
from pyarrow import parquet

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Layout, PairLayout
from dvcos_jax.data.examples import ANY_SCORE, read_examples
from dvcos_jax.multitask import benchmarks


def read(tmp_path, text, scores=None, layout=None, name="a.csv"):
    (tmp_path / name).write_text(text)
    return read_examples(str(tmp_path / name), layout or PairLayout(), scores)[0]


@pytest.mark.parametrize(
    "header",
    ["sentence1,sentence2,similarity", "Question 1,Question_2,is_duplicate", "text_a,text_b,label"],
)
def test_usual_columns_of_pairs(tmp_path, header):
    with pytest.warns(DvcosWarning, match="1 of 1 rows lack one of their two texts.* line 2"):
        found = read(tmp_path, f"{header}\na\x1eb,,1.0\n", ANY_SCORE)
    assert found == ([("a b", "")], [1])


def test_a_pair_keeps_its_order_whatever_the_files(tmp_path):
    text = json.dumps({"label": 2, "hypothesis": "b", "premise": "a"})
    assert read(tmp_path, text, name="a.jsonl") == ([("a", "b")], ["2"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text1;text2;score\na;b;1.5\nc;d;3,5\n", "line 3: '3,5' is not a number with"),
        ('text1,text2,score\na,b,"1,250"\n', "line 2: '1,250' may be 1250 or 1.25"),
        ("text1,text2,score\na,b,inf\n", "line 2: .*'inf', which is not a finite number"),
        ("text1,text2,score\na,b,-0.1\n", "line 2: the score -0.1 is outside.*0 to 5"),
        ("text1,text2,score\na,b,\n", "no row has a label"),
        ('text1,text2,score\na,b,"[1, 2]"\n', r"line 2: the score is '\[1, 2\]'"),
        ("text,score\na,1\n", "no two columns for a pair.*'text', 'score'"),
        ("text1,text2,score,label\na,b,1,1\n", "could be 'score' and 'label'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    with pytest.raises(DvcosError, match=message):
        read(tmp_path, text, (0, 5))


def test_a_format_of_single_texts_gives_no_pairs(tmp_path):
    assert read(tmp_path, "__label__x a\n", layout=Layout(), name="a.txt") == (["a"], ["x"])
    with pytest.raises(DvcosError, match="no two columns"):
        read(tmp_path, "__label__x a\n", name="a.txt")


def test_quora_skips_rows_with_no_label_and_trains_on_no_pair_of_dev(tmp_path, monkeypatch):
    monkeypatch.setenv("DVCOS_DATA", str(tmp_path))
    (tmp_path / "cs224n").mkdir()
    dev = "\tid\tsentence1\tsentence2\tis_duplicate\n7\tx\tWhy?\tHow?\t1.0\n8\ty\tWho?\t\t\n"
    (tmp_path / "cs224n/quora-dev.csv.xz").write_bytes(lzma.compress(dev.encode()))
    glue = {"question1": ["how", "When?"], "question2": ["Why?", "How?"], "label": [1, 0]}
    parquet.write_table(pa.table(glue), tmp_path / "qqp-train.parquet")
    with pytest.warns(DvcosWarning) as told:
        train, dev, columns = benchmarks.quora()
    assert "1 of 2 rows have no label and are skipped, first at line 3" in str(told[0].message)
    assert "1 of Quora's training pairs are in its dev set" in str(told[1].message)
    assert (train, dev) == (([("When?", "How?")], ["0"]), ([("Why?", "How?")], ["1"]))
    assert columns["label"] == "is_duplicate"


def test_either_copy_of_yelp_is_labelled_from_0(tmp_path, monkeypatch):
    monkeypatch.setenv("DVCOS_DATA", str(tmp_path))
    (tmp_path / "yelp.jsonl.xz").write_bytes(lzma.compress(b'{"text": "a", "stars": 5}\n'))
    assert benchmarks.yelp().train == (["a"], ["4"])
    whole = {"label": [i % 3 for i in range(200)], "text": [f"t{i}" for i in range(200)]}
    parquet.write_table(pa.table(whole), tmp_path / "yelp-train.parquet")
    assert benchmarks.yelp().train == (["t0", "t100"], ["0", "1"])


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("text1;text2;score\na;b;1\nc;d;1,250\n", [1, 1.25]),
        ('text1,text2,score\na,b,"3,5"\nc,d,"1,250"\n', [3.5, 1.25]),
    ],
)
def test_a_comma_that_can_only_be_decimal_is_read(tmp_path, text, scores):
    assert read(tmp_path, text, (0, 5)).labels == scores

"""No tag, no label, and the ways in which files write tags."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.cells import read_label_columns
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_corpus
from dvcos_jax.data.tables import Row, Table

FRAME = pd.DataFrame({"text": list("pqrs"), "labels": [["a", "b"], [], None, ["b"]]})
TAGS = [("a", "b"), (), ("b",)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", FRAME.to_json(orient="records", lines=True)),
        ("a.parquet", FRAME.to_parquet()),
        ("a.csv", FRAME.to_csv()),
        ("a.csv", "text,labels\np,\"{'a', 'b'}\"\nq,set()\nr,\ns,{'b'}\n"),
    ],
    ids=["jsonl", "parquet", "lists", "sets"],
)
def test_an_empty_list_is_no_tag_and_null_is_unlabelled(read, name, content):
    with pytest.warns(DvcosWarning, match="1 of 4 rows have no label"):
        corpus = read(content, name)
    assert (corpus.train.labels, corpus.unlabeled) == (TAGS, ["r"])


def test_a_row_of_zeros_is_no_tag_even_where_no_text_has_two(read):
    rows = [{"text": "p", "label": row} for row in ([0, 1], [0, 0], [1, 0])]
    with pytest.warns(DvcosWarning, match="rows of 0 and 1"):
        assert read(json.dumps(rows), "a.json").train.labels == [("1",), (), ("0",)]


@pytest.mark.parametrize(
    ("name", "content", "layout"),
    [
        ("a.csv", "text,tags\np,a;b\nq,\ns,b\n", {"tag_separator": ";"}),
        ("a.txt", "__label__a __label__b p\nq\n__label__b s\n", {}),
        ("a.csv", "text,a,b\np,x,X\nq,,\ns,,x\n", {"label": ["a", "b"]}),
    ],
)
def test_an_empty_cell_among_tags_is_no_tag_unless_the_flag_says_so(read, name, content, layout):
    with pytest.warns(DvcosWarning, match=r"line \d: .*no tag, in 1 of 3 .*`missing_label=''`"):
        assert read(content, name, **layout).train.labels == TAGS
    with pytest.warns(DvcosWarning, match="1 of 3 rows have no label"):
        corpus = read(content, name, **layout, missing_label=[""])
    assert (corpus.train.labels, corpus.unlabeled) == (TAGS[::2], ["q"])


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), ("1.0e+00", "0.00"), ("TRUE", "FALSE"), ("Yes", "no")]
)
def test_each_of_several_columns_is_a_tag(read, yes, no):
    content = f"text,a,b c\np,{yes},{yes}\nq,{no},{no}\nr,,\ns,{no},{yes}\n"
    with pytest.raises(DvcosError, match=r"pass `label=\['a', 'b c'\]`$"):
        read(content)
    with pytest.warns(DvcosWarning, match="1 of 4 rows have no label"):
        corpus = read(content, label=["a", "b c"])
    assert corpus.train.labels == [("a", "b c"), (), ("b c",)]
    with pytest.warns(DvcosWarning, match="1 of 4 rows have no label"):
        assert read(content, remembered=corpus.columns).train == corpus.train


@pytest.mark.parametrize(("cell", "told"), [("2", "'2'"), ("", "empty")])
def test_a_tags_column_holds_only_zero_or_one(read, cell, told):
    with pytest.raises(DvcosError, match=f"line 3: 'b' is {told}, .* must hold 0 or 1"):
        read(f"text,a,b\np,0,1\nq,1,{cell}\n", label=["a", "b"])


@given(
    st.lists(st.lists(st.sampled_from(["a", "b c", "d's", "C#"]), unique=True), min_size=1),
    st.sampled_from(["[]", "{}", "()"]),
    st.sampled_from([",", ", ", ";", " | "]),
    st.sampled_from([str, repr]),
)
def test_brackets_and_quotes_belong_to_no_tag(tags, brackets, separator, spell):
    cells = [brackets[0] + separator.join(map(spell, row)) + brackets[1] for row in tags]
    table = Table("csv", "a.csv", ["label"], iter(()))
    layout = Layout(tag_separator=separator.strip(), tagged=True)
    found = read_label_columns(table, [Row("", [cell]) for cell in cells], [0], layout)
    assert found.rows == list(map(tuple, tags))


def test_a_single_tag_keeps_its_brackets_beside_plain_ones(read):
    found = read("text,tags\np,a;b\nq,(none)\nr,[a; c]\n", tag_separator=";").train.labels
    assert found == [("a", "b"), ("(none)",), ("a", "c")]


def test_a_placeholder_among_written_lists_is_an_unlabelled_row(read):
    with pytest.warns(DvcosWarning):
        corpus = read("text,tags\np,\"['a', 'b']\"\nq,[]\nr,NA\ns,['b']\n")
    assert (corpus.train.labels, corpus.unlabeled) == (TAGS, ["r"])


def test_several_files_are_judged_together(tmp_path):
    """Alone, the second file would have the two classes Pos and -."""
    (tmp_path / "a.csv").write_text("text,label\na,pos\nb,pos\nc,neg\n")
    (tmp_path / "b.csv").write_text("text,label\nd,Pos\ne,-\n")
    with pytest.warns(DvcosWarning):
        corpus = read_corpus([str(tmp_path / f"{x}.csv") for x in "ab"], None, None, Layout())
    assert (corpus.train.labels, list(corpus.unlabeled)) == (["pos", "pos", "neg", "pos"], ["e"])


def test_a_marked_label_is_unlabelled_and_the_mark_is_remembered(read):
    content = "text,gold_label\np,0.0\nq,-1.0\ns,1.0\n"
    with pytest.warns(DvcosWarning, match="1 of 3 rows have no label"):
        corpus = read(content, missing_label=["-1"])
    with pytest.warns(DvcosWarning, match="1 of 3 rows have no label"):
        assert read(content, remembered=corpus.columns).unlabeled == corpus.unlabeled == ["q"]

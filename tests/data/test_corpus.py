"""Every format other than delimited text. pandas and openpyxl write the files."""

import bz2
import io
import json
import shutil

import openpyxl
import pandas as pd
import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.cli.flags import with_flags
from dvcos_jax.data.tables import COLUMN_BREAK, Labelled

ROWS = Labelled(['Café, "good"', "two\nlines", "=1+1"], ["NA", "01", "NA"])
FRAME = pd.DataFrame({"Review": ROWS.texts, "Label": ROWS.labels})
LINES = FRAME.to_json(orient="records", lines=True)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


SAME_TABLE = {
    "a.jsonl": LINES,
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "jsonl.txt": LINES,
    "A.JSONL.bz2": bz2.compress(LINES.encode()),
    "array.json": FRAME.to_json(orient="records", indent=2),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize(("name", "content"), SAME_TABLE.items(), ids=SAME_TABLE)
def test_each_format_gives_the_same_rows(read, name, content):
    assert read(content, name).train == ROWS


def test_a_workbook_with_a_title_gaps_and_numbers(read):
    rows = [["May's reviews"], [], [None, "Text", "Label"], [None, "a", 2], [], [None, 1984, "01"]]
    with pytest.warns(DvcosWarning, match="sheet 'May', row 3 is the header"):
        corpus = read(workbook(May=rows), "a.xlsx")
    assert corpus.train == Labelled(["a", "1984"], ["2", "01"])


def test_a_second_sheet_is_never_passed_over_in_silence(read):
    table = [["text", "label"], ["a", "x"]]
    with pytest.warns(DvcosWarning, match="only the sheet 'Data' is read"):
        assert read(workbook(Notes=[["hello"]], Data=table), "a.xlsx").train.texts == ["a"]
    both = workbook(May=table, June=[*table, ["b", "y"]])
    with pytest.raises(DvcosError, match=r"several sheets.*'May', 'June'.*`sheet`"):
        read(both, "a.xlsx")
    assert read(both, "a.xlsx", sheet="june").train.texts == ["a", "b"]


def test_typed_labels_become_the_text_that_a_person_would_write(read):
    records = [{"text": "a", "label": label} for label in (2, 2.0, "2", True, 0.5)]
    assert read(json.dumps(records), "a.json").train.labels == ["2", "2", "2", "true", "0.5"]


@pytest.mark.parametrize(
    ("name", "content", "layout"),
    [
        ("a.txt", "__label__x __label__y one\ntwo __label__y\n", {}),
        ("a.jsonl", '{"text": "one", "tags": ["x", "y"]}\n{"tags": "y", "text": "two"}', {}),
        ("a.csv", "text,tags\none,x | y\ntwo,y\n", {"tag_separator": "|"}),
        ("a.csv", pd.DataFrame({"text": ["one", "two"], "tags": [["x", "y"], ["y"]]}).to_csv(), {}),
        ("a.csv", "text,tags\none,['x' 'y']\ntwo,['y']\n", {}),
        ("a.tsv", "text\ttags\none\t('x', 'y')\ntwo\t('y',)\n", {}),
    ],
)
def test_several_tags(read, name, content, layout):
    assert read(content, name, **layout).train == Labelled(["one", "two"], [("x", "y"), ("y",)])


def test_rows_of_zeros_and_ones_mark_their_tags(read):
    with pytest.warns(DvcosWarning, match="rows of 0 and 1"):
        corpus = read(
            '{"text": "a", "label": [0, 1, 1]}\n{"text": "b", "label": [1, 0, 0]}', "a.jsonl"
        )
    assert corpus.train.labels == [("1", "2"), ("0",)]


def test_intervals_are_labels_and_not_lists(read):
    assert read("text;label\na;(0, 5]\nb;(6, 9]\n").train.labels == ["(0, 5]", "(6, 9]"]


def test_cells_that_look_like_several_tags_are_questioned(read):
    with pytest.raises(DvcosError, match=r"'x;y' may be several tags.*`tag_separator=';'`"):
        read("text,label\na,x;y\nb,y;z\n")


def test_columns_of_texts_ids_and_groups(read):
    content = "key,subject,body,user,label\nk1,a,b,u,x\n,c,,,y\n"
    train = read(content, text=["subject", "body"], id="key", group="user").train
    assert train.texts == [f"a{COLUMN_BREAK}b", f"c{COLUMN_BREAK}"]
    assert (train.ids, train.groups) == (["k1", "a.csv, line 3"], ["u", None])


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_class_folders(read, tmp_path, packing):
    for name in ("pos/2.txt", "neg/old/1.txt", "neg/.DS_Store", "__MACOSX/pos/2.txt"):
        (path := tmp_path / "mail" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"in {name}\n")
    source = shutil.make_archive(tmp_path / "a", packing, tmp_path, "mail") if packing else "mail"
    train = read(None, source).train
    assert train == Labelled(["in neg/old/1.txt", "in pos/2.txt"], ["neg", "pos"])
    assert train.ids == ["neg/old/1.txt", "pos/2.txt"]


def test_a_zip_of_one_table_is_that_table(read, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv.zip")
    assert read(None, "a.csv.zip").train == ROWS


def test_splits_are_not_taken_for_classes(read, tmp_path):
    (tmp_path / "data/train/pos").mkdir(parents=True)
    (tmp_path / "data/train/pos/1.txt").write_text("a")
    with pytest.raises(DvcosError, match="holds splits, not classes"):
        read(None, "data")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", "a.jsonl is empty"),
        ("a.jsonl", LINES[:-9], "line 3: not valid JSON"),
        ("a.jsonl", LINES + "7\n", "line 4 is not a JSON object"),
        ("a.jsonl", LINES + '{"Label": "x"}', "line 4: the record has no 'Review'"),
        ("a.jsonl", '{"text": "a", "label": 1, "label": 2}', "the key 'label' repeats"),
        ("a.jsonl", '{"text": {"en": "a"}, "label": 1}', "line 1: 'text' holds a dict"),
        ("a.parquet", FRAME.to_parquet()[:-9], "Cannot read .*a.parquet as Parquet"),
        ("a.xlsx", workbook(), "a.xlsx is empty"),
        ("a.txt", "just words\nand more\n", "plain lines, with no header and no labels"),
        ("a.txt", "good\tpos\nbad\tneg\n", "splits its lines like a table's.*`header=False`"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_name_the_place_and_the_remedy(read, name, content, message):
    with pytest.raises(DvcosError, match=message):
        read(content, name)


def test_a_cell_past_a_sheets_header_is_named(read):
    with pytest.warns(DvcosWarning, match="'S', row 2: .*unnamed last columns, in 1 rows"):
        assert read(workbook(S=[["text", "label"], ["a", "x", "y"]]), "a.xlsx").train.texts == ["a"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("good film,pos\n", "with --text. If this row is not a header, pass --no-header,"),
        ("text,label\n'a','x'\n'b','y'\n", "Pass --quote single to take them off"),
        ("text,a,b c\np,0,1\nq,1,0\n", "pass --label a --label 'b c'"),
        ("text,label\np,x\nq,y\nr,x;y\ns,y;x\n", "pass --tag-separator ';'"),
        ("text,label\ncafé,x\n".encode("latin-1"), "as in --encoding cp1252."),
    ],
)
def test_a_message_names_settings_and_the_command_shows_their_flags(read, content, flags):
    with pytest.raises(DvcosError) as error:
        read(content)
    assert "--" not in str(error.value).rpartition("a.csv")[2]
    assert flags in with_flags(str(error.value), "train")

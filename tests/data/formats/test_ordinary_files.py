"""Files as spreadsheets, pandas and web services save them."""

import csv
import datetime
import json
import os
import threading
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data import arguments, streams, tables
from dvcos_jax.data.arguments import remembered_columns
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.streams import TextStream
from dvcos_jax.data.tables import CellError, Labelled

ROWS = Labelled(["slow, dull", "fine"], ["neg", "pos"])
FRAME = pd.DataFrame({"text": ROWS.texts, "label": ROWS.labels})
RECORDS = FRAME.to_dict("records")
DOCUMENTS = {
    **{name: FRAME.to_json(orient=name) for name in ("columns", "index", "split", "table")},
    "wrapped": json.dumps({"total": 2, "links": [{"rel": "next"}], "data": RECORDS}),
    "wrapped and indented": json.dumps({"data": RECORDS}, indent=1),
    "wrapped with a message": json.dumps({"data": RECORDS, "message": "OK"}),
    "wrapped twice": json.dumps({"result": {"items": RECORDS}}),
    "a list for each column": json.dumps(FRAME.to_dict("list")),
    "records for each class": json.dumps({r["label"]: [{"text": r["text"]}] for r in RECORDS}),
    "indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


def save_grid(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize("content", DOCUMENTS.values(), ids=DOCUMENTS)
def test_a_table_as_one_json_document(read, content):
    assert read(content, "a.json").train == ROWS


@pytest.mark.parametrize(
    "classes",
    [
        {"pos": ["so good", "fine"], "neg": ["too slow", "dull"]},
        {"pos": ["good", "fine"], "neg": ["slow", "dull"]},
        {"review": ["so good"], "question": ["is it?", "when"], "other": []},
    ],
)
def test_a_json_list_for_each_class(read, classes):
    found = read(json.dumps(classes), "a.json").train
    pairs = [(text, label) for label in classes for text in classes[label]]
    assert list(zip(found.texts, found.labels, strict=True)) == pairs


@pytest.mark.parametrize("kinds", [["x", "y", "z", "w"], ["an x", "a y", "an x", "a y"]])
def test_json_columns_are_not_taken_for_classes(read, kinds):
    content = json.dumps({"words": ["a b", "c d", "e f", "g h"], "kind": kinds})
    with pytest.raises(DvcosError, match=r"'words', 'kind'. Name one with `text`.$"):
        read(content, "a.json")
    assert read(content, "a.json", text=["words"], label="kind").train.labels == kinds


def test_a_json_document_with_two_tables_names_them(read):
    with pytest.raises(DvcosError, match="several arrays of records: 'train', 'test'"):
        read(json.dumps({"train": RECORDS, "test": RECORDS}), "a.json")


@pytest.mark.parametrize(
    "content",
    [
        "__label__neg slow, dull\n__label__pos fine\n",
        '"__label__neg slow, dull"\n__label__pos fine\n',
        "slow, dull __label__neg\nfine __label__pos\n",
        FRAME.to_json(orient="records", lines=True),
    ],
)
def test_another_format_under_the_name_of_a_csv(read, content):
    assert read(content, "a.csv").train == ROWS


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_text_that_spilled_into_unnamed_columns_is_joined_again(read, tmp_path, order, name):
    rows = Labelled(["fine", "slow, dull", "late, cold, dear"], ["pos", "neg", "neg"])
    pairs = [("v2", "v1"), *zip(rows.texts, rows.labels, strict=True)]
    grid = [[*",".join(pair[::order]).split(","), "", ""][:4] for pair in pairs]
    save_grid(tmp_path / name, grid)
    with pytest.warns(DvcosWarning, match=" 3: .*unnamed last columns, in 2 rows. Each is joined"):
        assert read(None, name, text=["v2"], label="v1").train == rows


@pytest.mark.parametrize("separator", [",", ", "])
def test_an_unnamed_column_of_its_own_stays_out_of_the_text(read, separator):
    with pytest.warns(DvcosWarning, match="line 2: .*in 2 rows, and it is not used"):
        corpus = read("label,text,\npos,fine,pos\nneg,slow,neg\n".replace(",", separator))
    assert corpus.train.texts == ["fine", "slow"]


IDS = ['{"ImportId":"_recordId"}', '{"ImportId":"QID1_TEXT"}', '{"ImportId":"QID2"}']
SURVEYS = {
    "Qualtrics' CSV": [["ResponseId", "Q1", "Q2"], ["Response ID", "Why?", "Like it?"], IDS],
    "with other names": [["key", "Q1", "Q2"], ["Key", "Why?\nSay more.", "Like it?"], IDS],
    "Qualtrics' workbook": [["ResponseId", "Q1", "Q2"], ["Response ID", "Why?", "Like it?"]],
    "SurveyMonkey": [["Respondent ID", "Q1", "Q2"], ["", "Open-Ended Response", "Response"]],
}


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("header", SURVEYS.values(), ids=SURVEYS)
def test_a_surveys_header_is_no_answer(read, tmp_path, header, name):
    save_grid(tmp_path / name, [*header, *zip("12", ROWS.texts, ROWS.labels, strict=True)])
    with pytest.warns(DvcosWarning, match=" 2 is part of a survey's header"):
        assert read(None, name, text=["Q1"], label="Q2").train == ROWS


def test_a_frame_that_holds_qualtrics_header_is_refused(tmp_path):
    save_grid(tmp_path / "a.csv", [*SURVEYS["Qualtrics' CSV"], ["R_1", "fine", "pos"]])
    with pytest.raises(DvcosError, match=r"skiprows=\[1, 2\]"):
        arguments.as_texts(pd.read_csv(tmp_path / "a.csv").Q1, "X")
    assert arguments.as_texts(pd.read_csv(tmp_path / "a.csv", skiprows=[1, 2]).Q1, "X") == ["fine"]


def test_a_frame_with_some_of_the_remembered_columns_must_have_all():
    with pytest.raises(DvcosError, match="'body', 'id', and training had 'title', 'body'"):
        remembered_columns(pd.DataFrame(columns=["body", "id"]), {"text": ["title", "body"]}, "X")


@pytest.mark.parametrize("separator", "\t;|")
def test_stray_quotes_and_commas_do_not_hide_the_separator(read, separator):
    texts = ["well, slow, dull", '"late, again', "fine, I think"]
    content = "".join(f"{text}{separator}{n % 2}\n" for n, text in enumerate(texts))
    layout = {"header": False, "text": ["1"], "label": "2"}
    assert read(content, "a.txt", **layout).train.texts == texts


def test_unused_columns_of_text_are_named_unless_the_user_chose(read):
    rows = [f"Jam,the tray {n} is stuck,I tried it {n} times,New York,x{n % 2}" for n in range(8)]
    content = "\n".join(["title,description,my notes,city,label", *rows])
    told = "'title', 'my notes' is not used.* `text=.'title', 'my notes', 'description'.`"
    with pytest.warns(DvcosWarning, match=told):
        read(content)
    assert read(content, text=["description"]).train.texts[0] == "the tray 0 is stuck"


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_too_long_a_text_is_refused_with_its_line(read, tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "MAX_CHARACTERS", 9)
    content = FRAME.to_csv() if name == "a.csv" else "\n" + DOCUMENTS["indented records"]
    with pytest.raises(DvcosError, match="line 2: the text has 10 characters"):
        read(content, name)
    with pytest.raises(DvcosError, match="line 2: the text has 10 characters"):
        list(TextStream(str(tmp_path / name), Layout()))


def test_a_long_first_text_does_not_hide_the_separator(read):
    content = f"{'so, ' * 100_000}\tneg\nfine\tpos\n"
    assert read(content, header=False, text=["1"], label="2").train.labels == ["neg", "pos"]


def test_a_nul_that_pads_the_first_line_is_no_sign_of_another_encoding(read):
    assert read("__label__a x\0\n__label__b y\n", "a.txt").train.labels == ["a", "b"]


@pytest.mark.parametrize(("header", "place"), [(["text", "price"], 1), (["price", "rating"], 1)])
def test_a_price_is_the_number_where_no_column_has_a_more_usual_name(header, place):
    assert Layout(numeric=True).label_columns(header)[0].matches(header) == [place]


def test_a_named_pipe_is_read_once(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "a.jsonl")
    lines = FRAME.to_json(orient="records", lines=True)
    threading.Thread(target=pipe.write_text, args=(lines,), daemon=True).start()
    assert read(None, "a.jsonl").train == ROWS


def test_parquet_times_that_python_cannot_hold_are_text(tmp_path):
    """Without pandas, nanoseconds fail as these far dates do with it."""
    columns = {"text": ["a"], "at": pa.array([253402300800], pa.timestamp("s"))}
    columns["all"] = pa.ListArray.from_arrays([0, 1], columns["at"])
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    ((text, at, times),) = (row.cells for row in open_table(f"{tmp_path}/a.parquet", Layout()).rows)
    assert (text, at[:11], times) == ("a", "10000-01-01", [at])


@given(st.text("'=+-@ \t1.a", max_size=5))
def test_a_guarded_cell_is_inert_and_comes_back(cell):
    written = tables.escape_formula(cell)
    assert tables.unescape_formula(written) == tables.unescape_formula(cell)
    assert tables.unescape_formula(cell) == cell or cell.startswith("'")
    assert not written.lstrip().startswith(("=", "@", "+a", "-a"))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.xlsx"])
def test_we_read_back_what_we_write(read, tmp_path, name):
    rows = Labelled(["=1+1", "@me", "- a point"], ["+ve", "-ve", "'x"])
    cells = list(map(list, zip(rows.texts, rows.labels, strict=True)))
    streams.write_file(tmp_path / name, [(["=t", "prediction"], cells)])
    assert read(None, name, text=["=t"], label="prediction").train == rows


def test_an_apostrophe_stays_in_a_file_that_we_did_not_write(read):
    assert read("text,label\n'@me,a\nb,c\n").train.texts == ["'@me", "b"]


@pytest.mark.parametrize("mark", "\t;|")
@pytest.mark.parametrize("row", ['"late{} again",x', 'x,"late{} again"'])
def test_a_mark_within_quotes_is_no_separator(read, mark, row):
    text, label = ("1", "2") if row.startswith('"') else ("2", "1")
    corpus = read(f"{row.format(mark)}\n" * 30, header=False, text=[text], label=label)
    assert corpus.train == Labelled([f"late{mark} again"] * 30, ["x"] * 30)


def test_a_workbook_that_openpyxl_refuses_is_read_unless_it_has_old_dates(read, tmp_path):
    def odd_workbook(cell):
        save_grid(tmp_path / "plain.xlsx", [["text", "label", "note"], ["a", "x", cell]])
        with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "a.xlsx", "w") as odd:
            for name in plain.namelist():
                odd.writestr(name, plain.read(name).replace(b'family val="2"', b'family val="34"'))

    odd_workbook("#N/A")
    assert read(None, "a.xlsx").train == Labelled(["a"], ["x"])
    odd_workbook(datetime.date(1850, 1, 2))
    with pytest.raises(DvcosError, match=r"dates before 1900.*Save it again"):
        read(None, "a.xlsx")


def test_an_error_in_an_old_workbook_is_kept():
    """xlwt wrote the file, with `set_cell_error`."""
    rows = open_table(str(Path(__file__).with_name("errors.xls.gz")), Layout()).rows
    expected = [["a", "x", CellError("#N/A")], ["b", CellError("#DIV/0!"), ""]]
    assert [row.cells for row in rows] == expected


def test_a_label_that_is_merged_down_belongs_to_each_row(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["a", "x"], ["b"], ["c"], ["d", "y"]):
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    book.save(tmp_path / "a.xlsx")
    assert read(None, "a.xlsx").train == Labelled(list("abcd"), list("xxxy"))


def through(tmp_path, cells, name):
    """Writes a workbook's row as `predict` would write it again."""
    book = openpyxl.Workbook()
    book.active.append(["text", *(f"c{n}" for n in range(len(cells)))])
    book.active.append(["a", *cells])
    book.save(tmp_path / "in.xlsx")
    stream = TextStream(str(tmp_path / "in.xlsx"), Layout())
    streams.write_file(tmp_path / name, ((header, rows) for header, rows, _ in stream))
    if name.endswith(".csv"):
        return (tmp_path / name).read_text().splitlines()[1].split(",")[1:]
    return list(list(openpyxl.load_workbook(tmp_path / name).active.values)[1][1:])


def test_a_workbooks_values_stay_the_same(tmp_path):
    cells = [7, 0.25, 1e20, True, datetime.datetime(2024, 3, 1, 9), datetime.time(9, 30)]
    cells += [datetime.timedelta(hours=36), "007"]
    assert through(tmp_path, cells, "out.xlsx") == cells


def test_errors_and_old_dates_are_kept_as_text_and_counted(tmp_path):
    cells = ["#N/A", datetime.date(1850, 1, 2), datetime.timedelta(hours=36)]
    assert through(tmp_path, cells, "out.csv") == ["#N/A", "1850-01-02", "36:00:00"]
    with pytest.warns(DvcosWarning, match="2 cells are written as text, first B2"):
        assert through(tmp_path, cells, "out.xlsx")[:2] == ["#N/A", "1850-01-02"]

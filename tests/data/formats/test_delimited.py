import csv
import gzip
import io
import os
import warnings
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_test
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.tables import Labelled

CLEAN = 'text,label\n"Café, ""good""",NA\n"two\nlines",01\nit\'s; a\x85b,NA\n'
ROWS = Labelled(['Café, "good"', "two\nlines", "it's; a\x85b"], ["NA", "01", "NA"])


def written(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def saved(header=("text", "label"), **dialect):
    return written([header, *zip(ROWS.texts, ROWS.labels, strict=True)], **dialect)


SAME_TABLE = {
    "clean": (CLEAN, {}),
    "no last line end": (CLEAN[:-1], {}),
    "windows": (saved(), {}),
    "old mac": (saved(lineterminator="\r", quoting=csv.QUOTE_ALL), {}),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), {}),
    "excel's unicode text": (saved(delimiter="\t").encode("utf-16"), {"name": "a.txt"}),
    "semicolons": (saved(delimiter=";"), {}),
    "pipes": (saved(delimiter="|"), {}),
    "sep line": ("sep=:\n" + saved(delimiter=":"), {}),
    "empty rows": ("\n,\n" + CLEAN.replace("NA\n", "NA\n\n,\n"), {}),
    "header case": (saved((" Review ", "SENTIMENT")), {}),
    "spaces after commas": (CLEAN.replace(",NA", ", NA").replace(",label", ', "label"'), {}),
    "named columns": (saved(("Ticket Body", "queue")), {"text": ["ticket body"], "label": "Queue"}),
    "index column": (
        written([("", "label", "text"), *zip("012", ROWS.labels, ROWS.texts, strict=True)]),
        {},
    ),
    "single quotes": (saved(quotechar="'"), {"quote": "single"}),
    "no header": (CLEAN.partition("\n")[2], {"header": False, "text": ["1"], "label": "2"}),
    "other separator": (saved(delimiter="~"), {"separator": "~"}),
    "all in single quotes": (saved(quotechar="'", quoting=csv.QUOTE_ALL), {}),
    "names of two words": (saved(("review_text", "Class Label")), {}),
    "latin": (CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
    "compressed": (gzip.compress(CLEAN.encode(), mtime=0), {"name": "a.csv.gz"}),
}


@pytest.mark.parametrize(("content", "layout"), SAME_TABLE.values(), ids=SAME_TABLE)
def test_files_as_people_save_them(read, content, layout):
    assert read(content, **layout).train == ROWS


def test_lines_that_are_not_rows_are_skipped_aloud(read):
    with pytest.warns(DvcosWarning, match="line 3 is the header"):
        assert read("Reviews, May\n\n" + CLEAN).train == ROWS
    with pytest.warns(DvcosWarning, match="line 6: skipped a repeated header"):
        assert read(CLEAN + "\ufeff" + CLEAN).train.texts == ROWS.texts * 2


def test_a_row_is_never_taken_for_the_header(read):
    """Its cells may be usual names, as in a corpus that sorts messages by kind."""
    with pytest.raises(DvcosError, match="line 1: no column has a usual name for the text"):
        read("words,kind\nhello,message\nbye,review\n")


def test_rows_without_a_label_and_very_long_texts_are_kept(read):
    with pytest.warns(DvcosWarning, match="1 of 2 rows have no label"):
        table = read(f"text,label\nno label,\n{'x' * 300_000},a\n")
    assert (table.unlabeled, table.train.texts) == (["no label"], ["x" * 300_000])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_never_merge_rows(read, separator, order):
    rows = [("text", "label"), ('"so it', "a"), ("goes", "b"), ('12"', "a"), ("x", "b")]
    content = "\n\n".join(separator.join(row[::order]) for row in rows)
    with pytest.raises(DvcosError, match=r"line 3: quotes join 3 lines.*`quote='none'`"):
        read(content)
    assert read(content, quote="none").train.labels == ["a", "b", "a", "b"]
    assert read(content, quote="double").train.labels == ["a", "b"]


def test_stray_quotes_are_found_where_they_swallow_a_whole_class(read):
    content = 'label,text\na,"great\nb,bad\nb,awful 5"\na,ok\n'
    with pytest.raises(DvcosError, match="line 2: quotes join 3 lines"):
        read(content)


PROPER = {
    "label,text": ('a,"great\nb,bad\nc,awful 5"\n', 'a,"so, so"\n'),
    "text,label": ('"great,2.5\nbad,1.25\nawful 5",3.5\n', '"a ""b""",4.5\n'),
    "id,text,label": ('R1,"great,a\nR2,awful 5",b\n', 'R3,"so, so",c\n'),
    "id,text": ('1,"great\n2,bad\n3,awful 5"\n', '4,"so, so"\n'),
}


@pytest.mark.parametrize("header", PROPER)
def test_stray_quotes_beside_proper_ones_lose_no_row(tmp_path, header):
    def rows(content):
        (tmp_path / "a.csv").write_text(f"{header}\n{content}")
        return list(open_table(str(tmp_path / "a.csv"), Layout()).rows)

    stray, proper = PROPER[header]
    with pytest.raises(DvcosError, match=r"line 2: quotes join.*remove the quote that opens"):
        rows(stray + proper)
    assert len(rows(stray.replace('"', "") + proper)) == stray.count("\n") + 1
    with pytest.warns(DvcosWarning, match="line 2: quotes join"):  # Texts do have several lines.
        rows(stray + proper.replace(',"', ',"One line\n', 1).replace('"a ', '"One line\n'))


def test_a_text_whose_lines_have_tight_commas_is_no_rows(read):
    content = 'text,label\n"so, so",a\n"Fine,but it was late\nand cold",b\n'
    assert read(content).train.labels == ["a", "b"]


PLAIN = ['"Never again" is what I said', '"so it', "goes", 'a 12"', '"all of it"', 'a ""b']


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("lead", [0, 50])
@pytest.mark.parametrize("name", ["a.csv", "a.txt.gz", "pipe"])
def test_quotes_are_plain_text_if_they_are_no_csv_and_the_lines_are_even(
    read, tmp_path, separator, lead, name
):
    texts = ["fine"] * lead + PLAIN[::-1]
    rows = Labelled(texts, ["a", "b"] * (len(texts) // 2))
    lines = [("text", "label"), *zip(rows.texts, rows.labels, strict=True)]
    content = "\n".join(map(separator.join, lines)).encode()
    if name == "pipe":
        os.mkfifo(tmp_path / name)
        Thread(target=(tmp_path / name).write_bytes, args=(content,), daemon=True).start()
        content = None
    assert read(gzip.compress(content) if name.endswith("gz") else content, name).train == rows


@pytest.mark.parametrize("apostrophe", ["''", "'", "\\'"])
@pytest.mark.parametrize("label", ["{}", "'{}'"])
@pytest.mark.parametrize("text", ["a; b", "a, b"])
def test_the_advice_for_single_quotes_works(read, apostrophe, label, text):
    content = f"text;label\n'{text}';{label.format('x')}\n'it{apostrophe}s';{label.format('y')}\n"
    with pytest.raises(DvcosError, match="`quote='single'`"):
        read(content)
    expected = Labelled([text, "it's"], ["x", "y"])
    assert read(content, quote="single").train == expected
    if label != "{}":
        assert (
            read(content.partition("\n")[2], header=False, text=["1"], label="2").train == expected
        )


def test_an_indented_text_is_no_rows(read):
    rows = [("text", "label"), ("\tone\n\ttwo", "a")]
    assert read(written(rows, delimiter="\t"), "a.tsv").train == Labelled(["one\n\ttwo"], ["a"])


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_table_of_one_column_keeps_its_commas_and_its_blank_texts(tmp_path, name, separator):
    rows = [["so, so"], [""], ["\n\n"], ["fine"]]
    (tmp_path / name).write_text(written([["text"], *rows], delimiter=separator), newline="")
    assert [row.cells for row in open_table(str(tmp_path / name), Layout()).rows] == rows


def test_paragraphs_with_commas_are_one_text(read):
    assert read('text,label\n"Well, yes\nand, no",a\n').train.texts == ["Well, yes\nand, no"]


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ("", {}, "a.csv is empty"),
        ('""\n,,\n', {}, "a.csv is empty"),
        (",,\nticket,queue\na,b\n", {}, "line 2: .*'ticket', 'queue'"),
        ("text,label,\ngood, really, fun,pos\n", {}, "line 2: the row has 4 fields"),
        ("text,type,area\nx,review,topic\na,b,c\n", {}, "line 1: .*for the label"),
        ("text,label\n'a','x'\n'b','y'\n", {}, "single quotes.*`quote='single'`"),
        (CLEAN.encode("utf-16-le"), {"encoding": "latin-1"}, "line 1: the text is not latin-1"),
        ("text,label\n", {}, "a.csv is empty below its header"),
        ("good film,pos\n", {}, "line 1: no column .*'good film', 'pos'.*`text`"),
        ("text,review,label\na,b,c\n", {}, "could be 'text' and 'review'.*`text`"),
        ("text,label,label\na,b,c\n", {}, "2 and 3 have the same name, 'label'.*Rename"),
        ("text;stars\na;1\n", {}, "for the label.*'text', 'stars'.*`label`"),
        (CLEAN, {"label": "y"}, "no column 'y'"),
        (CLEAN, {"label": "text"}, "both text and label"),
        (CLEAN + "good, bad,pos\n", {}, "line 6: the row has 3 fields and the header names 2"),
        (CLEAN + "cut short", {}, "line 6: the row has 1 of the header's 2 fields"),
        (CLEAN + '"never closed,a\nb,c\n', {}, "line 6: a quote is not closed"),
        ('"text","label"\n"a "b" c","x"\n', {}, "line 2: a quote is not closed"),
        ("'a b';'c'\n'd, e';'f'\n", {}, "The columns are 'a b', 'c'"),
        ("text,label,\nfine,a,\ngood,really,a\n", {}, "line 3: the label is 'really', and 'a'"),
        (CLEAN.encode("latin-1"), {}, "line 2: the text is not utf-8.*`encoding="),
        (CLEAN, {"encoding": "klingon"}, "`encoding='klingon'` is unknown"),
        (b"PK", {"name": "a.xlsx"}, "Cannot read .*a.xlsx as a workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:20], {"name": "a.gz"}, "Cannot read .*a.gz"),
    ],
)
def test_faults_name_the_place_and_the_remedy(read, content, layout, message):
    with pytest.raises(DvcosError, match=message):
        read(content, **layout)


cells = st.text(alphabet="ab é,;|'\"\n\r\x85").map(lambda cell: f"x{cell}y")


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;|\t"))
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(written([("text", "label"), *rows], delimiter=separator).encode())
    with warnings.catch_warnings(action="ignore"):  # of labels that look alike
        table = read_test(str(path), Layout(quote="double"))
    assert list(zip(table.texts, table.labels, strict=True)) == rows

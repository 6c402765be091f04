import csv
import gzip
import io
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Labelled
from dvcos_jax.data.sources import read_test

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
    with pytest.raises(DvcosError, match=r"line 3: quotes join 3 lines.*--quote none"):
        read(content)
    assert read(content, quote="none").train.labels == ["a", "b", "a", "b"]
    assert read(content, quote="double").train.labels == ["a", "b"]


def test_stray_quotes_are_found_where_they_swallow_a_whole_class(read):
    content = 'label,text\na,"great\nb,bad\nb,awful 5"\na,ok\n'
    with pytest.raises(DvcosError, match="line 2: quotes join 3 lines"):
        read(content)
    assert read(content + 'c,"quoted, with reason"\n').train.labels == ["a", "a", "c"]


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
        ("text,label\n'a','x'\n'b','y'\n", {}, "single quotes.*--quote single"),
        (CLEAN.encode("utf-16-le"), {"encoding": "latin-1"}, "line 1: the text is not latin-1"),
        ("text,label\n", {}, "a.csv is empty below its header"),
        ("good film,pos\n", {}, "line 1: no column .*'good film', 'pos'.*--text"),
        ("text,review,label\na,b,c\n", {}, "could be 'text' and 'review'.*--text"),
        ("text,label,label\na,b,c\n", {}, "2 and 3 have the same name, 'label'.*Rename"),
        ("text;stars\na;1\n", {}, "for the label.*'text', 'stars'.*--label"),
        (CLEAN, {"label": "y"}, "no column 'y'"),
        (CLEAN, {"label": "text"}, "both text and label"),
        (CLEAN + "good, bad,pos\n", {}, "line 6: the row has 3 fields and the header names 2"),
        (CLEAN + "cut short", {}, "line 6: the row has 1 of the header's 2 fields"),
        (CLEAN + '"never closed,a\nb,c\n', {}, "line 6: a quote is not closed"),
        (CLEAN.encode("latin-1"), {}, "line 2: the text is not utf-8.*--encoding"),
        (CLEAN, {"encoding": "klingon"}, "--encoding klingon is unknown"),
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

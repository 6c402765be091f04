import pandas as pd
import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.classes import as_classes, read_classes
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_corpus

DESCRIBED = {"billing": "invoices, refunds", "HR": ""}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "billing\tinvoices, refunds\n\nHR\n"),
        ("classes.txt", "name,description\nbilling,invoices, refunds\nHR\n"),
        ("classes.csv", '\ufeffbilling,"invoices, refunds"\r\nHR,\r\n'),
        ("classes.json", '{"billing": "invoices, refunds", "HR": ""}'),
        ("classes.csv", "Description;Class\ninvoices, refunds;billing\n;HR\n"),
        ("classes.csv", 'Our queues,\n,\nname,description\nbilling,"invoices, refunds"\nHR,\n'),
        (
            "classes.jsonl",
            '{"name": "billing", "description": "invoices, refunds"}\n{"name": "HR"}',
        ),
    ],
)
def test_each_way_to_write_the_list(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    assert read_classes(str(tmp_path / name), Layout()) == DESCRIBED


def test_a_class_may_be_called_description(tmp_path):
    (tmp_path / "classes.txt").write_text("entity\tthings\ndescription\twhy\nhuman\tpeople\n")
    found = read_classes(str(tmp_path / "classes.txt"), Layout())
    assert found == {"entity": "things", "description": "why", "human": "people"}


@pytest.mark.parametrize(
    "text", ["label,notes\na,\nb,", "Queue name,What it covers\na,\nb,", "id,name\n1,a\n2,b"]
)
def test_an_unusual_header_is_no_class(tmp_path, text):
    (tmp_path / "classes.csv").write_text(text)
    with pytest.warns(DvcosWarning, match="is read as a header"):
        assert read_classes(str(tmp_path / "classes.csv"), Layout()) == {"a": "", "b": ""}


def test_a_column_of_pandas_gives_its_index_or_its_values():
    assert as_classes(pd.Series(DESCRIBED), exact=False) == DESCRIBED
    assert [*as_classes(pd.Series([*DESCRIBED]), exact=False)] == [*DESCRIBED]


def test_a_comma_in_a_plain_list_is_part_of_the_name(tmp_path):
    (tmp_path / "classes.txt").write_text("Cards, lost\nCards, new\n")
    assert [*read_classes(str(tmp_path / "classes.txt"), Layout())] == ["Cards, lost", "Cards, new"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("billing,a\nHR,b\nBilling,c\n", r"line 3: 'Billing' is the class 'billing' again"),
        ("billing,a\n,b\n", "line 2: a class has no name"),
        ("billing,a,b\nHR,c,d\n", "line 1: the row has more than a name and a description"),
        ("billing\n", "lists 1 of the two or more"),
    ],
)
def test_a_faulty_list(tmp_path, text, message):
    (tmp_path / "classes.csv").write_text(text)
    with pytest.raises(DvcosError, match=message):
        read_classes(str(tmp_path / "classes.csv"), Layout())


@pytest.mark.parametrize(
    "classes", ["ab", 2, [["a"], ["b"]], {"a": 1, "b": 2}, pd.DataFrame({"a": [1], "b": [2]})]
)
def test_faulty_classes_in_python(classes):
    with pytest.raises(DvcosError, match="`classes`"):
        as_classes(classes, exact=False)


def read(folder, *texts, declared=DESCRIBED, **flags):
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return read_corpus(list(map(str, paths)), None, None, Layout(**flags), declared=declared)


def test_a_text_with_and_without_a_label_counts_once_as_labelled(tmp_path):
    corpus = read(tmp_path, "text\none\ntwo\nthree\n", "text,label\ntwo,Billing\nthree,\n")
    assert (list(corpus.train.texts), corpus.train.labels) == (["two"], ["billing"])
    assert set(corpus.unlabeled) == {"one", "three"}


def test_a_label_outside_the_list_names_its_row_and_the_nearest_class(tmp_path):
    with pytest.raises(DvcosError, match=r"0.csv, line 3: .*'biling'.* nearest is 'billing'"):
        read(tmp_path, "text,label\none,HR\ntwo,biling\n")


def test_labels_under_another_name_are_not_passed_over(tmp_path):
    first, second = "text,label\none,HR\ntwo,billing\n", "text,queue\nthree,HR\n"
    with pytest.raises(DvcosError, match=r"1.csv has no column of labels, but 'queue' seems"):
        read(tmp_path, first, second, declared=None)
    with pytest.warns(DvcosWarning, match="'queue' seems to hold some"):
        read(tmp_path, first, second)
    with pytest.raises(DvcosError, match="no column 'lable'"):
        read(tmp_path, "text\none\n", "text,label,picked\none,HR,at random\n", label="lable")


def test_a_round_is_read_beside_a_pool_of_plain_lines(tmp_path):
    done = "text,label,picked\none,HR,as uncertain\ntwo,,at random\n"
    corpus = read(tmp_path, "one\ntwo\n", done, format="lines")
    assert (corpus.train.labels, list(corpus.unlabeled)) == (["HR"], ["two"])


def test_among_declared_tags_an_empty_cell_is_unlabelled(tmp_path):
    corpus = read(tmp_path, "text,label\none,HR;billing\ntwo,\nthree,[]\n", tag_separator=";")
    assert (corpus.train.labels, list(corpus.unlabeled)) == ([("HR", "billing"), ()], ["two"])

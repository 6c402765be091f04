import pytest

from dvcos_jax import DvcosError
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


@pytest.mark.parametrize("classes", ["ab", 2, [["a"], ["b"]], {"a": 1, "b": 2}])
def test_faulty_classes_in_python(classes):
    with pytest.raises(DvcosError, match="`classes`"):
        as_classes(classes, exact=False)


def read(folder, *texts):
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return read_corpus(list(map(str, paths)), None, None, Layout(), declared=DESCRIBED)


def test_a_text_with_and_without_a_label_counts_once_as_labelled(tmp_path):
    corpus = read(tmp_path, "text\none\ntwo\nthree\n", "text,label\ntwo,Billing\nthree,\n")
    assert (list(corpus.train.texts), corpus.train.labels) == (["two"], ["billing"])
    assert set(corpus.unlabeled) == {"one", "three"}


def test_a_label_outside_the_list_names_its_row_and_the_nearest_class(tmp_path):
    with pytest.raises(DvcosError, match=r"0.csv, line 3: .*'biling'.* nearest is 'billing'"):
        read(tmp_path, "text,label\none,HR\ntwo,biling\n")

import errno
import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError
from dvcos_jax.data import tables
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_corpus

TEXTS = st.lists(st.text("a \n\r\0é\udcff😀", max_size=6), max_size=8)


@given(TEXTS, TEXTS, st.integers(0, 20))
def test_spooled_texts_are_the_list(first, second, room):
    with mock.patch.object(tables, "_IN_MEMORY", room):
        texts = tables.concat_texts(
            tables.spool_texts(iter(first)), ["b"], tables.spool_texts(iter(second))
        )
    expected = [*first, "b", *second]
    assert list(texts) == expected
    assert (texts[-1], list(texts[1:3])) == (expected[-1], expected[1:3])
    assert list(tables.take_texts(texts, [len(first), 0])) == ["b", expected[0]]


@pytest.mark.parametrize("name", ["large.jsonl", pytest.param("large.csv", marks=pytest.mark.slow)])
def test_a_large_file_is_never_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "_IN_MEMORY", 10_000)
    text, path = "word " * 2000, tmp_path / name
    rows = [{"id": f"r{i}", "text": f"{text}{i}", "label": i % 2} for i in range(2000)]
    table = ["id,text,label", *(",".join(map(str, row.values())) for row in rows)]
    path.write_text("\n".join(table if name == "large.csv" else map(json.dumps, rows)))
    (small := tmp_path / f"small{path.suffix}").write_text(
        "\n".join(path.read_text().split("\n")[:3])
    )
    read_corpus(str(small), None, None, Layout())  # The reader's imports are not the file's memory.
    (more := tmp_path / f"more{path.suffix}").write_text(path.read_text().replace("word", "term"))
    tracemalloc.start()
    corpus = read_corpus(str(path), None, str(more), Layout(id="id"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert corpus.train.texts[1999] == f"{text}1999"
    assert corpus.unlabeled[1999] == f"{text}1999".replace("word", "term")
    assert (corpus.train.ids[1999], corpus.train.labels[1999]) == ("r1999", "1")


def test_a_full_disk_names_the_remedy(monkeypatch):
    monkeypatch.setattr(tables, "_IN_MEMORY", 0)
    full = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(tables.tempfile, "TemporaryFile", full)
    with pytest.raises(DvcosError, match=r"No space left.*TMPDIR"):
        tables.spool_texts(["a", "b"])

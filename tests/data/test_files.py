"""A text far over the limit is refused before it is in memory, whatever it is packed in."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import tracemalloc
import zipfile
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.data import files
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.formats import folders, open_table

LONG = b"a" * 4_000_000
LINES = (b"a" * 999 + b"\n") * 4000


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(files, "LONGEST_ROW", 20_000)
    monkeypatch.setattr(files, "PIECE", 4000)
    monkeypatch.setattr(folders, "MAX_CHARACTERS", 10_000)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["HERE"])
    book.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as small:
        return zipped({name: small.read(name).replace(b"HERE", LONG) for name in small.namelist()})


def parquet():
    pyarrow.parquet.write_table(pa.table({"text": [LONG.decode()]}), file := io.BytesIO())
    return file.getvalue()


FILES = {
    "a.txt": lambda: LONG,
    "a.gz": partial(gzip.compress, LONG),
    "a.bz2": partial(bz2.compress, LONG),
    "a.xz": partial(lzma.compress, LONG, preset=0),
    "a.csv": lambda: b"text,label\n" + LONG,
    "lines.csv": lambda: b'text,label\n"' + LINES,
    "a.jsonl": lambda: b'{"text": "' + LONG,
    "lines.json": lambda: b'[\n{"text": "' + LINES,
    "a.zip": partial(zipped, {"a.txt": LONG}),
    "bzip2.zip": partial(zipped, {"a.txt": LONG}, zipfile.ZIP_BZIP2),
    "classes.zip": partial(zipped, {"x/1": b"a", "y/2": LINES}),
    "classes.tgz": partial(tarred, {"x/1": b"a", "y/2": LONG}),
    "a.xlsx": workbook,
    "a.parquet": parquet,
}


@pytest.mark.parametrize("name", FILES)
def test_a_huge_text_is_refused_unread(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name]())
    tracemalloc.start()
    try:
        with pytest.raises(DvcosError, match=f"{name}.*limit.* characters"):
            list(open_table(str(path), Layout()).rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(LONG) / 4


def test_a_table_on_one_line_may_be_longer_than_a_text(tmp_path):
    texts = ["é" * 9000, '"' * 9000, *["fine"] * 9000]
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": text} for text in texts]))
    assert [row.cells[0] for row in open_table(str(path), Layout()).rows] == texts


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_that_end_near_a_pieces_end_stay_whole(tmp_path, end):
    texts = ["a" * size for size in (*range(3997, 4002), *range(7997, 8002))]
    (path := tmp_path / "a.txt").write_bytes(end.join(texts).encode())
    assert [row.cells[0] for row in open_table(str(path), Layout()).rows] == texts


def test_a_large_table_in_an_archive_is_read(tmp_path):
    for name, pack in (("a.zip", zipped), ("a.tgz", tarred)):
        (path := tmp_path / name).write_bytes(pack({"a.csv": b"text\n" + b"fine\n" * 9000}))
        assert len(list(open_table(str(path), Layout()).rows)) == 9000

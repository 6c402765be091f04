import gc
import hashlib
import io
import json
import lzma
import tarfile
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from dvcos_jax import DvcosError
from dvcos_jax.data import benchmarks
from dvcos_jax.data.benchmarks import Source, locate
from dvcos_jax.data.tables import Labelled
from dvcos_jax.multitask import benchmarks as course

IMDB_FILES = {
    "aclImdb/test/pos/0_9.txt": "test pos",
    "aclImdb/test/neg/0_1.txt": "test neg",
    "aclImdb/train/urls_pos.txt": "not a review",
    "aclImdb/train/pos/10_8.txt": "ten\x85<br />",
    "aclImdb/train/pos/2_7.txt": "two",
    "aclImdb/train/neg/3_1.txt": "three",
    "aclImdb/train/unsup/0_0.txt": "no label",
}
POLARITY_FILES = {"pos/cv999_1": "c", "neg/cv100_2": "b", "neg/cv099_3": "a"}


def write_tar(path, files):
    with tarfile.open(path, f"w:{path.suffix[1:]}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


@pytest.fixture
def server(tmp_path):
    """A folder, and the loopback address that serves it."""
    (folder := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture(autouse=True)
def tiny_local_benchmarks(tmp_path, monkeypatch, server):
    monkeypatch.setenv("DVCOS_DATA", str(tmp_path))
    monkeypatch.setenv("DVCOS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("IMDB", "POLARITY", "NEWSGROUPS"):
        source = getattr(benchmarks, name)
        monkeypatch.setattr(benchmarks, name, replace(source, url=f"{server[1]}/{source.name}"))
    sizes = dict.fromkeys(benchmarks.IMDB_SIZES, 1) | {"train/pos": 2}
    monkeypatch.setattr(benchmarks, "IMDB_SIZES", sizes)
    monkeypatch.setattr(benchmarks, "POLARITY_SIZES", {"neg": 2, "pos": 1})


@pytest.mark.parametrize("name", ["aclImdb_v1.tar.gz", "aclImdb.tar.xz"])
def test_imdb_is_read_by_file_number(tmp_path, name):
    write_tar(tmp_path / name, IMDB_FILES)
    corpus = benchmarks.imdb()
    assert corpus.train == Labelled(["two", "three", "ten\x85<br />"], ["pos", "neg", "pos"])
    assert corpus.test == Labelled(["test neg", "test pos"], ["neg", "pos"])
    assert corpus.unlabeled == ["no label"]


def test_polarity_has_the_same_folds_in_both_packings(tmp_path):
    lines = "".join(json.dumps({"id": k, "text": v}) + "\n" for k, v in POLARITY_FILES.items())
    (tmp_path / "polarity-v2.jsonl.xz").write_bytes(lzma.compress(lines.encode()))
    copy = benchmarks.polarity()
    (tmp_path / "polarity-v2.jsonl.xz").unlink()
    files = {f"txt_sentoken/{name}.txt": text for name, text in POLARITY_FILES.items()}
    write_tar(tmp_path / "review_polarity.tar.gz", files)
    assert benchmarks.polarity() == copy
    assert (copy.train, copy.folds) == (Labelled(["a", "b", "c"], ["neg", "neg", "pos"]), [0, 1, 9])


def test_newsgroups_lose_their_headers_and_the_other_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks, "NEWSGROUPS_SIZES", {"train": 2, "test": 1})
    posts = ["train/sci.crypt/10", "train/sci.crypt/9", "train/sci.med/1", "test/alt.atheism/3"]
    files = {f"20news-bydate-{name}": f"From: x\n\n{name}\n\nbye" for name in posts}
    write_tar(tmp_path / "20news-bydate.tar.gz", files)
    corpus = benchmarks.newsgroups()
    assert corpus.train == Labelled([f"{name}\n\nbye" for name in posts[1::-1]], ["sci.crypt"] * 2)
    assert corpus.test.ids == ["alt.atheism/3"]


@pytest.mark.parametrize("name", ["aclImdb_v1.tar.gz", "aclImdb.tar.xz"])
@pytest.mark.parametrize("kept", [0, 40, 200])
def test_a_truncated_archive_is_named(tmp_path, name, kept):
    write_tar(path := tmp_path / name, IMDB_FILES)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DvcosError, match=f"{name} is damaged"):
        benchmarks.imdb()


def test_an_archive_that_lacks_reviews_is_refused(tmp_path):
    write_tar(tmp_path / "aclImdb_v1.tar.gz", dict(list(IMDB_FILES.items())[1:]))
    with pytest.raises(DvcosError, match="test/pos has 0 texts, not 1"):
        benchmarks.imdb()


def test_a_download_is_checked_and_cached(tmp_path, server):
    folder, address = server
    source = Source("a.tgz", f"{address}/a.tgz", hashlib.sha256(b"right").hexdigest())
    (folder / "a.tgz").write_bytes(b"wrong")
    with pytest.raises(DvcosError, match="does not have the SHA-256"):
        locate(source)
    assert not list((tmp_path / "cache").iterdir())
    (folder / "a.tgz").write_bytes(b"right")
    assert locate(source) == tmp_path / "cache" / "a.tgz"
    (folder / "a.tgz").unlink()
    assert locate(source).read_bytes() == b"right"


@pytest.mark.filterwarnings("ignore:unclosed:ResourceWarning")  # pooch leaves a 404 open
def test_a_file_that_is_known_by_its_git_id_is_checked_and_cached(tmp_path, server):
    """The id is what `git hash-object` prints for these bytes."""
    blob = "ce013625030ba8dba906f756967f9e9ca394464a"
    source = Source("a.csv", f"{server[1]}/a.csv", None, git_blob=blob)
    (served := server[0] / "a.csv").write_bytes(b"hello\r\n")
    with pytest.raises(DvcosError, match=f"does not have the git id {blob}"):
        locate(source)
    assert not list((tmp_path / "cache").iterdir())
    served.write_bytes(b"hello\n")
    assert locate(source).read_bytes() == b"hello\n"
    served.unlink()
    assert locate(source) == tmp_path / "cache/a.csv"


def test_every_course_file_comes_from_the_commit_that_matches_its_hash():
    files = [source for name, source in course.SOURCES.items() if name != "yelp"]
    commit = "7ac8260577fc12a86c7aaf38918056c30054ef39"
    assert [f.url.endswith(f"/{commit}/data/{f.name}") for f in files] == [True] * 8


def test_without_the_file_the_message_says_where_to_put_it(tmp_path):
    with pytest.raises(DvcosError, match=r"aclImdb_v1\.tar\.gz yourself.*DVCOS_DATA") as caught:
        benchmarks.imdb()
    assert f"put it in {tmp_path / 'cache'}" in str(caught.value)
    del caught
    gc.collect()


def test_the_demo_has_six_subjects_and_no_text_on_both_sides(docstrings):
    sizes = Counter(docstrings.train.labels + docstrings.test.labels)
    assert (len(sizes), min(sizes.values()) > 200, sizes.total() > 2500) == (6, True, True)
    assert not set(docstrings.train.texts) & set(docstrings.test.texts)

"""Reads the named benchmarks straight from their archives."""

import json
import lzma
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.docstrings import demo
from dvcos_jax.data.downloads import Source, locate
from dvcos_jax.data.records import Corpus, Labelled
from dvcos_jax.settings.rules import one_of

IMDB = Source(
    name="aclImdb_v1.tar.gz",
    url="https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
    sha256="c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
    copies=("aclImdb.tar.xz",),
)
IMDB_SIZES = {
    "train/neg": 12_500,
    "train/pos": 12_500,
    "train/unsup": 50_000,
    "test/neg": 12_500,
    "test/pos": 12_500,
}
POLARITY = Source(
    name="review_polarity.tar.gz",
    url="https://www.cs.cornell.edu/people/pabo/movie-review-data/review_polarity.tar.gz",
    sha256="fc0dccc2671af5db3c5d8f81f77a1ebfec953ecdd422334062df61ede36b2179",
    copies=("polarity-v2.jsonl.xz",),
)
POLARITY_SIZES = {"neg": 1000, "pos": 1000}
NEWSGROUPS = Source(
    name="20news-bydate.tar.gz",
    url="https://ndownloader.figshare.com/files/5975967",
    sha256="8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
    copies=("newsgroups-six.jsonl.xz",),
)
NEWSGROUPS_SIZES = {"train": 3226, "test": 2147}
# The three pairs of Wang and Manning 2012.
NEWSGROUP_PAIRS = {
    "athr": ("alt.atheism", "talk.religion.misc"),
    "xgraph": ("comp.windows.x", "comp.graphics"),
    "bbcrypt": ("rec.sport.baseball", "sci.crypt"),
}


def imdb() -> Corpus:
    """Loads IMDB (Maas et al. 2011) by file number, which keeps one film's reviews together."""
    path = locate(IMDB)
    with _reading(path, IMDB):
        reviews = sorted(
            (int(match[3]), match[2], match[1], text)
            for match, text in _members(path, r"aclImdb/((\w+/\w+)/(\d+)_\d+)\.txt")
        )
        _check_sizes(Counter(folder for _, folder, _, _ in reviews), IMDB_SIZES)

    def part(*folders: str) -> Labelled:
        return _labelled((t, f.split("/")[1], name) for _, f, name, t in reviews if f in folders)

    unlabeled = part("train/unsup")
    return Corpus(
        train=part("train/neg", "train/pos"),
        test=part("test/neg", "test/pos"),
        unlabeled=unlabeled.texts,
        unlabeled_ids=unlabeled.ids or [],
    )


def polarity() -> Corpus:
    """Loads Polarity v2.0 (Pang and Lee 2004). Files cv000 to cv099 are the first of ten folds."""
    path = locate(POLARITY)
    name = r"((neg|pos)/cv(\d)\d\d_\d+)"
    with _reading(path, POLARITY):
        if path.name == POLARITY.name:
            found = _members(path, rf"txt_sentoken/{name}\.txt")
        else:
            found = _json_lines(path, name, "{id}")
        reviews = sorted((match[1], match[2], int(match[3]), text) for match, text in found)
        _check_sizes(Counter(label for _, label, _, _ in reviews), POLARITY_SIZES)
    ids, labels, folds, texts = zip(*reviews, strict=True)
    return Corpus(Labelled(list(texts), list(labels), list(ids)), folds=list(folds))


def newsgroups() -> Corpus:
    """Loads six of the 20 Newsgroups (Lang 1995), split by date, headerless, by post number."""
    path = locate(NEWSGROUPS)
    groups = "|".join(re.escape(group) for pair in NEWSGROUP_PAIRS.values() for group in pair)
    name = rf"(train|test)/({groups})/(\d+)"
    with _reading(path, NEWSGROUPS):
        if path.name == NEWSGROUPS.name:
            whole = _members(path, f"20news-bydate-{name}", "latin-1")
            found: Iterable = ((match, text.partition("\n\n")[2]) for match, text in whole)
        else:
            found = _json_lines(path, name, "{split}/{id}")
        posts = sorted((match[1], match[2], int(match[3]), text) for match, text in found)
        _check_sizes(Counter(split for split, _, _, _ in posts), NEWSGROUPS_SIZES)

    def part(split: str) -> Labelled:
        return _labelled((t, group, f"{group}/{n}") for s, group, n, t in posts if s == split)

    return Corpus(part("train"), part("test"))


BENCHMARKS: Mapping[str, Callable[[], Corpus]] = {
    "imdb": imdb,
    "polarity": polarity,
    "newsgroups": newsgroups,
    "demo": demo,
}


def _labelled(rows: Iterable[tuple[str, str, str]]) -> Labelled:
    texts, labels, ids = map(list, zip(*rows, strict=True))
    return Labelled(texts, labels, ids)


def _members(
    path: Path, pattern: str, encoding: str = "utf-8"
) -> Iterator[tuple[re.Match[str], str]]:
    """Yields the match and text of each file in a tar archive whose name matches `pattern`.

    Nothing is unpacked to disk.
    """
    wanted = re.compile(rf"(?:\./)?{pattern}")
    with tarfile.open(path) as archive:
        for member in archive:
            match = wanted.fullmatch(member.name)
            if not match:
                continue
            if file := archive.extractfile(member):
                yield match, file.read().decode(encoding)


def _json_lines(path: Path, pattern: str, name: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yields the match and text of each record in a repacked copy whose name matches `pattern`.

    The copy has a record on each line. `name` is a template, which the record's fields fill in.
    """
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            if match := re.fullmatch(pattern, name.format_map(record)):
                yield match, record["text"]


def _check_sizes(found: Mapping[str, int], expected: Mapping[str, int]) -> None:
    for folder, size in expected.items():
        if found[folder] != size:
            raise ValueError(f"{folder} has {found[folder]:,} texts, not {size:,}")


@contextmanager
def _reading(path: Path, source: Source) -> Iterator[None]:
    """Turns a fault in reading a benchmark's file into an error that says how to replace it."""
    faults = (OSError, EOFError, ValueError, KeyError, tarfile.TarError, lzma.LZMAError, zlib.error)
    try:
        yield
    except faults as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise DvcosError(
            f"{path} is damaged or is not the benchmark ({cause}). "
            f"Remove it, or replace it with {source.url}."
        ) from error


def benchmark_texts(name: str, part: str = "train") -> tuple[list[str], list[Any]]:
    """Returns the texts and the labels of a benchmark, which is downloaded if it is missing.

    >>> texts, labels = benchmark_texts("demo", "test")
    >>> len(texts) == len(labels) > 100
    True

    Args:
      name: one that `dvcos train` takes, such as `"imdb"` or `"polarity"`.
      part: `"train"`, `"test"` or `"unlabeled"`, whose labels are all None.
    """
    one_of(*BENCHMARKS).check("name", name)
    one_of("train", "test", "unlabeled").check("part", part)
    corpus = BENCHMARKS[name]()
    unlabeled = Labelled(corpus.unlabeled, [None] * len(corpus.unlabeled))
    rows = {"train": corpus.train, "test": corpus.test, "unlabeled": unlabeled}[part]
    if rows is None or not len(rows.texts):
        raise DvcosError(f"The benchmark {name} has no {part} texts. Take its 'train' part.")
    return list(rows.texts), list(rows.labels)

"""The named benchmarks, which are read straight from their archives, and the demo corpus.

A benchmark's file is found in `DVCOS_DATA`, in the cache, or at its official source.
"""

import ast
import hashlib
import json
import lzma
import os
import re
import sys
import sysconfig
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import cache_folder
from dvcos_jax.common.progress import say
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.settings.fields import one_of


@dataclass(frozen=True)
class Source:
    """Describes an official download, and names the repacked copies that `DVCOS_DATA` may hold.

    A file is known by its `sha256`, or failing that, by the id that git gives it, its `git_blob`.
    """

    name: str
    url: str
    sha256: str | None
    copies: tuple[str, ...] = ()
    git_blob: str | None = None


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
# Only modules that every distribution ships: Debian, for one, packages tkinter apart.
_DEMO_SUBJECTS = {
    "concurrency": "asyncio concurrent multiprocessing threading queue sched selectors",
    "files": "pathlib shutil tarfile zipfile tempfile gzip bz2 lzma glob fileinput filecmp _pyio",
    "internet": "email http urllib smtplib imaplib ftplib poplib",
    "language": "importlib inspect typing ast dis enum dataclasses functools pkgutil runpy",
    "numbers": "_pydecimal fractions statistics random numbers",
    "testing": "unittest doctest pdb bdb trace traceback timeit",
}
_DEMO_MIN_WORDS = 6
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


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


def imdb() -> Corpus:
    """Loads IMDB (Maas et al. 2011) by file number, which keeps one film's reviews together."""
    path = locate(IMDB)
    with _report_damage(path, IMDB):
        reviews = sorted(
            (int(match[3]), match[2], match[1], text)
            for match, text in _read_tar(path, r"aclImdb/((\w+/\w+)/(\d+)_\d+)\.txt")
        )
        _check_sizes(Counter(folder for _, folder, _, _ in reviews), IMDB_SIZES)

    def part(*folders: str) -> Labelled:
        return _as_labelled((t, f.split("/")[1], name) for _, f, name, t in reviews if f in folders)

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
    with _report_damage(path, POLARITY):
        if path.name == POLARITY.name:
            found = _read_tar(path, rf"txt_sentoken/{name}\.txt")
        else:
            found = _read_json_lines(path, name, "{id}")
        reviews = sorted((match[1], match[2], int(match[3]), text) for match, text in found)
        _check_sizes(Counter(label for _, label, _, _ in reviews), POLARITY_SIZES)
    ids, labels, folds, texts = zip(*reviews, strict=True)
    return Corpus(Labelled(list(texts), list(labels), list(ids)), folds=list(folds))


def newsgroups() -> Corpus:
    """Loads six of the 20 Newsgroups (Lang 1995), split by date, headerless, by post number."""
    path = locate(NEWSGROUPS)
    groups = "|".join(re.escape(group) for pair in NEWSGROUP_PAIRS.values() for group in pair)
    name = rf"(train|test)/({groups})/(\d+)"
    with _report_damage(path, NEWSGROUPS):
        if path.name == NEWSGROUPS.name:
            whole = _read_tar(path, f"20news-bydate-{name}", "latin-1")
            found: Iterable = ((match, text.partition("\n\n")[2]) for match, text in whole)
        else:
            found = _read_json_lines(path, name, "{split}/{id}")
        posts = sorted((match[1], match[2], int(match[3]), text) for match, text in found)
        _check_sizes(Counter(split for split, _, _, _ in posts), NEWSGROUPS_SIZES)

    def part(split: str) -> Labelled:
        return _as_labelled((t, group, f"{group}/{n}") for s, group, n, t in posts if s == split)

    return Corpus(part("train"), part("test"))


def demo() -> Corpus:
    """Labels the standard library's docstrings by subject, and holds out one in five by hash."""
    library = Path(sysconfig.get_path("stdlib"))
    subject_of = {
        text: (subject, name)
        for subject, modules in _DEMO_SUBJECTS.items()
        for module in modules.split()
        for name, text in _find_docstrings(library, module)
        if len(text.split()) >= _DEMO_MIN_WORDS
    }
    if {subject for subject, _ in subject_of.values()} != set(_DEMO_SUBJECTS):
        raise DvcosError(
            f"The demo reads the standard library's .py files, and {library} lacks them. "
            f"Use a Python that ships its sources, or train on a CSV file."
        )
    subjects, names = map(list, zip(*subject_of.values(), strict=True))
    everything = Labelled(list(subject_of), subjects, names)
    held_out = [zlib.crc32(text.encode(errors="replace")) % 5 == 0 for text in everything.texts]
    return Corpus(
        train=everything.take(i for i, out in enumerate(held_out) if not out),
        test=everything.take(i for i, out in enumerate(held_out) if out),
    )


BENCHMARKS: Mapping[str, Callable[[], Corpus]] = {
    "imdb": imdb,
    "polarity": polarity,
    "newsgroups": newsgroups,
    "demo": demo,
}


def locate(source: Source) -> Path:
    """Returns the file's path. A download is checked against its hash and cached."""
    if folder := os.environ.get("DVCOS_DATA"):
        for name in (source.name, *source.copies):
            if (path := Path(folder, name).expanduser()).is_file():
                return path
    return _download(source, folder)


def _download(source: Source, folder: str | None) -> Path:
    """Returns the cached file, fetching it if need be. `folder` is `DVCOS_DATA`, for messages."""
    import pooch

    cache = cache_folder()
    looked = f"DVCOS_DATA ({folder}) does not hold it" if folder else "DVCOS_DATA is not set"
    remedy = (
        f"Download {source.url} yourself and put it in {cache}, or in a folder named by DVCOS_DATA."
    )
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty())
    try:
        if source.git_blob:
            return _retrieve_blob(source, cache / source.name, download)
        known_hash = f"sha256:{source.sha256}"
        return Path(pooch.retrieve(source.url, known_hash, source.name, cache, downloader=download))
    except OSError as error:
        raise DvcosError(
            f"Cannot get {source.name}: {looked}, and the download failed "
            f"({error.strerror or type(error).__name__}). {remedy}"
        ) from error
    except ValueError as error:
        expected = f"git id {source.git_blob}" if source.git_blob else f"SHA-256 {source.sha256}"
        raise DvcosError(
            f"The download of {source.name} does not have the {expected}, so it was discarded. "
            f"{remedy}"
        ) from error


def _retrieve_blob(source: Source, path: Path, download: Callable[..., object]) -> Path:
    """Does what `pooch.retrieve` does, for a kind of hash that pooch lacks."""
    if path.is_file() and _git_blob(path) == source.git_blob:
        return path
    say(f"Downloading {source.url} to {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as staging:
        staged = Path(staging, path.name)
        download(source.url, str(staged), None)
        if _git_blob(staged) != source.git_blob:
            raise ValueError(source.url)
        return staged.replace(path)


def _git_blob(path: Path) -> str:
    """Returns what `git hash-object` prints for the file."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _as_labelled(rows: Iterable[tuple[str, str, str]]) -> Labelled:
    texts, labels, ids = map(list, zip(*rows, strict=True))
    return Labelled(texts, labels, ids)


def _read_tar(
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


def _read_json_lines(path: Path, pattern: str, name: str) -> Iterator[tuple[re.Match[str], str]]:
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
def _report_damage(path: Path, source: Source) -> Iterator[None]:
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


def _find_docstrings(library: Path, module: str) -> Iterator[tuple[str, str]]:
    """Yields the "file:line" and the text of each docstring of a module, without importing it."""
    for path in sorted([*library.glob(f"{module}.py"), *library.glob(f"{module}/**/*.py")]):
        if "test" in path.relative_to(library).parts:
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, _DOCUMENTED) and (text := ast.get_docstring(node)):
                yield f"{path.relative_to(library).as_posix()}:{getattr(node, 'lineno', 1)}", text

"""Builds the demo corpus: the docstrings of Python's standard library, labelled by subject."""

import ast
import sysconfig
import zlib
from collections.abc import Iterator
from pathlib import Path

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.records import Corpus, Labelled

# Only modules that every distribution ships: Debian, for one, packages tkinter apart.
SUBJECTS = {
    "concurrency": "asyncio concurrent multiprocessing threading queue sched selectors",
    "files": "pathlib shutil tarfile zipfile tempfile gzip bz2 lzma glob fileinput filecmp _pyio",
    "internet": "email http urllib smtplib imaplib ftplib poplib",
    "language": "importlib inspect typing ast dis enum dataclasses functools pkgutil runpy",
    "numbers": "_pydecimal fractions statistics random numbers",
    "testing": "unittest doctest pdb bdb trace traceback timeit",
}
MIN_WORDS = 6
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def demo() -> Corpus:
    """Collects this Python's distinct docstrings, and holds out one in five by its text's hash."""
    library = Path(sysconfig.get_path("stdlib"))
    subject_of = {
        text: (subject, name)
        for subject, modules in SUBJECTS.items()
        for module in modules.split()
        for name, text in _docstrings(library, module)
        if len(text.split()) >= MIN_WORDS
    }
    if {subject for subject, _ in subject_of.values()} != set(SUBJECTS):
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


def _docstrings(library: Path, module: str) -> Iterator[tuple[str, str]]:
    """Yields the "file:line" and the text of each docstring of a module, without importing it."""
    for path in sorted([*library.glob(f"{module}.py"), *library.glob(f"{module}/**/*.py")]):
        if "test" in path.relative_to(library).parts:
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, _DOCUMENTED) and (text := ast.get_docstring(node)):
                yield f"{path.relative_to(library).as_posix()}:{getattr(node, 'lineno', 1)}", text

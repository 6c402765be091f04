"""Warns of labels and columns that can be read, but may not mean what the user intends.

Files and Python lists meet the same checks here. Only the wording of the remedy differs.
"""

import re
import shlex
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import chain
from typing import NamedTuple

from dvcos_jax.common.errors import DvcosWarning, listed
from dvcos_jax.data.cells import cell
from dvcos_jax.data.formulas import unguarded
from dvcos_jax.data.records import Row, Table, as_text
from dvcos_jax.data.spellings import plain_value


class DoubtfulLabelWarning(DvcosWarning):
    """Warns of doubtful labels. It has its own class so that `fit` need not repeat a reader's."""


class Remedies(NamedTuple):
    """Holds the advice that a warning gives on how to change the reading of labels.

    In each, `{shell}` and `{quoted}` stand for the label or the separator.
    """

    for_missing: str
    for_tags: str | None  # None where a text takes only one label
    for_numbers: str = "give the task the kind regression"


IN_A_FILE = Remedies(
    "Pass --missing-label={shell}", "pass --tag-separator {quoted}", "train with --numeric"
)
IN_A_TASKS_FILE = Remedies(
    "Write missing_label = {quoted} in its task, or pass --missing-label={shell} to evaluate,", None
)
IN_PYTHON = Remedies(
    "Give None in its place", "give a list of tags, split at {quoted}", "use DocRegressor"
)
IN_A_TASK = Remedies("Leave those rows out", None)

# What data sets, R, pandas, spreadsheets and databases write where there is no label.
_PLACEHOLDERS = {"-", "--", "?", "-1", "-100", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n"}
_DECIMAL_COMMA = re.compile(r"[^,\d]*(\d+),(\d+)[^,\d]*")  # as in 0,5 or 1,5 %
_TEXT_COLUMNS = {"title", "subject", "headline", "summary", "description", "abstract"}
_SAMPLED_ROWS = 200
_MANY_NUMBERS = 10


def already_reported() -> AbstractContextManager[None]:
    """Silences the warnings about labels that a file's reader has given."""
    return warnings.catch_warnings(action="ignore", category=DoubtfulLabelWarning)


def warn_of_doubtful_labels(source: str, labels: Iterable[Hashable], remedies: Remedies) -> None:
    """Warns of labels that are spelled alike, or look like placeholders, joined tags or amounts."""
    distinct = sorted(set(labels), key=lambda label: (as_text(label), type(label).__name__))
    doubts = chain(
        _alike_spellings(distinct),
        _placeholders(distinct, remedies.for_missing),
        _joined_tags([label for label in distinct if isinstance(label, str)], remedies.for_tags),
        _numbers(distinct, remedies.for_numbers),
    )
    for doubt in doubts:
        warnings.warn(f"{source}: {doubt}", DoubtfulLabelWarning, stacklevel=4)


def warn_of_alike_labels(source: str, labels: Iterable[str]) -> None:
    """Gives only the first of those warnings, for files that have each had them all."""
    for doubt in _alike_spellings([*sorted(set(labels))]):
        warnings.warn(f"{source}: {doubt}", DoubtfulLabelWarning, stacklevel=4)


def warn_of_unused_texts(table: Table, rows: list[Row], texts: list[int], others: set[int]) -> None:
    """Names the columns of prose that are not among those of the `texts`, or of `others`."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    unused = [
        name
        for place, name in enumerate(table.header)
        if name and place not in {*texts, *others} and _holds_prose(name, sample, place)
    ]
    if unused:
        used = [table.header[place] for place in texts]
        flags = " ".join(f"--text {shlex.quote(name)}" for name in (*unused[:3], *used))
        message = (
            f"{table.where}: the texts come from {listed(used)}, and the text in {listed(unused)} "
            f"is not used. To join them, pass {flags}."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _alike_spellings(labels: list[Hashable]) -> Iterator[str]:
    """Yields a warning if some labels differ only in what `_gist` removes."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[_gist(as_text(label))].append(label)
    if alike := [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        yield (
            f"labels are kept as typed, so these are different classes: "
            f"{'; '.join(alike[:10])}. If they mean the same, spell them the same."
        )


def _gist(label: str) -> str:
    """Returns the label without its case, spacing, invisible characters and final full stop."""
    label = unicodedata.normalize("NFKC", unguarded(label)).casefold()
    label = "".join(c for c in label if unicodedata.category(c) != "Cf")
    label = re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", label)
    return " ".join(label.split()).removesuffix(".0").rstrip(".")


def _placeholders(labels: list[Hashable], remedy: str) -> Iterator[str]:
    """Yields a warning for each label, such as "n/a", that probably means "no label"."""
    if len(labels) <= 2:  # With two classes, such as -1 and 1, neither can be a placeholder.
        return
    written = {label: plain_value(as_text(label)).lower() for label in labels}
    suspects = set(_PLACEHOLDERS)
    if any(re.fullmatch(r"-\d+", text) for text in set(written.values()) - suspects):
        suspects -= {"-1", "-100"}  # They lie on a scale, as from -2 to 2.
    if "+" in written.values():
        suspects -= {"-", "--"}
    for label, text in written.items():
        if text in suspects:
            how = _filled(remedy, as_text(label))
            yield f"the label {label!r} is read as a class. {how} if it marks unlabelled rows."


def _numbers(labels: list[Hashable], remedy: str) -> Iterator[str]:
    """Yields a warning if there are many labels, and nearly all are numbers.

    Numbers that count up from 0 or 1 with no gap are the usual names of classes.
    """
    numbers = []
    for label in labels:
        with suppress(ValueError):
            numbers.append(float(as_text(label).replace(",", ".")))
    count = len(numbers)
    are_names = sorted(numbers) in (list(range(count)), list(range(1, count + 1)))
    if count > max(_MANY_NUMBERS, 0.9 * len(labels)) and not are_names:
        yield f"{count:,} numbers are each read as a class. To predict a number, {remedy}."


def _filled(remedy: str, value: str) -> str:
    """Fills a label or a separator into one of the `Remedies`."""
    return remedy.format(shell=shlex.quote(value), quoted=f"'{value}'")


def _joined_tags(labels: list[str], remedy: str | None) -> Iterator[str]:
    """Yields a warning for the first mark, if any, that seems to join several tags in a label."""
    if remedy is None:
        return
    for mark in ",;|#/ ":
        if mark == "," and _are_decimal(labels):
            continue
        if joined := _joined_by(mark, labels):
            how = _filled(remedy, mark)
            yield f"{joined[0]!r} is read as one class. If it is several tags, {how}."
            return


def _are_decimal(labels: list[str]) -> bool:
    """Whether the commas in these labels are decimal commas, and not between numbered tags.

    Tags such as 1,2 and 2,3 have several endings, and each of their numbers is a label alone too.
    """
    numbers = [_DECIMAL_COMMA.fullmatch(label) for label in labels if "," in label]
    if not all(numbers):
        return False
    parts = [number.groups() for number in numbers if number]
    several_endings = len({ending for _, ending in parts}) > 1
    return not (several_endings and set(chain.from_iterable(parts)) <= set(labels))


def _joined_by(mark: str, labels: list[str]) -> list[str]:
    """Returns the labels that `mark` splits into parts which other labels have too."""
    parts = {label: {p.strip("[]{} ") for p in label.split(mark)} - {""} for label in labels}
    split = [label for label in labels if len(parts[label]) > 1]
    if mark in "/ ":  # Both are common within a name, so they need more evidence.
        whole = set(labels)
        joined = [label for label in split if parts[label] <= whole]
        return joined if len(joined) > 1 else []
    uses = Counter(chain.from_iterable(parts.values()))
    return [label for label in split if any(uses[part] > 1 for part in parts[label])]


def _holds_prose(name: str, rows: Collection[Row], place: int) -> bool:
    """Whether a column holds prose: it has several words a cell, and seldom repeats a cell.

    A column with a name such as "title" counts if it holds any text at all.
    """
    texts = [text for row in rows if isinstance(text := cell(row, place), str) and text.strip()]
    if not texts:
        return False
    if name.casefold() in _TEXT_COLUMNS:
        return True
    words = sum(len(re.findall(r"(?<!\S)[^\W\d_]|[\u0e00-\u9fff]{2}", t[:200])) for t in texts)
    return words >= 3 * len(texts) and len(set(texts)) > len(texts) / 4

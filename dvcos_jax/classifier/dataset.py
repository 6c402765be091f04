"""The `Dataset` that a fit learns from, and how it is read from arguments or from a corpus."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.class_names import describe_classes
from dvcos_jax.classifier.classification import find_classes
from dvcos_jax.classifier.regression import find_bands
from dvcos_jax.classifier.targets import Labels, Targets
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import (
    Texts,
    as_column,
    as_declared_tags,
    as_many_texts,
    as_numbers,
    as_tag_lists,
    as_training_tags,
    as_uncertain,
    as_weights,
    column_names,
    remembered_columns,
)
from dvcos_jax.data.classes import as_classes
from dvcos_jax.data.copies import Hashes, Order, order_of
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import COLUMN_BREAK, Corpus, Labelled
from dvcos_jax.docvec.model import document_ids
from dvcos_jax.settings.estimators import SupervisedSettings, reads_unlabelled
from dvcos_jax.text.categories import CategoryColumns

_TO_TELL_COLUMNS = 5000  # texts


@dataclass(frozen=True, eq=False)
class Dataset:
    """The training data, row by row.

    `ids` and `texts` cover `unlabeled` too, after `X`. Where the classes are declared, `texts` ends
    with one for each, which `describe_classes` gives. Those train as labelled texts do, but are
    never held out, and are no documents of the model.
    """

    texts: Sequence[str]
    ids: list[Any]
    labels: Labels
    has_label: np.ndarray  # A label may say that no tag applies.
    weights: np.ndarray | None  # with a mean of 1 over the labelled texts; `None` if all are alike
    groups: list[Any]
    is_uncertain: np.ndarray  # whether `select` picked the text as a hard one
    rows: list[int]  # the texts' places in `X`
    columns: dict[str, Any] = field(default_factory=dict)  # see `Layout.remembered`

    @property
    def size(self) -> int:
        """The number of the user's texts."""
        return len(self.ids)

    @property
    def described(self) -> int:
        """The number of declared classes."""
        return len(self.texts) - self.size

    @cached_property
    def categories(self) -> CategoryColumns:
        if (width := width_of(self.texts[: self.size])) == 1:
            return CategoryColumns(width)
        rows = self.order.firsts[:: len(self.order.firsts) // _TO_TELL_COLUMNS + 1]
        return CategoryColumns.find(tables.take_texts(self.texts, rows.tolist()), width)

    @cached_property
    def prose(self) -> Sequence[str]:
        return self.categories.prose(self.texts)

    @cached_property
    def examples(self) -> np.ndarray:
        """The rows that the regressions learn from: the labelled, and then the descriptions."""
        return np.append(self.labelled, np.arange(self.size, len(self.texts)))

    def of_examples(self, targets: Targets) -> Targets:
        """Takes the labelled rows of `targets`, and gives each description its class."""
        matrix, exclusive, weights = own = targets.take(self.labelled)
        if not self.described:
            return own
        described = sparse.eye_array(self.described, format="csr", dtype=matrix.dtype)
        weights = None if weights is None else np.append(weights, np.ones(self.described))
        return Targets(sparse.vstack([matrix, described], format="csr"), exclusive, weights)

    def distinct_unlabelled(self) -> np.ndarray:
        """Returns a row for each text and its copies, sorted by text, unless one is labelled."""
        rows, families = self.order.firsts, self.families
        rows = rows[(rows < self.size) & ~np.isin(families[rows], families[self.labelled])]
        return rows[np.sort(np.unique(families[rows], return_index=True)[1])]

    @property
    def targets(self) -> Targets:
        """Each text's classes or tags, or the band of its number."""
        return Targets(self.labels.label_matrix, self.labels.exclusive, self.weights)

    def training_targets(self) -> Targets:
        """Returns what the scores are for: `targets`, or the tags that stand for numbers."""
        return self.labels.training_targets(self.weights)

    @cached_property
    def order(self) -> Order:
        return order_of(self.texts)

    @cached_property
    def labelled(self) -> np.ndarray:
        """The labelled rows, sorted so that they give one model in whatever order they come."""
        rows, places = self._by_text(np.flatnonzero(self.has_label)), self.order.places
        labels, weights = self.labels.sort_keys(), self.targets.text_weights()
        copied = np.bincount(places[rows])[places[rows]] > 1
        rows[copied] = sorted(
            rows[copied].tolist(), key=lambda row: (places[row], labels[row], weights[row])
        )
        return rows

    @property
    def hashes(self) -> Hashes:
        return self._copies[0]

    @property
    def families(self) -> np.ndarray:
        """A number for each text, which is the same for all that may be its copies."""
        return self._copies[1]

    def seen(self) -> Seen:
        """Returns the record of a model that has learnt from these texts."""
        unlabelled = np.delete(self.hashes.keys, self.examples)
        return Seen.of_hashes(self.hashes.take(self.labelled), unlabelled)

    def sample(self, size: int, seed: int) -> "Dataset":
        """Draws so many labelled texts, and the same share of the unlabelled ones."""
        labelled = self.labelled
        if size >= len(labelled):
            return self
        rng = np.random.default_rng(seed)
        drawn = rng.permutation(labelled)[:size]
        # One text of each class joins them, so that every class still has a member.
        by_class = self.labels.label_matrix[labelled].tocsc()
        firsts = by_class.indices[by_class.indptr[:-1][np.diff(by_class.indptr) > 0]]
        drawn = np.union1d(drawn, labelled[firsts])
        others = rng.permutation(self._by_text(np.setdiff1d(np.arange(self.size), labelled)))
        rows = [*drawn.tolist(), *others[: len(others) * size // len(labelled)].tolist()]
        return Dataset(
            texts=[*(self.texts[row] for row in rows), *self.texts[self.size :]],
            ids=rows,
            labels=self.labels.take(drawn),
            has_label=self.has_label[drawn],
            weights=self.targets.take(drawn).weights,
            groups=[self.groups[row] for row in drawn],
            is_uncertain=self.is_uncertain[drawn],
            rows=[self.rows[row] for row in drawn],
        )

    @cached_property
    def _copies(self) -> tuple[Hashes, np.ndarray]:
        pairs = zip(self.labels.class_sets(), self.has_label, strict=True)
        by_text = Hashes.of(self.texts, unlabelled=len(self.texts) - len(self.rows))
        by_label = by_text.refine_by_labels([classes if has else None for classes, has in pairs])
        return by_label, by_text._replace(signatures=by_label.signatures).families()

    def _by_text(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.order.places[rows], kind="stable")]


def read_arguments(
    X: Texts,
    y: Any,
    unlabeled: Texts | None,
    settings: SupervisedSettings,
    numeric: bool,
    groups: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    sample_weight: Any = None,
    classes: Any = None,
    at_random: Iterable[Any] | None = None,
) -> Dataset:
    """Checks the arguments of an estimator's `fit`, and reads the labels by the rules of `data`."""
    if numeric and classes is not None:
        raise DvcosError("A regressor predicts numbers, and has no `classes`. Leave them out.")
    declared = {} if classes is None else as_classes(classes, settings.exact_labels)
    texts = as_many_texts(X, "X") if declared else as_training_texts(X)
    size, rules = len(texts), LabelRules.of(settings)
    y = [None] * size if y is None and declared else y
    if numeric:
        labels: Any = as_numbers(y, size, rules)
    else:
        labels = (
            as_declared_tags(y, size, rules, [*declared])
            if declared
            else as_training_tags(y, size, rules)
        )
    unlabeled = remembered_columns(unlabeled, column_names(X), "unlabeled", strict=False)
    more = as_many_texts([] if unlabeled is None else unlabeled, "unlabeled")
    groups = None if groups is None else as_column(groups, "groups", size)
    weights = np.ones(size) if sample_weight is None else as_weights(sample_weight, size)
    uncertain = None if at_random is None else as_uncertain(at_random, size)
    rows = Labelled(texts, [], groups=groups, uncertain=uncertain)
    dataset = _align(rows, labels, more, ids, weights, declared, settings)
    return replace(dataset, columns=column_names(X if size else unlabeled, y))


def read_corpus_rows(corpus: Corpus, settings: SupervisedSettings, numeric: bool) -> Dataset:
    """Takes a corpus's training set and unlabelled texts. The rules have read its labels."""
    train, size = corpus.train, len(corpus.train.texts)
    train = replace(train, texts=(as_training_texts(train.texts) if size else train.texts))
    labels = np.array(train.labels, float) if numeric else as_tag_lists(train.labels, size)
    if not size and corpus.tagged:
        labels = "tags", [], []
    ids = None if train.ids is None else train.ids + corpus.unlabeled_ids
    dataset = _align(train, labels, corpus.unlabeled, ids, np.ones(size), corpus.classes, settings)
    return replace(dataset, columns=corpus.columns)


def as_training_texts(X: Texts) -> Sequence[str]:
    if not (texts := as_many_texts(X, "X")):
        raise DvcosError("The corpus is empty: X has no texts. Give some texts to train on.")
    return texts


def width_of(texts: Sequence[str]) -> int:
    """Returns how many columns each text joins. A few texts may hold the joining mark by chance."""
    return 1 + min((text.count(COLUMN_BREAK) for text in texts[:20]), default=0)


def _align(
    given: Labelled,
    y: np.ndarray | tuple[str, list[list[Any] | None], list[Any]],
    unlabeled: Sequence[str],
    ids: Iterable[Any] | None,
    weights: np.ndarray,
    declared: Mapping[Any, str],
    settings: SupervisedSettings,
) -> Dataset:
    """Leaves out the rows that have no use. `y` is numbers, or what `as_tag_lists` gives."""
    texts = tables.concat_texts(given.texts, unlabeled)
    ids = document_ids(ids, len(texts))
    numeric = isinstance(y, np.ndarray)
    has_label = (
        ~np.isnan(y) if isinstance(y, np.ndarray) else np.array([x is not None for x in y[1]], bool)
    )
    labelled = np.flatnonzero(has_label & (weights > 0))
    if not (len(labelled) or declared):
        advice = "number. Give some one" if numeric else "label. Label some, name the `classes`"
        raise DvcosError(f"No text has a {advice}, or use DocVectorizer.")
    others = np.flatnonzero(np.append(~has_label & (weights > 0), np.ones(len(unlabeled))))
    others = others[
        tables.not_among(tables.take_texts(texts, others), tables.take_texts(texts, labelled))
    ]
    if len(others) and not (declared or reads_unlabelled(settings)):
        message = (
            f"{len(others):,} unlabelled texts are not used: the `vectors` are trained already."
        )
        warnings.warn(message, DvcosWarning, stacklevel=4)
        others = others[:0]
    if not len(all_kept := np.union1d(labelled, others)):
        raise DvcosError("The corpus is empty: X has no texts. Give some texts to train on.")

    kept = all_kept[all_kept < len(has_label)].tolist()
    has_label, weights = has_label[kept], weights[kept]
    labels: Labels
    if isinstance(y, np.ndarray):
        usual = usual_range(y[labelled], tables.take_texts(texts, labelled))
        labels = replace(find_bands(y[kept]), usual_range=usual)
    else:
        form, tags, columns = y
        own = [tags[row] for row in kept]
        labels = find_classes(form, own, columns, settings.exact_labels, declared)
    if (missing := int((~has_label).sum())) and not declared:
        message = f"{missing:,} of {len(kept):,} texts have no label, and train without one."
        warnings.warn(message, DvcosWarning, stacklevel=4)
    descriptions = describe_classes(labels.classes.tolist(), declared) if declared else []
    _check_descriptions(labels, descriptions, len(labelled))
    of_labelled = np.sort(weights[has_label])
    return Dataset(
        texts=tables.concat_texts(tables.take_texts(texts, all_kept.tolist()), descriptions),
        ids=[ids[row] for row in all_kept.tolist()],
        labels=labels,
        has_label=has_label,
        weights=weights / of_labelled.mean() if len(set(of_labelled)) > 1 else None,
        groups=[given.groups and given.groups[row] for row in kept],
        is_uncertain=np.array(
            [bool(given.uncertain and given.uncertain[row]) for row in kept], bool
        ),
        rows=kept,
    )


def _check_descriptions(labels: Labels, descriptions: list[str], labelled: int) -> None:
    """Warns of classes that nothing tells of, and refuses a model that would mostly have such."""
    known = zip(descriptions, labels.label_matrix.sum(axis=0), strict=False)
    if not (unknown := [at for at, (text, size) in enumerate(known) if not (text or size)]):
        return
    message = (
        f"These classes have no labelled text, and no words of their own to know them by: "
        f"{listed(labels.classes[unknown].tolist())}. Give each a description."
    )
    if not labelled and 2 * len(unknown) > len(descriptions):
        raise DvcosError(message)
    warnings.warn(message, DvcosWarning, stacklevel=5)

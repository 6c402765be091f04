"""Classes and tags: the `Labels` of a classifier."""

import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.targets import (
    Labels,
    OutOfFold,
    ScoreToExplain,
    Targets,
    stored_matrix,
)
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data import holdout
from dvcos_jax.data.arguments import as_tag_lists
from dvcos_jax.data.cells import split_tags
from dvcos_jax.data.labels import (
    LabelRules,
    label_matcher,
    label_matrix,
    scattered_numbers,
    warn_of_unseen,
)
from dvcos_jax.predictor.decoders import ClassDecoder, Policy, is_plain, label_array
from dvcos_jax.settings.fields import POSITIVE

_LEAST_CHANCE = 1e-4  # One wrong label must not decide a comparison of losses.


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassLabels(ClassDecoder, Labels):
    """One class a text, or any number of tags.

    Attributes:
      confusion: the held-out texts, by `[true label or tag, likeliest label]`.
    """

    confusion: sparse.csr_array = field(default_factory=lambda: sparse.csr_array((0, 0)))

    def describe(self, texts: int) -> str:
        return f"classifier: {texts:,} labelled texts, {len(self.classes):,} classes"

    def keeps_classes(self, labelled: np.ndarray) -> bool:
        return holdout.can_keep_classes(self.label_matrix[labelled], not self.exclusive)

    def score_shifts(self, class_weight: Any, targets: Targets) -> np.ndarray:
        if class_weight == "balanced":
            sizes, texts = targets.class_sizes(), targets.label_matrix.shape[0]
            others = 1 if self.exclusive else np.maximum(texts - sizes, 1)
            return np.log(others / np.maximum(sizes, 1))
        weights = {self.meant_by(label): weight for label, weight in (class_weight or {}).items()}
        classes = self.classes.tolist()
        for label, weight in weights.items():
            POSITIVE.check(f"class_weight[{label!r}]", weight)
            if not set(classes) <= set(weights):  # else a fold may just lack a rare class
                self._column_of(label, "`class_weight`")
        return np.log([float(weights.get(label, 1)) for label in classes])

    def calibrated(
        self, held_out: OutOfFold, labelled: np.ndarray, weights: np.ndarray | None
    ) -> Self:
        found, truth = self.outputs(held_out.scores), self.label_matrix[held_out.rows]
        right = truth.toarray()[np.arange(len(found)), found.argmax(axis=1)]
        outcomes = np.stack([found.max(axis=1), right]).astype(np.float32)
        return replace(self, outcomes=outcomes, confusion=confusion_counts(truth, found))

    def to_explain(self, scores: np.ndarray, bias: np.ndarray, label: Any) -> ScoreToExplain:
        (chances,) = self.outputs(scores)
        place = int(chances.argmax()) if label is None else self._column_of(label, "`label`")
        # Of two classes, the one score is the second's, and tells against the first.
        column, sign = (0, 1 if place else -1) if self.is_binary else (place, 1)
        return ScoreToExplain(
            self.classes.tolist()[place],
            float(chances[place]),
            float(sign * scores[0, column]),
            float(sign * bias[column]),
            lambda x: sign * x[:, column],
        )

    def label_of(self, row: int) -> Any:
        tags = self.classes[self.label_matrix[row : row + 1].indices].tolist()
        return (tags[0] if self.exclusive else tags) if tags else None

    def meant_by(self, label: Any) -> Any:
        """Returns the class that a label stands for, or else the label itself.

        A column of a matrix is known by its number as well as by its name.
        """
        classes = self.classes.tolist()
        meant = label_matcher(classes)(label) if isinstance(label, Hashable) else label
        if meant not in classes and self.form == "matrix" and label in range(len(classes)):
            return classes[label]
        return meant

    def truth(
        self, y: Any, texts: int, remembered: Mapping[str, Any], settings: Any = None
    ) -> list[Any]:
        form, rows, columns = as_tag_lists(y, texts)
        rules, classes = LabelRules.of(settings, remembered), self.classes.tolist()
        if form == "single" and (separator := remembered.get("tag_separator")):
            rows = [row and _split(row[0], separator, rules) for row in rows]
        match, numbers = label_matcher(classes), list(range(len(classes)))
        # A matrix's columns are matched by name where they can be, and else by their places.
        matched = set(map(match, columns)) & set(classes)
        unnamed = numbers in (columns, classes) and len(matched) < len(classes)
        if len(columns) == len(classes) and (unnamed or not matched):
            match = dict(zip(columns, classes, strict=True)).__getitem__
        if columns:
            truth = [tags and list(map(match, tags)) for tags in rows]
        else:
            truth = rules.for_scoring(rows, classes)
        if self.exclusive and (several := next((t for t in truth if t and len(t) > 1), None)):
            raise DvcosError(
                f"A text has the tags {listed(several)}, and this model gives one label a text. "
                f"Score texts with one label each, or train on texts with several."
            )
        warn_of_unseen(chain.from_iterable(filter(None, truth)), classes)
        return truth

    def losses(self, held_out: OutOfFold) -> np.ndarray:
        found, truth = self.outputs(held_out.scores), self.label_matrix[held_out.rows].toarray() > 0
        of_truth = np.where(truth, found, 1 if self.exclusive else 1 - found)
        return -np.log(np.maximum(of_truth, _LEAST_CHANCE)).sum(axis=1)

    def doubts(self, held_out: OutOfFold) -> tuple[np.ndarray, list[Any], list[Any]]:
        found, truth = self.outputs(held_out.scores), self.label_matrix[held_out.rows].toarray() > 0
        if self.exclusive:
            doubts = 1 - np.asarray(found[truth], np.float64)
        else:
            doubts = np.abs(found - truth).max(axis=1)
        chosen = self.choose(found)
        pairs = zip(self.decode(chosen).tolist(), (chosen == truth).all(axis=1), strict=True)
        likelier = [None if agrees else label for label, agrees in pairs]
        return doubts, likelier, self.decode(truth).tolist()

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        fields, arrays = super().to_stored()
        fields |= {"label_form": self.form, "always_tagged": self.always_tagged}
        fields |= {"policy": self.policy._asdict()} if any(self.policy) else {}
        return fields, arrays | stored_matrix("confusion", self.confusion)

    def _column_of(self, label: Any, name: str) -> int:
        """An error calls the argument that gave the label `name`."""
        classes, label = self.classes.tolist(), self.meant_by(label)
        if label not in classes:
            raise DvcosError(f"{name} names {label!r}, which is not among {listed(classes)}.")
        return classes.index(label)


def find_classes(
    form: str,
    rows: list[list[Any] | None],
    columns: list[Any],
    exact: bool,
    declared: Collection[Any] = (),
) -> ClassLabels:
    """Makes the labels from what `as_tag_lists` gives. `exact` is the setting `exact_labels`."""
    classes = columns or _sorted(set(declared or chain.from_iterable(filter(None, rows))))
    may_be_a_slip = form == "single" and not declared
    if len(classes) + ([] in rows) < 2:  # One tag is enough, if some texts lack it.
        raise DvcosError(
            f"Every text has the label {listed(classes) or '[]'}, and a classifier needs at least "
            f"two classes. Add texts of another class, or check that these are the labels."
        )
    if may_be_a_slip and not exact and (count := len(scattered_numbers(classes))):
        message = (
            f"{count:,} numbers are each read as a class. To predict a number, use `DocRegressor`."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)
    if may_be_a_slip and len(classes) > max(20, (len(rows) - rows.count(None)) / 2):
        message = f"{len(rows):,} texts have {len(classes):,} labels. Check that these are classes."
        warnings.warn(message, DvcosWarning, stacklevel=3)
    return ClassLabels(
        classes=label_array(list(classes)),
        label_matrix=label_matrix([row or [] for row in rows], classes),
        form=form,
        always_tagged=[] not in rows,
    )


def classes_from_stored(fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> ClassLabels:
    """Opens a classifier's labels, or a regressor's bands."""
    classes, form, always = fields["labels"], fields["label_form"], fields["always_tagged"]
    plain = isinstance(classes, list) and all(map(is_plain, classes))
    model_folder.require(plain and len(set(classes)) == len(classes) > 0, "labels")
    model_folder.require(form in ("single", "tags", "matrix"), "label_form")
    model_folder.require(always is True or (always is False and form != "single"), "always_tagged")

    def matrix(name: str) -> sparse.csr_array:
        parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
        return sparse.csr_array(parts, shape=(len(parts[-1]) - 1, len(classes)))

    labels = ClassLabels(
        classes=label_array(classes),
        label_matrix=matrix("members"),
        outcomes=arrays.get("held_out"),
        prior=arrays["linear_prior"],
        damping=arrays["linear_damping"],
        form=form,
        always_tagged=always,
        confusion=matrix("confusion"),
        policy=Policy(**fields.get("policy", {})),
    )
    model_folder.require(labels.confusion.shape[0] == len(classes), "labels")
    if labels.exclusive:
        model_folder.require(np.diff(labels.label_matrix.indptr).max(initial=1) == 1, "label_form")
    return labels


def confusion_counts(truth: sparse.csr_array, probabilities: np.ndarray) -> sparse.csr_array:
    """Counts the texts by `[true label or tag, likeliest label]`."""
    likeliest = probabilities.argmax(axis=1)[:, None].tolist()
    chosen = label_matrix(likeliest, range(probabilities.shape[1]))
    return sparse.csr_array(truth.T @ chosen, dtype=np.int64)


def _split(label: Any, separator: str, rules: LabelRules) -> list[Any]:
    if not isinstance(label, str) or rules.is_marked(label):
        return [label]
    return [tag.strip() for tag in split_tags(label, separator, False) if tag.strip()]


def _sorted(labels: set[Any]) -> list[Any]:
    """Sorts labels, even where they mix types that Python cannot compare."""
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, repr(label)))

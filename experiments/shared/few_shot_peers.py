"""The peers of the classifier on few labels: a regression, character TF-IDF and SetFit."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import LinearSVC

from dvcos_jax.data.tables import Labelled

_PENALTIES = [0.3, 1, 3, 10, 30, 100, 300]


def tuned_regression(vectors: np.ndarray, labels: Sequence[Any]) -> Any:
    """Fits a logistic regression, whose `C` is chosen over up to three folds of the same texts."""
    _, sizes = np.unique(labels, return_counts=True)
    folds = StratifiedKFold(int(np.clip(sizes.min(), 2, 3)), shuffle=True, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": _PENALTIES}, cv=folds)
    return search.fit(vectors, labels)


class CharacterTfidf:
    """The sublinear TF-IDF of runs of two to five characters, with an SVM and a search."""

    def __init__(self, train: Labelled) -> None:
        self._counter = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        self._rows = self._counter.fit_transform(train.texts)
        self._labels = np.array(train.labels)
        self._svm = LinearSVC(random_state=0).fit(self._rows, self._labels)

    def predict(self, texts: Sequence[str]) -> np.ndarray:
        return self._svm.predict(self._counter.transform(texts))

    def nearest(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the label of each text's nearest training text, and their cosine."""
        cosines = (self._counter.transform(texts) @ self._rows.T).toarray()
        return self._labels[cosines.argmax(axis=1)], cosines.max(axis=1)


def fit_setfit(encoder: str, train: Labelled, seed: int) -> Any:
    """Trains SetFit for 20 iterations in batches of 16, and otherwise by its defaults."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder)
    rows = Dataset.from_dict({"text": list(train.texts), "label": list(train.labels)})
    with TemporaryDirectory() as scratch:
        quiet = {"output_dir": scratch, "save_strategy": "no", "report_to": "none"}
        arguments = TrainingArguments(num_iterations=20, batch_size=16, seed=seed, **quiet)
        Trainer(model=model, args=arguments, train_dataset=rows).train()
    return model

"""Trains and tunes the baselines on small corpora: TF-IDF, NB-SVM, a regression and SetFit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import LinearSVC

from dvcos_jax.data.tables import Labelled
from dvcos_jax.text.vocabulary import build_vocabulary

_TOKENS = {"words": r"(?u)\b\w\w+\b", "words and marks": r"(?u)\w+(?:'\w+)*|[^\w\s]"}

# A baseline takes the training rows, new texts and a list of values for each setting. It yields
# each combination of settings with its predictions, so that the combinations can share features.
Baseline = Callable[..., Iterator[tuple[dict[str, Any], np.ndarray]]]


def tfidf(
    train: Labelled, texts: Sequence[str], tokens: list[str], order: list[int], C: list[float]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Labels `texts` by a logistic regression on TF-IDF, with each combination of settings."""
    for pattern, n in product(tokens, order):
        counter = TfidfVectorizer(
            token_pattern=_TOKENS[pattern], ngram_range=(1, n), min_df=n, sublinear_tf=True
        )
        known, new = counter.fit_transform(train.texts), counter.transform(texts)
        model = LogisticRegression(max_iter=1000, warm_start=True)
        for c in C:
            model.set_params(C=c).fit(known, train.labels)
            yield {"tokens": pattern, "order": n, "C": c}, model.predict(new)


def nbsvm(
    train: Labelled, texts: Sequence[str], order: list[int], C: list[float], beta: list[float]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Labels `texts` by NB-SVM (Wang and Manning 2012), with each combination of settings.

    Each class is trained against the rest. `beta` mixes the SVM's weights with Naive Bayes: at 1 it
    is the SVM alone.
    """
    classes, targets = np.unique(train.labels, return_inverse=True)
    for n in order:
        counter = CountVectorizer(
            token_pattern=_TOKENS["words and marks"], ngram_range=(1, n), binary=True
        )
        known, new = counter.fit_transform(train.texts), counter.transform(texts)
        scores = np.zeros((len(C), len(beta), len(texts), len(classes)))
        first = 1 if len(classes) == 2 else 0  # Two classes need only one SVM.
        for target in range(first, len(classes)):
            members = targets == target
            p, q = (1 + np.asarray(known[rows].sum(axis=0))[0] for rows in (members, ~members))
            ratio = np.log(p / p.sum()) - np.log(q / q.sum())
            weighted = known.multiply(ratio).tocsr()
            for i, c in enumerate(C):
                model = LinearSVC(C=c, tol=0.01, random_state=0).fit(weighted, members)
                for j, b in enumerate(beta):
                    weights = (1 - b) * np.abs(model.coef_).mean() + b * model.coef_[0]
                    scores[i, j, :, target] = new @ (ratio * weights) + b * model.intercept_
        for (i, c), (j, b) in product(enumerate(C), enumerate(beta)):
            yield {"order": n, "C": c, "beta": b}, classes[scores[i, j].argmax(axis=1)]


def nb_weighted_bags(train: Labelled, texts: Sequence[str]) -> tuple[Any, Any]:
    """Builds the paper's bag of n-grams, for the training texts and for `texts`.

    A bag marks which 1- to 3-grams a text holds, each times its Naive Bayes log-count ratio.
    """
    vocabulary, counts = build_vocabulary(train.texts, order=3, min_documents=2)
    known, new = counts.sign(), vocabulary.count(texts).sign()
    labels = np.array(train.labels)
    q, p = (1 + known[labels == label].sum(axis=0) for label in np.unique(labels))
    ratio = (np.log(p / p.sum()) - np.log(q / q.sum()))[None, :]
    return known * ratio, new * ratio


BASELINES: Mapping[str, tuple[Baseline, dict[str, list[Any]]]] = {
    "tfidf": (tfidf, {"tokens": list(_TOKENS), "order": [1, 2], "C": [1, 3, 10, 30, 100]}),
    "nbsvm": (nbsvm, {"order": [1, 2, 3], "C": [0.01, 0.1, 1], "beta": [0.25, 0.5, 1]}),
}


def tune(name: str, train: Labelled) -> dict[str, Any]:
    """Finds a baseline's settings that label the most training texts rightly, over three folds."""
    baseline, grid = BASELINES[name]
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    right = []
    for inside, outside in folds.split(train.texts, train.labels):
        held = train.take(outside)
        runs = list(baseline(train.take(inside), held.texts, **grid))
        right.append([np.sum(predicted == np.array(held.labels)) for _, predicted in runs])
    settings, _ = runs[np.sum(right, axis=0).argmax()]
    return settings


def predict(
    name: str, settings: dict[str, Any], train: Labelled, texts: Sequence[str]
) -> np.ndarray:
    """Trains a baseline with the given settings, and labels `texts`."""
    grid = {setting: [value] for setting, value in settings.items()}
    baseline, _ = BASELINES[name]
    _, predicted = next(baseline(train, texts, **grid))
    return predicted


_PENALTIES = [0.3, 1, 3, 10, 30, 100, 300]


def tuned_regression(vectors: np.ndarray, labels: Sequence[Any]) -> Any:
    """Fits a logistic regression, whose `C` is chosen over up to three folds of the same texts."""
    _, sizes = np.unique(labels, return_counts=True)
    folds = StratifiedKFold(int(np.clip(sizes.min(), 2, 3)), shuffle=True, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": _PENALTIES}, cv=folds)
    return search.fit(vectors, labels)


def regression_by_validation(
    embed: Any, train: Labelled, valid: Labelled, test: Labelled
) -> dict[str, float]:
    """Scores a logistic regression on the texts' vectors, at the `C` that is best on `valid`."""
    known, held, new = (embed(list(rows.texts)) for rows in (train, valid, test))
    fits = (LogisticRegression(C=C, max_iter=1000).fit(known, train.labels) for C in _PENALTIES)
    best = max(fits, key=lambda fit: fit.score(held, valid.labels))
    scores = {"valid": best.score(held, valid.labels), "accuracy": best.score(new, test.labels)}
    return scores | {"C": best.C}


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


def fit_setfit(encoder: str, train: Labelled, seed: int, iterations: int, rate: float) -> Any:
    """Trains SetFit in batches of 16, at that `rate`, and otherwise by its defaults."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder)
    rows = Dataset.from_dict({"text": list(train.texts), "label": list(train.labels)})
    with TemporaryDirectory() as scratch:
        quiet = {"output_dir": scratch, "save_strategy": "no", "report_to": "none"}
        arguments = TrainingArguments(
            num_iterations=iterations, body_learning_rate=rate, batch_size=16, seed=seed, **quiet
        )
        Trainer(model=model, args=arguments, train_dataset=rows).train()
    return model

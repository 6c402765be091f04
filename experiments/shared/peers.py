"""Runs the peers on the large corpora, with the settings that `tune_peers` tries and chooses.

Each trains, saves its model in a folder and labels the test texts, as `dvcos train` does. All
read text through the paper's tokeniser, and none sees a test text in training.
"""

import logging
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.runtime.resources import cores, thread_map
from dvcos_jax.runtime.run_record import read_results
from experiments.shared import options

_QUICK_BUCKETS = 20_000  # fastText's usual table takes hundreds of megabytes, whatever the corpus


def spaced(text: str) -> str:
    """Tokenises a text as the paper does: in lower case, with spaces around the punctuation."""
    text = text.lower().replace("<br />", " ")
    for mark in '.",()!?:;':
        text = text.replace(mark, f" {mark} ")
    return " ".join(text.split())


def _tags(label: str | tuple[str, ...]) -> tuple[str, ...]:
    return label if isinstance(label, tuple) else (label,)


def share_right(test: Labelled, predicted: list[str]) -> float:
    """Returns the accuracy or, where a text has several tags, the precision at 1."""
    return float(np.mean([p in _tags(t) for p, t in zip(predicted, test.labels, strict=True)]))


def nbsvm(corpus: Corpus, folder: Path, seed: int, *, min_df: int, C: float) -> list[str]:
    """Runs NB-SVM (Wang and Manning 2012) on 1- to 3-grams, for two classes only.

    Its loss is logistic, as in Mesnil et al. 2015.
    """
    assert corpus.test is not None
    counter = CountVectorizer(
        preprocessor=spaced,
        tokenizer=str.split,
        token_pattern=None,
        ngram_range=(1, 3),
        binary=True,
        min_df=min_df,
    )
    bag = counter.fit_transform(corpus.train.texts)
    labels = np.array(corpus.train.labels)
    q, p = (1 + np.asarray(bag[labels == label].sum(0)) for label in np.unique(labels))
    ratio = np.log(p / p.sum()) - np.log(q / q.sum())
    model = LogisticRegression(C=C, solver="liblinear", dual=True, random_state=seed)
    model.fit(bag.multiply(ratio).tocsr(), labels)
    (folder / "nbsvm.pickle").write_bytes(pickle.dumps((counter, ratio, model)))
    return list(model.predict(counter.transform(corpus.test.texts).multiply(ratio).tocsr()))


def fasttext(corpus: Corpus, folder: Path, seed: int, **settings: Any) -> list[str]:
    """Runs supervised fastText (Joulin et al. 2017), on shuffled lines."""
    assert corpus.test is not None
    model = train_fasttext(corpus.train, folder, seed, **settings)
    model.save_model(str(folder / "fasttext.bin"))
    return fasttext_labels(model, corpus.test.texts)


def train_fasttext(rows: Labelled, folder: Path, seed: int, **settings: Any) -> Any:
    """Trains fastText, and leaves its lines in the folder's `train.txt`."""
    from fasttext import train_supervised

    if options.is_quick() and "autotuneDuration" not in settings:  # Autotune crashes on a `bucket`.
        settings["bucket"] = _QUICK_BUCKETS
    lines = write_fasttext(rows, folder / "train.txt", seed)
    return train_supervised(lines, thread=cores(), seed=seed, verbose=0, **settings)


def write_fasttext(rows: Labelled, path: Path, seed: int) -> str:
    rows = rows.take(np.random.default_rng(seed).permutation(len(rows.texts)))
    with path.open("w", encoding="utf-8") as lines:
        for text, label in zip(rows.texts, rows.labels, strict=True):
            print(*(f"__label__{tag}" for tag in _tags(label)), spaced(text), file=lines)
    return str(path)


def fasttext_labels(model: Any, texts: Sequence[str]) -> list[str]:
    predicted, _ = model.predict([spaced(text) for text in texts])
    return [labels[0].removeprefix("__label__") for labels in predicted]


def train_doc2vec(texts: list[str], seed: int, **settings: Any) -> Any:
    """Trains gensim's PV-DBOW on the texts, in a shuffled order."""
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument

    logging.getLogger("gensim").setLevel(logging.WARNING)
    order = np.random.default_rng(seed).permutation(len(texts))
    documents = [TaggedDocument(spaced(texts[i]).split(), [int(i)]) for i in order]
    return Doc2Vec(documents, dm=0, min_count=2, workers=cores(), seed=seed, **settings)


def doc2vec(corpus: Corpus, folder: Path, seed: int, **settings: Any) -> list[str]:
    """Trains Doc2Vec on the labelled and unlabelled texts, and then a logistic regression.

    Training texts are inferred as the test texts are, so that both come from one distribution.
    """
    assert corpus.test is not None
    model = train_doc2vec([*corpus.train.texts, *corpus.unlabeled], seed, **settings)
    model.save(str(folder / "doc2vec.model"))

    def infer(texts: Sequence[str]) -> np.ndarray:
        return np.array(thread_map(lambda text: model.infer_vector(spaced(text).split()), texts))

    classifier = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1, 10]})
    classifier.fit(infer(corpus.train.texts), corpus.train.labels)
    return list(classifier.predict(infer(corpus.test.texts)))


PEERS: dict[str, Callable[..., list[str]]] = {
    "nbsvm": nbsvm,
    "fasttext": fasttext,
    "doc2vec": doc2vec,
}


TUNING = options.RESULTS / "tune_peers.json"
# A name is `CORPUS-PEER`, or just `PEER` for IMDB.
GRIDS: dict[str, list[dict[str, Any]]] = {
    "nbsvm": [{"min_df": df, "C": C} for df in (1, 2) for C in (0.1, 1.0, 10.0)],
    "fasttext": [
        {"wordNgrams": n, "epoch": epoch, "lr": lr, "dim": 20, "bucket": 10_000_000}
        for n in (2, 3)
        for epoch, lr in ((10, 0.5), (25, 0.5), (25, 1.0), (50, 0.2))
    ],
    "cooking-fasttext": [
        {"loss": loss, "epoch": epoch, "lr": lr, "wordNgrams": n, "minn": minn, "maxn": maxn}
        | {"dim": 50, "bucket": 200_000}
        for loss, epoch, lr in (("softmax", 25, 1.0), ("softmax", 50, 0.5), ("ova", 50, 0.5))
        for n, minn, maxn in ((1, 0, 0), (2, 0, 0), (1, 3, 5))
    ],
    "short-fasttext": [
        {"wordNgrams": n, "epoch": epoch, "lr": lr, "dim": 50}
        for n in (1, 2)
        for epoch, lr in ((5, 0.1), (5, 0.5), (15, 0.2))
    ],
    "doc2vec": [
        {"vector_size": size, "epochs": epochs, "negative": 5, "sample": sample, "alpha": alpha}
        for size, epochs, sample, alpha in (
            (100, 10, 0, 0.025),
            (100, 20, 0, 0.025),
            (100, 10, 1e-4, 0.05),
            (100, 10, 0, 0.05),
            (300, 10, 1e-3, 0.025),
            (100, 20, 1e-3, 0.05),
            (300, 20, 1e-3, 0.05),
        )
    ],
}


def corpus_and_peer(name: str) -> tuple[str, str]:
    """Splits a name of `GRIDS` into the corpus's name and the peer's."""
    corpus, _, peer = name.rpartition("-")
    return corpus or "imdb", peer


def best_settings(name: str) -> dict[str, Any]:
    """Returns a peer's settings with the highest validation accuracy in the committed results."""
    runs = [run for run in read_results(TUNING).values() if run["peer"] == name]
    return max(runs, key=lambda run: run["accuracy"])["settings"]

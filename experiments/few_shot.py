"""Measures the classifier on few labels: with a frozen encoder, with a tuned one, and with none.

frozen   beside the default and a tuned regression, at 300 labels and at full size
tuned    the preset few-shot, on ten texts a class
plain    a logistic regression on the frozen encoder, on the same texts
setfit   SetFit on the same texts, at each --trial; it needs `pip install '.[setfit]'`
letters  typos, `similar` and `familiarity` with no encoder, beside character TF-IDF
thai     Wisesight, with a multilingual encoder
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning
from dvcos_jax.classifier.pretrained import encode, shared_encoder, sharing_encoders
from dvcos_jax.common.model_folder import size_of
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.evaluation import protocols
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.settings.multitask import SMALL_ENCODER
from experiments.shared import baselines, options
from experiments.shared.corpora import INTENTS, SMALL, hold_out, named_split
from experiments.shared.results import describe, once
from experiments.shared.timing import compile_anew

Result = dict[str, Any]
Runs = Iterator[tuple[str, Callable[[int], Result]]]  # each name, and its function of a seed
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FEW_LABELS = 300
_TRIALS = ["1,2e-5", "1,1e-4", "5,2e-5", "5,1e-4", "5,3e-4", "20,2e-5"]
_LONG_WORD, _TYPO_RATE = 5, 0.3  # letters, and the share of such words that lose one


def load(name: str, train: str = "train") -> Corpus:
    """Loads a corpus, with the texts that `--split` chooses as its test set."""
    split = flags.FLAGS.split
    if name not in SMALL:
        return Corpus(named_split(name, train), named_split(name, split))
    corpus = SMALL[name]()
    if corpus.test is None:  # Three of its ten folds are the test set.
        corpus = protocols.split(corpus, np.array(corpus.folds) < 3)
    return corpus if split == "test" else hold_out(corpus.train, every=3)


def classifier(seed: int, **settings: Any) -> DocClassifier:
    return DocClassifier(random_state=seed, **settings | options.settings())


def few_labels(rows: Labelled, size: int, seed: int) -> Labelled:
    """Draws `size` rows at random: two of each class, and the rest from any."""
    order = np.random.default_rng(seed).permutation(len(rows.texts))
    labels = np.array(rows.labels)[order]
    pairs = np.concatenate([np.flatnonzero(labels == label)[:2] for label in np.unique(labels)])
    return rows.take(order[np.append(pairs, np.delete(np.arange(len(order)), pairs))[:size]])


def with_typos(texts: Sequence[str], seed: int) -> list[str]:
    rng = np.random.default_rng(seed)

    def mistyped(word: str) -> str:
        if len(word) < _LONG_WORD or rng.random() >= _TYPO_RATE:
            return word
        place = rng.integers(len(word))
        return word[:place] + word[place + 1 :]

    return [" ".join(map(mistyped, text.split())) for text in texts]


def accuracy(predicted: Any, test: Labelled) -> float:
    return float(np.mean(np.array(predicted) == np.array(test.labels)))


def auroc(familiarity: Callable[[Sequence[str]], np.ndarray], test: Labelled) -> float:
    """Measures how well a score tells the test texts from CLINC150's out-of-scope questions."""
    others = named_split("clinc150", f"oos_{flags.FLAGS.split}").texts
    is_in_scope = np.arange(len(test.texts) + len(others)) < len(test.texts)
    return float(roc_auc_score(is_in_scope, familiarity([*test.texts, *others])))


def scored(model: DocClassifier, name: str, corpus: Corpus) -> Result:
    """Fits and scores one of our models. The seconds are those of the fit."""
    assert corpus.test is not None
    started = time.perf_counter()
    model.fit(corpus.train.texts, corpus.train.labels)
    result: Result = {"seconds": time.perf_counter() - started}
    scores = protocols.score(model, corpus.test)
    result |= {key: scores[key] for key in ("accuracy", "calibration_error", "documents")}
    if name == "clinc150":
        result["auroc"] = auroc(model.familiarity, corpus.test)
    return result


def _megabytes(model: DocClassifier) -> float:
    with TemporaryDirectory() as folder:
        model.save(folder)
        return size_of(Path(folder)) / 1e6


def frozen(name: str, size: int | None, encoder: str, seed: int) -> Result:
    corpus = load(name)
    if size:
        corpus = Corpus(few_labels(corpus.train, size, seed), corpus.test)
    train, test = corpus.train, corpus.test
    assert test is not None
    opened = shared_encoder(encoder)
    known, new = (encode(opened, rows.texts, verbose=True) for rows in (train, test))
    result = scored(classifier(seed, encoder=encoder), name, corpus)
    del result["seconds"]  # The texts were embedded before.
    default = classifier(seed).fit(train.texts, train.labels)
    regression = baselines.tuned_regression(known, train.labels)
    return result | {
        "labels": len(train.texts),
        "default": default.score(test.texts, test.labels),
        "regression": accuracy(regression.predict(new), test),
    }


def tuned(name: str, encoder: str, fine_tune: bool, seed: int) -> Result:
    jax.clear_caches()  # So every run pays for its own compiling.
    model = classifier(seed, encoder=encoder, fine_tune=fine_tune, verbose=True)
    corpus = load(name, "train_10")
    result = scored(model, name, corpus) | {"megabytes": _megabytes(model)}
    small = model.shrink(0.95 * result["megabytes"])  # Only the encoder changes, to int8.
    assert corpus.test is not None
    shrunk = protocols.score(small, corpus.test)["accuracy"]
    return result | {"int8_accuracy": shrunk, "int8_megabytes": _megabytes(small)}


def plain(name: str, encoder: str, seed: int) -> Result:
    return _by_validation(partial(encode, shared_encoder(encoder), verbose=True), name)


def setfit(name: str, encoder: str, trial: str, seed: int) -> Result:
    """Trains SetFit's encoder, and chooses the penalty of its head, which is a regression."""
    iterations, rate = trial.split(",")
    started = time.perf_counter()
    train = named_split(name, "train_10")
    model = baselines.fit_setfit(encoder, train, seed, int(iterations), float(rate))
    result = {"seconds": time.perf_counter() - started, "trial": trial}
    return result | _by_validation(model.encode, name)


def _by_validation(embed: Callable[..., np.ndarray], name: str) -> Result:
    splits = (named_split(name, split) for split in ("train_10", "valid", flags.FLAGS.split))
    return baselines.regression_by_validation(embed, *splits)


def letters(name: str, train: str, seed: int) -> Result:
    corpus = load(name, train)
    test = corpus.test
    assert test is not None
    ours = classifier(seed).fit(corpus.train.texts, corpus.train.labels)
    peer = baselines.CharacterTfidf(corpus.train)
    mistyped = with_typos(test.texts, seed)
    sample = test.take(range(0, len(test.texts), max(len(test.texts) // 1000, 1)))
    result = {
        "clean": ours.score(test.texts, test.labels),
        "typos": ours.score(mistyped, test.labels),
        "similar": accuracy([nearest_label(ours, text) for text in sample.texts], sample),
        "peer_clean": accuracy(peer.predict(test.texts), test),
        "peer_typos": accuracy(peer.predict(mistyped), test),
        "peer_similar": accuracy(peer.nearest(sample.texts)[0], sample),
    }
    if name == "clinc150":
        result["auroc"] = auroc(ours.familiarity, test)
        result["peer_auroc"] = auroc(lambda texts: peer.nearest(texts)[1], test)
    return result


def nearest_label(model: DocClassifier, text: str) -> Any:
    try:
        return model.similar(text, k=1)[0].label
    except DvcosError:  # Nothing in the text is known, which counts as a miss.
        return ""


def runs(part: str, corpora: list[str], encoder: str) -> Runs:
    intents = [name for name in corpora if name in INTENTS]
    short_name = encoder.rpartition("/")[2]
    if part in ("frozen", "thai"):
        for name in corpora if part == "frozen" else ["wisesight"]:
            own = encoder if part == "frozen" else _MULTILINGUAL
            for size in (_FEW_LABELS, None):
                key = f"{own.rpartition('/')[2]} {name} {size or 'all'}"
                yield f"frozen {key}", partial(frozen, name, size, own)
    for name in intents:
        if part == "tuned":
            fine_tune = flags.FLAGS.fine_tune
            key = f"{'tuned' if fine_tune else 'frozen'} {short_name} {name} train_10"
            yield key, partial(tuned, name, encoder, fine_tune)
        if part == "plain":
            yield f"plain {short_name} {name} train_10", partial(plain, name, encoder)
        for trial in flags.FLAGS.trial if part == "setfit" else ():
            key = f"setfit {short_name} {name} train_10 {trial}"
            yield key, partial(setfit, name, encoder, trial)
        if part == "letters":
            for train in ("train_10", "train"):
                yield f"letters {name} {train}", partial(letters, name, train)


def main(_: list[str]) -> None:
    compile_anew()
    given = flags.FLAGS
    path = Path(given.results, f"few_shot-{given.split}.json")
    warnings.simplefilter("ignore", DvcosWarning)
    weights = shared_encoder(given.encoder).digest()
    for part in given.part:
        # A timed run opens its own encoder, and embeds its own texts.
        with nullcontext() if part == "tuned" else sharing_encoders():
            for name, run in runs(part, given.corpus, given.encoder):
                corpus = next(word for word in name.split() if word in (*given.corpus, "wisesight"))
                identity = [*describe(load(corpus), classifier(0)), weights]
                for seed in range(1 if part == "plain" else given.seeds):
                    once(path, name, seed, identity, partial(run, seed))


if __name__ == "__main__":
    parts = ["frozen", "tuned", "plain", "letters", "thai"]
    corpora = [*INTENTS, *SMALL]
    flags.DEFINE_multi_enum("part", parts, [*parts, "setfit"], "What to run; repeat the flag.")
    flags.DEFINE_multi_enum("corpus", corpora, corpora, "A corpus; repeat the flag.")
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The encoder of every part but thai.")
    flags.DEFINE_multi_string("trial", _TRIALS, "SetFit's ITERATIONS,RATE; repeat the flag.")
    flags.DEFINE_bool("fine_tune", True, "Whether the part tuned does fine-tune.")
    flags.DEFINE_enum("split", "test", ["test", "valid"], "What to score. Choose only on valid.")
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_constants()
    options.define_settings(ClassifierSettings)
    options.run(main, part=["tuned"], corpus=["hwu64"], fine_tune=False, seeds=1)

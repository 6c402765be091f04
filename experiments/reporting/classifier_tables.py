"""Makes the classifier's tables: on the benchmarks, and in service."""

from math import sqrt
from pathlib import Path
from statistics import mean

from dvcos_jax.cli.flags import as_flags
from experiments.reporting import published
from experiments.reporting.cells import (
    NOT_RUN,
    Rows,
    bold,
    number,
    peak_memory,
    runs_of,
    score,
)

_HEADLINES = {
    "imdb": "**dvcos_jax**",
    "imdb-fast": "`--preset fast`",
    "imdb-accurate": "`--preset accurate`",
    "imdb-nbsvm": "NB-SVM in scikit-learn",
    "imdb-fasttext": "fastText",
    "imdb-doc2vec": "gensim Doc2Vec",
    "imdb-accurate-transductive": "`--preset accurate --transductive`",
}
_IMDB = {
    "imdb": "**The default**",
    "imdb-fast": "`--preset fast`",
    "imdb-accurate": "`--preset accurate`",
    "imdb-transductive": "The default, with the test texts unlabelled in training, as in the paper",
    "imdb-accurate-transductive": "`--preset accurate`, with the test texts likewise",
    "imdb-vectors": "The vectors alone",
    "imdb-bag": "The bag and TF-IDF alone",
    "imdb-nbsvm": "scikit-learn NB-SVM, 1- to 3-grams",
    "imdb-fasttext": "fastText",
    "imdb-doc2vec": "gensim Doc2Vec",
}
SMALL_CORPORA = {
    "polarity": "Polarity, ten folds",
    "newsgroups": "Six newsgroups",
    "athr": "AthR",
    "xgraph": "XGraph",
    "bbcrypt": "BbCrypt",
    "sst5": "SST-5",
    "cfimdb": "CFIMDB",
    "yelp": "Yelp",
    "demo": "The demo",
}
_NEWSGROUPS = ("newsgroups", "athr", "xgraph", "bbcrypt")
_OTHER_RUNS = {
    "cooking": "12,404 questions of Cooking Stack Exchange, about 735 tags",
    "cooking-fasttext": "The same, by tuned fastText",
    "short": "200,000 runs of 8 to 24 words from IMDB, in 40 unequal sets of films",
    "short-fasttext": "The same, by tuned fastText",
    "films-20": "10,000 such runs, in 20 equal sets of films",
    "films-2000": "The same texts in 2,000 classes, each about one film",
    "reviews": "2,000 IMDB reviews, of which a fifth are held out and scored",
    "newsgroups": "Six newsgroups",
    "polarity-transductive": "Polarity's ten folds, with `--transductive`",
    "polarity-sgd": "Polarity's ten folds, with `--solver sgd --features vectors`",
}
_COSTS = ("Calibration error", "Seconds", "Peak GiB")
# The title, the key and the format of each line of the table for one epoch.
_EPOCH = (
    ("Non-zeros", "nonzeros", ",.0f"),
    ("The machine's rate in a matrix product, GFLOPS", "gflops", ".0f"),
    ("Its rate in reading random rows of the n-grams' table, GB/s", "random_gb_a_second", ".0f"),
    ("Only fetching the rows that an epoch reads, s", "reading_seconds", ".2f"),
    ("The kernel, s", "kernel_seconds", ".2f"),
    ("The floor: that fetching, and three matrix products a row, s", "epoch_floor_seconds", ".2f"),
    ("**The epoch, s**", "epoch_seconds", ".2f"),
)


def imdb_headlines(folder: Path) -> Rows:
    """Repeats the main rows of `imdb`, for the README."""
    yield ["IMDB", "Accuracy, %", "Seconds, from CSV to a saved model and its score"]
    for name, title in _HEADLINES.items():
        runs = runs_of(folder / "benchmark.json", name)
        yield [title, number(runs, "accuracy", ".1f", 100), number(runs, "seconds", ".0f")]


def imdb(folder: Path) -> Rows:
    """Compares our presets with the peers, and with published figures."""
    yield ["`NAME`", "Method", "Seeds", "Accuracy, %", *_COSTS]
    for name, title in _IMDB.items():
        runs = runs_of(folder / "benchmark.json", name)
        yield [
            f"`{name}`",
            title,
            str(len(runs)),
            number(runs, "accuracy", ".2f", 100),
            number(runs, "calibration_error", ".3f"),
            number(runs, "seconds", ".0f"),
            peak_memory(runs),
        ]
    for title, accuracy in published.IMDB.items():
        yield ["", f"{title}; not run here", "", str(accuracy), "", "", ""]


def epoch(folder: Path) -> Rows:
    """Sets the time of an epoch beside its parts, its floor and gensim's epoch."""
    path = folder / "epoch_speed.json"
    columns = [runs_of(path, "order 1"), runs_of(path, "order 3")]
    yield ["", "Unigrams", "1- to 3-grams"]
    for title, key, spec in _EPOCH:
        yield [title, *(number(runs, key, spec) for runs in columns)]
    gensim = number(runs_of(path, "gensim"), "epoch_seconds", ".1f")
    yield ["An epoch of gensim's PV-DBOW, s", gensim, ""]


def small_corpora(folder: Path) -> Rows:
    """Compares the default classifier with the better of two baselines on each corpus."""
    path = folder / "small_corpora.json"
    yield ["Corpus", "Texts scored", "TF-IDF", "NB-SVM", "Ours", "Lead", "Standard error"]
    leads = {}
    for corpus, title in SMALL_CORPORA.items():
        methods = [runs_of(path, f"{corpus}/{method}") for method in ("tfidf", "nbsvm", "ours")]
        cells = [number(runs, "accuracy", ".2f", 100) for runs in methods]
        if not all(methods):
            yield [title, "", *cells, "", ""]
            continue
        tfidf, nbsvm, ours = (mean(run["accuracy"] for run in runs) for runs in methods)
        texts = methods[-1][0]["documents"]
        lead = 100 * (ours - max(tfidf, nbsvm))
        standard_error = 100 * (ours * (1 - ours) / texts) ** 0.5
        leads[corpus] = lead
        yield [title, f"{texts:,}", *cells, f"{lead:+.1f}", f"{standard_error:.1f}"]
    if leads:
        yield [
            "Mean lead, with the newsgroups counted once",
            "",
            "",
            "",
            "",
            bold(f"{mean_by_source(leads):+.1f}"),
            "",
        ]


def mean_by_source(leads: dict[str, float]) -> float:
    """Averages over the corpora. The four tasks from the same newsgroups count as one."""
    newsgroups = [leads[name] for name in _NEWSGROUPS if name in leads]
    others = [lead for name, lead in leads.items() if name not in _NEWSGROUPS]
    return mean([*others, mean(newsgroups)] if newsgroups else others)


def other_runs(folder: Path) -> Rows:
    """Lists the benchmark's runs on tags, on many classes and on smaller corpora."""
    yield ["`NAME`", "Corpus", "Score, %", *_COSTS]
    for name, title in _OTHER_RUNS.items():
        runs = runs_of(folder / "benchmark.json", name)
        key = "precision_at_1" if name.startswith("cooking") else "accuracy"
        yield [
            f"`{name}`",
            title,
            number(runs, key, ".2f", 100),
            number(runs, "calibration_error", ".3f"),
            number(runs, "seconds", ".0f"),
            peak_memory(runs),
        ]


def serving(folder: Path) -> Rows:
    """Lists a saved model's speeds, and how exactly its vectors repeat."""
    path = folder / "serving.json"
    ours, gensim = runs_of(path, "embedding"), runs_of(path, "gensim")
    one, repeats = runs_of(path, "one prediction"), runs_of(path, "repeatability")
    largest = f"{max(repeats[0]['largest_difference'].values()):.2g}" if repeats else NOT_RUN
    figures = {
        "Reviews predicted a second, on two threads": number(ours, "predictions_a_second", ",.0f"),
        "Reviews embedded a second, on two threads": number(ours, "a_second", ",.0f"),
        "The same by gensim's `infer_vector`, at five passes": number(gensim, "a_second", ",.0f"),
        "The same by gensim, on one thread": number(gensim, "a_second_on_one_thread", ",.0f"),
        "One prediction by a new `dvcos predict`, s": number(one, "command_seconds", ".2f"),
        "The very first, with empty caches, s": number(one, "first_command_seconds", ".2f"),
        "One by a new script that calls `load`, s": number(one, "script_seconds", ".2f"),
        "Largest change in a vector: alone, in reverse order, or after loading": largest,
        "Training reviews whose nearest stored vector is their own": number(
            repeats, "nearest_is_own", ".0%"
        ),
    }
    yield ["Measure", "Result"]
    yield from map(list, figures.items())


def latency(folder: Path) -> Rows:
    """Lists the times of one prediction, beside fastText's, and of one small fit."""
    path = folder / "latency.json"
    yield ["Job", "Ours", "fastText"]
    for name, text in (("hwu64", "request of HWU64"), ("imdb", "IMDB review")):
        runs = runs_of(path, name)
        job = f"One {text}, of about {number(runs, 'words', '.0f')} words, ms"
        yield [job, number(runs, "ours_ms", ".2f"), number(runs, "peer_ms", ".3f")]
    fit = number(runs_of(path, "small fit"), "ours_seconds", ".1f")
    yield ["`dvcos train` on 640 requests, with validation, s", fit, ""]


_VARIED_CORPORA = {
    "newsgroups": "Six newsgroups",
    "sst5": "SST-5",
    "yelp": "Yelp",
    "hwu64": "HWU64",
}


def abstaining(folder: Path) -> Rows:
    """Shows what a threshold from the validation set does on the test set."""
    yield ["Corpus", "Threshold", "Accuracy of all", "Of the covered", "Coverage", "The best's"]
    for name, title in (("clinc150", "CLINC150"), ("hwu64", "HWU64")):
        runs = runs_of(folder / "abstaining.json", name)
        keys = "accuracy", "covered_accuracy", "coverage", "best_coverage"
        yield [title, number(runs, "min_confidence", ".3f"), *(score(runs, key) for key in keys)]


def auditing(folder: Path) -> Rows:
    """Gives the share of the flipped labels that each method puts first."""
    yield ["Corpus", "Flipped", "`dvcos audit` finds", "cleanlab finds"]
    for name, title in _VARIED_CORPORA.items():
        runs = runs_of(folder / "auditing.json", name)
        shares = (number(runs, key, ".1f", 100) for key in ("found", "cleanlab"))
        yield [title, number(runs, "flipped", ",.0f"), *shares]


def regression(folder: Path) -> Rows:
    """Sets the regressor's error beside the baselines'."""
    yield ["RMSE", "Always the mean", "Ridge", "Our classes' mean", "`DocRegressor`"]
    for name, title in (
        ("yelp", "Yelp's stars"),
        ("yelp-encoder", "The same, with a frozen MiniLM"),
        ("ratings", "The mean rating of five joined IMDB reviews"),
        ("sts", "STS, with each pair as one text"),
    ):
        runs = runs_of(folder / "regression.json", name)
        *others, ours = (number(runs, key, ".3f") for key in ("mean", "ridge", "classes", "rmse"))
        yield [title, *others, bold(ours)]


def refitting(folder: Path) -> Rows:
    """Scores and times a classifier of 100 labels on vectors that were trained before."""
    runs = runs_of(folder / "refitting.json", "imdb")
    yield ["IMDB, 100 labels", "Result"]
    yield ["Accuracy with `--vectors`", score(runs)]
    yield ["Accuracy of TF-IDF", score(runs, "tfidf")]
    for key, title in (
        ("first_seconds", "Seconds to train the vectors"),
        ("refit_seconds", "Seconds to refit, with `--no-validation`"),
        ("validated_seconds", "Seconds to refit, with five folds of validation too"),
    ):
        yield [title, number(runs, key, ".1f")]


def autotune(folder: Path) -> Rows:
    """Sets the tuned model beside its start."""
    header = ["Start", "Tuned", "Standard error", "Seconds searched", "Winning flags"]
    yield ["Corpus", *header]
    for name, title in _VARIED_CORPORA.items():
        if not (runs := runs_of(folder / "autotune.json", name)):
            continue
        (run,) = runs
        error = 100 * sqrt(run["accuracy"] * (1 - run["accuracy"]) / run["documents"])
        yield [
            title,
            score(runs, "start"),
            score(runs),
            f"{error:.1f}",
            f"{run['search_seconds']:.0f} of {run['budget']}",
            f"`{as_flags(run['tuned'])}`" if run["tuned"] else "the defaults",
        ]


def shrinking(folder: Path) -> Rows:
    """Gives IMDB's accuracy at each size, for us and for fastText."""
    yield ["IMDB", "Our megabytes", "Our accuracy", "fastText's megabytes", "Its accuracy"]
    for name, title in (("whole", "Whole"), ("10", "In 10 MB"), ("1", "In 1 MB")):
        runs = runs_of(folder / "shrinking.json", name)
        ours, theirs = (number(runs, key, ".2f") for key in ("megabytes", "fasttext_megabytes"))
        yield [title, ours, score(runs), theirs, score(runs, "fasttext")]


TABLES = (
    *(imdb_headlines, imdb, epoch, small_corpora, other_runs, serving, latency),
    *(abstaining, auditing, regression, refitting, autotune, shrinking),
)

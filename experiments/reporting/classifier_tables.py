"""Makes the tables of docs/results.md, and the README's table for the classifier."""

from pathlib import Path
from statistics import mean

from experiments.reporting import published
from experiments.reporting.cells import NOT_RUN, Rows, Run, bold, number, peak_memory, runs_of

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
_COSTS = ("Calibration error", "Seconds", "Peak GiB", "Release")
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
    yield ["IMDB", "Accuracy, %", "Seconds, from archive to saved model"]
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
            _release(runs),
        ]
    for title, accuracy in published.IMDB.items():
        yield ["", f"{title}; not run here", "", str(accuracy), "", "", "", ""]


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
    leads = []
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
        leads.append(lead)
        yield [title, f"{texts:,}", *cells, f"{lead:+.1f}", f"{standard_error:.1f}"]
    if leads:
        yield [
            "Mean lead over the better baseline",
            "",
            "",
            "",
            "",
            bold(f"{mean(leads):+.1f}"),
            "",
        ]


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
            _release(runs),
        ]


def _release(runs: list[Run]) -> str:
    """Names the release of ours that made the runs, as in "0.2". A peer's run has none."""
    ours = (run for run in runs if "dvcos_jax train" in run["command"])
    versions = {".".join(run["machine"]["dvcos-jax"].split(".")[:2]) for run in ours}
    return ", ".join(sorted(versions))


def serving(folder: Path) -> Rows:
    """Lists a saved model's speeds, and how exactly its vectors repeat."""
    path = folder / "serving.json"
    ours, gensim = runs_of(path, "embedding"), runs_of(path, "gensim")
    one, repeats = runs_of(path, "one prediction"), runs_of(path, "repeatability")
    largest = f"{max(repeats[0]['largest_difference'].values()):g}" if repeats else NOT_RUN
    figures = {
        "Reviews predicted a second, on two threads": number(ours, "predictions_a_second", ",.0f"),
        "Reviews embedded a second, on two threads": number(ours, "a_second", ",.0f"),
        "The same by gensim's `infer_vector`, at five passes": number(gensim, "a_second", ",.0f"),
        "The same by gensim, on one thread": number(gensim, "a_second_on_one_thread", ",.0f"),
        "One prediction by a new `dvcos predict`, s": number(one, "command_seconds", ".1f"),
        "The very first, which compiles, s": number(one, "first_command_seconds", ".1f"),
        "One by a new script, whose `load` imports scikit-learn, s": number(
            one, "script_seconds", ".1f"
        ),
        "Largest change in a vector: alone, in reverse order, or after loading": largest,
        "Training reviews whose nearest stored vector is their own": number(
            repeats, "nearest_is_own", ".0%"
        ),
    }
    yield ["Measure", "Result"]
    yield from map(list, figures.items())


def latency(folder: Path) -> Rows:
    """Lists the times of one prediction and of one small fit, each beside its peer's."""
    path = folder / "latency.json"
    yield ["Job", "Ours", "Beside", "Its time"]
    for name, text in (("hwu64", "request of HWU64"), ("imdb", "IMDB review")):
        runs = runs_of(path, name)
        job = f"One {text}, of about {number(runs, 'words', '.0f')} words, ms"
        yield [job, number(runs, "ours_ms", ".2f"), "fastText", number(runs, "peer_ms", ".3f")]
    fit = runs_of(path, "small fit")
    ours, earlier = (number(fit, f"{side}_seconds", ".1f") for side in ("ours", "baseline"))
    yield ["`dvcos train` on 640 requests, with validation, s", ours, "Release 0.1", earlier]


TABLES = (imdb_headlines, imdb, epoch, small_corpora, other_runs, serving, latency)

"""Lists the settings that `tune_peers` tries for each peer, and looks up the winners."""

from typing import Any

from experiments.shared.recording import RESULTS, recorded

TUNING = RESULTS / "tune_peers.json"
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
    runs = [run for run in recorded(TUNING).values() if run["peer"] == name]
    return max(runs, key=lambda run: run["accuracy"])["settings"]

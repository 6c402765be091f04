"""Shrinks the default IMDB model to some sizes, beside fastText's quantised model at each."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from absl import flags

from dvcos_jax import DocClassifier, load
from dvcos_jax.common.model_folder import size_of
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.tables import Labelled
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options, peers
from experiments.shared.peers import best_settings
from experiments.shared.results import record

_BYTES_FOR_A_ROW = 10  # of fastText's, beside one for every two dimensions


def ours(model: DocClassifier, megabytes: float, test: Labelled, folder: Path) -> dict[str, Any]:
    model.shrink(megabytes).save(folder)
    accuracy = load(folder).score(test.texts, test.labels)
    return {"megabytes": size_of(folder) / 1e6, "accuracy": accuracy}


def theirs(megabytes: float, test: Labelled, folder: Path) -> dict[str, Any]:
    """Prunes, retrains and quantises the model in `folder`, with fewer rows until it fits."""
    from fasttext import load_model

    path, rows = folder / "small.ftz", 0
    while True:
        model = load_model(str(folder / "whole.bin"))
        rows = rows or int(megabytes * 1e6 / (model.get_dimension() / 2 + _BYTES_FOR_A_ROW))
        model.quantize(str(folder / "train.txt"), cutoff=rows, retrain=True, qnorm=True, verbose=0)
        model.save_model(str(path))
        if (size := path.stat().st_size / 1e6) <= megabytes:
            accuracy = peers.share_right(test, peers.fasttext_labels(model, test.texts))
            return {"fasttext_megabytes": size, "fasttext": accuracy}
        rows = int(0.97 * rows * megabytes / size)


def main(_: list[str]) -> None:
    corpus = options.sized(imdb())
    train, test = corpus.train, corpus.test
    assert test is not None
    model = DocClassifier(**options.settings()).fit(train.texts, train.labels, corpus.unlabeled)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        peer = peers.train_fasttext(train, folder, 0, **best_settings("fasttext"))
        peer.save_model(str(folder / "whole.bin"))
        whole = ours(model, 1e6, test, folder / "model") | {
            "fasttext_megabytes": (folder / "whole.bin").stat().st_size / 1e6,
            "fasttext": peers.share_right(test, peers.fasttext_labels(peer, test.texts)),
        }
        record(options.results("shrinking"), "whole", whole)
        for size in flags.FLAGS.megabytes:
            result = ours(model, size, test, folder / "model") | theirs(size, test, folder)
            record(options.results("shrinking"), f"{size:g}", result)


if __name__ == "__main__":
    flags.DEFINE_multi_float("megabytes", [10, 1], "A size; repeat the flag.")
    options.define_files()
    options.define_settings(ClassifierSettings)
    options.run(main, megabytes=[1])

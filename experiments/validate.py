"""Scores `DocClassifier` on a validation split, for choosing settings.

python -m experiments.validate --split imdb --settings '{}' --settings '{"C": 0.1}'
"""

import json

from absl import app, flags

from dvcos_jax import DocClassifier
from dvcos_jax.evaluation.protocols import fit_corpus, score
from experiments.shared.recording import RESULTS, record
from experiments.shared.splits import SPLITS


def main(_: list[str]) -> None:
    for split in flags.FLAGS.split:
        corpus = SPLITS[split]()
        assert corpus.test is not None
        for settings in map(json.loads, flags.FLAGS.settings):
            model = fit_corpus(DocClassifier(**settings), corpus, transductive=False)
            result = {"settings": model.get_params(), **score(model, corpus.test)}
            record(RESULTS / "validate.json", f"{split} {json.dumps(settings)}", result)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("split", ["imdb"], list(SPLITS), "A split; repeat the flag.")
    flags.DEFINE_multi_string("settings", ["{}"], "Settings as JSON; repeat the flag.")
    app.run(main)

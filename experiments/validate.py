"""Scores `DocClassifier` on a validation split, for choosing settings.

python -m experiments.validate --split imdb --settings '{}' --settings '{"C": 0.1}'
"""

import json
from pathlib import Path

from absl import flags

from dvcos_jax import DocClassifier
from dvcos_jax.evaluation.protocols import fit_corpus, score
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.corpora import SPLITS
from experiments.shared.results import record


def main(_: list[str]) -> None:
    for split in flags.FLAGS.split:
        corpus = SPLITS[split]()
        assert corpus.test is not None
        for settings in map(json.loads, flags.FLAGS.settings):
            model = fit_corpus(
                DocClassifier(**settings | options.settings()), corpus, transductive=False
            )
            result = {"settings": model.get_params(), **score(model, corpus.test)}
            record(Path(flags.FLAGS.results), f"{split} {json.dumps(settings)}", result)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("split", ["imdb"], list(SPLITS), "A split; repeat the flag.")
    flags.DEFINE_multi_string("settings", ["{}"], "Settings as JSON; repeat the flag.")
    options.define_files(file="validate.json")
    options.define_constants()
    options.define_settings(ClassifierSettings)
    options.run(main, split=["demo"])

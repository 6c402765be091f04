import shlex

import pytest

from dvcos_jax.cli.main import main
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.tables import Corpus


@pytest.fixture
def dvcos(tmp_path, monkeypatch, capsys, topics, write_csv):
    """Runs a command in a folder that holds train.csv and test.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(BENCHMARKS, "polarity", lambda: Corpus(topics(90), folds=[0, 1, 2] * 30))
    write_csv("train.csv", topics(120))
    write_csv("test.csv", topics(40, 1))

    def run(command, status=0):
        assert main(shlex.split(command)) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def model(classifier, tmp_path):
    """The classifier, saved as `model`."""
    classifier.save(tmp_path / "model")
    return classifier

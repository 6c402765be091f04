"""Entities are found, and scored, as seqeval does it."""

import numpy as np
import pytest
from seqeval.metrics import classification_report
from seqeval.scheme import BILOU

from dvcos_jax.data.word_tags import scheme_of
from dvcos_jax.multitask.evaluate import entity_scores

TYPES = ("LOC", "PER", "WORK_OF-ART")


def random_tags(letters, types, seed):
    """Returns true tags, and found ones with a fifth changed. Many of both are ill-formed."""
    rng = np.random.default_rng(seed)
    tags = ["O", *(f"{letter}-{kind}".rstrip("-") for letter in letters for kind in types)]
    truth = [rng.choice(tags, rng.integers(1, 12)).tolist() for _ in range(150)]
    found = [[str(rng.choice(tags)) if rng.random() < 0.2 else x for x in row] for row in truth]
    return truth, found


def assert_agrees(scores, truth, found, **options):
    report = classification_report(truth, found, output_dict=True, zero_division=0, **options)
    for ours, theirs in {"f1": "f1-score", "precision": "precision", "recall": "recall"}.items():
        assert scores[f"entity_{ours}"] == pytest.approx(report["micro avg"][theirs])
    assert 0.1 < scores["entity_f1"] < 0.9
    theirs = [row["support"] for name, row in report.items() if not name.endswith(" avg")]
    assert sorted(row["documents"] for row in scores["per_class"].values()) == sorted(theirs)


@pytest.mark.parametrize("types", [TYPES, [""]], ids=["typed", "bare"])
@pytest.mark.parametrize("letters", ["I", "BI", "IE", "BIES", "BILU"])
def test_each_scheme_scores_as_in_seqeval(letters, types):
    options = {"mode": "strict", "scheme": BILOU} if letters == "BILU" else {}
    for seed in range(3):
        truth, found = random_tags(letters, types, seed)
        assert_agrees(entity_scores(truth, found), truth, found, **options)


SPELLINGS = {
    "underscore": lambda tag: tag.replace("-", "_", 1),
    "suffix": lambda tag: f"{tag[2:]}-{tag[0]}".lstrip("-"),
    "lower case": str.lower,
    "zero": lambda tag: "0" if tag == "O" else tag,
    "BMES": lambda tag: tag.replace("I-", "M-"),
    "BMEWO": lambda tag: tag.replace("I-", "M-").replace("S-", "W-"),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_another_spelling_of_a_scheme_scores_the_same(spell):
    truth, found = random_tags("BIES", TYPES, 0)
    spelled = ([list(map(spell, row)) for row in side] for side in (truth, found))
    assert_agrees(entity_scores(*spelled), truth, found)


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], ["0", "1", "2"], ["NOUN", "VERB", "X"], ["O", "PER", "LOC"], [*"SML"]]
)
def test_labels_of_no_scheme_get_no_entity_score(labels):
    assert scheme_of(labels) is None
    scores = entity_scores([labels], [[*labels[:2], labels[0]]])
    assert not any(key.startswith("entity") for key in scores)
    assert scores["word_accuracy"] == 2 / 3
    assert scores["per_class"][str(labels[0])]["precision"] == 0.5


def test_the_models_classes_settle_the_scheme_and_a_strange_label_is_an_error():
    truth, found = [["B-a", "I-a", "B-b"], ["DATE"]], [["B-a", "B-a", "B-b"], [None]]
    scores = entity_scores(truth, found, ["B-a", "I-a", "B-b", "O"])
    assert [scores[f"entity_{key}"] for key in ("precision", "recall", "f1")] == [1 / 3] * 3
    assert (scores["word_accuracy"], scores["per_class"]["DATE"]["recall"]) == (0.5, 0)

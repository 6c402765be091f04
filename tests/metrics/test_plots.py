"""With many classes, the plot and the table show the worst ones."""

import numpy as np
from scipy import sparse

from dvcos_jax.cli.reports import format_scores
from dvcos_jax.metrics import plots
from dvcos_jax.metrics.scores import classification_scores

NAMES = [f"c{number:02}" for number in range(77)]
TRUE = np.repeat(np.arange(77), 100)
# Class k has k errors in 100, and they all go to a class that is not among the worst.
CHOSEN = np.where(np.tile(np.arange(100), 77) < TRUE, TRUE % 40, TRUE)


def test_the_matrix_starts_with_the_worst_class_and_its_rows_add_up():
    _, (axes,) = plots.panels(1)
    plots.draw_confusion(axes, sparse.csr_array((np.ones(7700, int), (TRUE, CHOSEN))), NAMES, "")
    assert [label.get_text() for label in axes.get_yticklabels()] == NAMES[:-21:-1]
    assert axes.get_xticklabels()[-1].get_text() == "(other)"
    np.testing.assert_allclose(axes.images[0].get_array().sum(axis=1), 1)


def test_the_table_starts_with_the_worst_class():
    truth, chosen = (column[:, None] == np.arange(77) for column in (TRUE, CHOSEN))
    scores = classification_scores(truth, chosen, NAMES)
    lines = format_scores(scores | {"protocol": "inductive", "seen_with_label": 0}).splitlines()
    assert lines[-51].endswith("c76")
    assert lines[-1].startswith("... and 27 other classes")

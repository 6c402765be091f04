"""Draws a run's learning curves, and the cosines of its tasks' gradients."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from dvcos_jax.metrics import plots
from dvcos_jax.multitask.tasks import TaskSpec

Lines = dict[str, list[tuple[int, float]]]


def curves(history: list[dict[str, Any]], specs: list[TaskSpec]) -> Figure:
    """Draws the records of a run's log, with a panel for each quantity that they hold."""
    tasks = [spec.name for spec in specs]
    losses: Lines = {name: [] for name in tasks}
    scores: Lines = {name: [] for name in tasks}
    weights: Lines = {name: [] for name in tasks}
    cosines: Lines = defaultdict(list)
    for record in history:
        for lines, key in ((losses, "losses"), (scores, "dev"), (weights, "weights")):
            for name, value in record.get(key, {}).items():
                if value is not None:
                    lines[name].append((record["step"], value))
        for name, others in record.get("cosines", {}).items():
            for other, cosine in others.items():
                cosines[f"{name} and {other}"].append((record["step"], cosine))

    panels = [(losses, "Training loss", "Loss")]
    errors = {spec.name: scores.pop(spec.name) for spec in specs if spec.by_error}
    if any(scores.values()):
        panels.append((scores, "Dev scores", "Accuracy, F1 or Pearson correlation"))
    if any(errors.values()):
        panels.append((errors, "Dev errors", "Mean absolute error"))
    if cosines:
        panels.append((cosines, "The tasks' gradients (below 0, they conflict)", "Cosine"))
    if any(weights.values()):
        panels.append((weights, "The weights that the surgery gave", "Weight"))
    figure, axes = plots.panels(len(panels))
    for panel, (lines, title, quantity) in zip(axes, panels, strict=True):
        plots.draw_lines(panel, lines)
        panel.set(title=title, xlabel="Step", ylabel=quantity)
        if lines is cosines:
            panel.axhline(0, color="grey", linewidth=0.8)
    return figure

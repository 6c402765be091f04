"""Lays out results in words and columns, for a terminal."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from dvcos_jax.common.files import as_path
from dvcos_jax.predictor.decoders import Policy

_PROTOCOLS = {
    "inductive": "scored texts kept out of training",
    "transductive": "scored texts trained on, without their labels",
    "training set": "these texts were trained on, with their labels",
    "unknown": "the model does not record all the texts that trained it",
}
_FEW_CLASSES = 20  # More than these are sorted by their F1.
_MOST_CLASSES = 50  # No more than these are listed.
_COSTS = (  # a JSON key, its title and its format
    ("megabytes", "megabytes", ",.3f"),
    ("ngrams", "n-grams", ","),
    ("ngram_vectors", "with a vector", ","),
    ("accuracy", "accuracy", ".2%"),
    ("accuracy_interval", "its 95% interval", None),
    ("macro_f1", "macro F1", ".2%"),
    ("calibration_error", "calibration error", ".4f"),
    ("rmse", "RMSE", ".4g"),
)


def format_scores(scores: dict[str, Any]) -> str:
    """Returns the report on one scored set: its metrics, how it was scored, and each class."""
    if not scores:
        return "No score. Pass --test FILE, or run `dvcos evaluate`."
    lines = [*_metric_lines(scores), *_protocol_lines(scores)]
    if "per_class" in scores:
        lines += ["", _per_class(scores["per_class"])]
    return "\n".join(lines)


def format_share(scores: dict[str, Any], key: str) -> str:
    """Returns a score as a percentage, with its interval if it has one."""
    if (interval := scores.get(f"{key}_interval")) is None:
        return f"{scores[key]:.2%}"
    return f"{scores[key]:.2%} (95% interval {_ends(interval)})"


def _ends(interval: Sequence[float]) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def _metric_lines(scores: dict[str, Any]) -> list[str]:
    """Returns a line for each metric that the scores have."""
    tagged = "micro_f1" in scores
    if "pearson" in scores:
        lines = [f"{key.title():<11}{_correlation(scores[key])}" for key in ("pearson", "spearman")]
        errors = [key for key in ("rmse", "mae") if key in scores]
        lines = [f"{key.upper():<11}{scores[key]:.5g}" for key in errors] + lines
    elif "mrr" in scores:
        lines = [
            f"MRR        {scores['mrr']:.4f} (of each pair's second text, among them all)",
            f"recall@1   {scores['recall_at_1']:.2%}",
        ]
    elif "perplexity" in scores:
        lines = [
            f"accuracy   {format_share(scores, 'masked_accuracy')}, of the masked tokens",
            f"perplexity {scores['perplexity']:.4g}",
        ]
    elif "entity_f1" in scores:
        lines = [
            f"entity F1  {scores['entity_f1']:.2%} (type, start and end all right)",
            f"accuracy   {format_share(scores, 'word_accuracy')}, of the words",
        ]
    elif "word_accuracy" in scores:
        share = format_share(scores, "word_accuracy")
        lines = [f"accuracy   {share}, of the words; no scheme such as B-LOC"]
    else:
        meaning = ", with every tag of a text right" if tagged else ""
        lines = [f"accuracy   {format_share(scores, 'accuracy')}{meaning}"]
    if tagged:
        lines += [
            f"P@1        {scores['precision_at_1']:.2%} (the likeliest tag of a tagged text right)",
            f"micro F1   {scores['micro_f1']:.2%}",
        ]
    if "macro_f1" in scores:
        lines.append(f"macro F1   {scores['macro_f1']:.2%}")
    return lines


def _protocol_lines(scores: dict[str, Any]) -> list[str]:
    """Returns lines on how many texts were scored, and on whether training saw them."""
    documents = f"documents  {scores['documents']:,}"
    if "validation" in scores:
        documents += " held out for validation"
    folds = scores.get("folds", 1)
    if folds > 1:
        documents += f", over {folds} folds"
    protocol = scores["protocol"]
    lines = [documents, f"protocol   {protocol} ({_PROTOCOLS[protocol]})"]

    if (seen := scores["seen_with_label"]) and protocol != "training set":
        lines.append(
            f"left out   {seen:,} more, whose labels the model has learnt, or their copies'"
        )
    if (read := scores.get("seen_without_label")) and protocol == "inductive":
        lines.append(f"overlap    {read:,} of the scored texts were trained on, without a label")
    return lines


def format_abstaining(scores: dict[str, Any]) -> Iterator[str]:
    """Yields the paragraphs on the confused pairs, the coverage and the chosen threshold."""
    if pairs := scores.get("confused"):
        rows = [[f"{pair['documents']:,}", pair["true"], pair["predicted"]] for pair in pairs]
        yield format_table([["mistakes", "true label", "predicted"], *rows], right=1)
    if curve := scores.get("coverage_curve"):
        rows = [
            [
                f"{p['coverage']:.1%}",
                f"{p['covered_accuracy']:.1%}",
                _ends(p["covered_accuracy_interval"]),
                f"{p['min_confidence']:.6f}",
            ]
            for p in curve
            if p["coverage"]
        ]
        yield format_table([["coverage", "accuracy", "95% interval", "--min-confidence"], *rows])
    if scores.get("min_confidence") is None:
        return
    text = policy_flags(Policy(scores["min_confidence"], scores.get("min_familiarity", 0)))
    text += f" labels {scores['coverage']:.2%} of the texts"
    if scores["covered_accuracy"] is not None:
        text += f", and {format_share(scores, 'covered_accuracy')} of those are right"
    if "target_accuracy" in scores:
        text += (
            f".\nWith {scores['confidence_level']:.0%} confidence, it gives at least "
            f"{100 * scores['target_accuracy']:g}% on new texts of the same kind"
        )
    yield f"{text}."


def policy_flags(policy: Policy) -> str:
    """Writes a policy as the flags that would state it."""
    floor = f" --min-familiarity {policy.min_familiarity:g}" if policy.min_familiarity else ""
    return f"--min-confidence {policy.min_confidence:g}{floor}"


def format_comparison(scores: dict[str, Any], other: str | None) -> Iterator[str]:
    """Yields the paragraphs on the difference from another model, and on the classes."""
    if other is None:
        return
    against, (low, high) = scores["against"], scores["interval"]
    lines = [f"Against {one_line(other)}, on {against['documents']:,} rows:"]
    if "mae" in against:
        change = f"{scores['difference']:+.5g} in MAE (95% interval {low:+.5g} to {high:+.5g})"
        lines += [f"old MAE    {against['mae']:.5g}", f"difference {change}"]
        low, high = -high, -low
    else:
        ends = f"{100 * low:+.1f} to {100 * high:+.1f}"
        lines += [
            f"new        {format_share(against, 'new_accuracy')}",
            f"old        {format_share(against, 'accuracy')}",
            f"difference {100 * scores['difference']:+.2f} points (95% interval {ends})",
        ]
    lines.append(f"fixed      {scores['fixed']:,} rows, and broken {scores['broken']:,}")
    verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to be better or worse"
    yield "\n".join([*lines, f"The new model is {verdict}."])
    for key, title, counts in (
        ("moved", "class that moved", ("fixed", "broken", "documents")),
        ("only_new", "class of the new model alone", ("right", "documents")),
        ("only_old", "class of the old model alone", ("right", "documents")),
    ):
        if found := scores.get(key):
            rows = [[*(f"{x[count]:,}" for count in counts), x["class"]] for x in found]
            more = f"\n... and {len(rows) - _FEW_CLASSES:,} more, which --json gives."
            table = format_table([[*counts, title], *rows[:_FEW_CLASSES]])
            yield table + more * (len(rows) > _FEW_CLASSES)


def format_costs(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Returns a table of the sizes and the scores of a model and of its small copy."""
    rows = [["before", "after", ""]]
    for key, title, spec in _COSTS:
        if key in after:
            show = _ends if spec is None else f"{{:{spec}}}".format
            rows.append([*(show(x[key]) if key in x else "" for x in (before, after)), title])
    return "\n".join(
        [format_table(rows), *(["", *_protocol_lines(after)] if "protocol" in after else ())]
    )


def format_tasks(tasks: dict[str, dict[str, Any]]) -> str:
    """Returns a table of each task's dev score."""
    if not tasks:
        return "No score. Give a task a dev file, or run `dvcos evaluate`."
    rows = [["task", "dev score", "documents", "seen in training", "protocol"]]
    for name, scores in tasks.items():
        named = next((key for key in ("mrr", "masked_accuracy") if key in scores), None)
        if metric := scores.get("metric", named):
            is_share = f"{metric}_interval" in scores
            shown = format_share(scores, metric) if is_share else _correlation(scores[metric])
            score = f"{metric} {shown}"
        elif "pearson" in scores and "mae" not in scores and "spearman" in scores:
            score = f"Spearman {_correlation(scores['spearman'])}"
        elif "pearson" in scores:
            score = f"Pearson {_correlation(scores['pearson'])}"
            score = f"MAE {scores['mae']:.5g}, {score}" if "mae" in scores else score
        elif "entity_f1" in scores:
            score = f"entity F1 {scores['entity_f1']:.2%}"
        elif "word_accuracy" in scores:
            score = f"word accuracy {format_share(scores, 'word_accuracy')}"
        elif "micro_f1" in scores:
            score = f"micro F1 {scores['micro_f1']:.2%}"
            score += f" at {scores['threshold']:g}" if "threshold" in scores else ""
        else:
            score = f"accuracy {format_share(scores, 'accuracy')}"
        counts = [f"{scores['documents']:,}", f"{scores['seen_with_label']:,}"]
        rows.append([name, score, *counts, scores["protocol"]])
    epoch = next(iter(tasks.values()))["epoch"]
    return f"{format_table(rows, right=0)}\n\nThis model is from epoch {epoch}."


def write_plot(figure: Any, options: Namespace) -> None:
    """Saves the figure to --out, or else in the model's folder, and prints its path."""
    from dvcos_jax.metrics.plots import save_figure

    out = as_path(options.out) if options.out else as_path(options.model) / "plot.png"
    save_figure(figure, out)
    print(json.dumps({"out": str(out)}) if options.json else out)


def _correlation(value: float | None) -> str:
    return "undefined (one side never varies)" if value is None else f"{value:.4f}"


def _per_class(scores: dict[str, dict[str, Any]]) -> str:
    """Lists a few classes in their own order, and many by their F1, the worst first."""
    names = list(scores)
    if len(names) > _FEW_CLASSES:
        names.sort(key=lambda name: (scores[name]["f1"], -scores[name]["documents"]))
    rows = [["precision", "recall", "F1", "documents", "class"]]
    for name in names[:_MOST_CLASSES]:
        shares = [f"{scores[name][key]:.1%}" for key in ("precision", "recall", "f1")]
        rows.append([*shares, f"{scores[name]['documents']:,}", name])
    more = len(names) - _MOST_CLASSES
    rest = f"\n... and {more:,} other classes that score no worse, which --json gives."
    return format_table(rows) + (rest if more > 0 else "")


def format_table(rows: Sequence[Sequence[str]], right: int | None = None) -> str:
    """Lays out rows as aligned columns of text.

    The first `right` columns, by default all but the last, are aligned on the right.
    """
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right = len(widths) - 1 if right is None else right
    lines = []
    for row in cells:
        aligned = [
            cell.rjust(widths[i]) if i < right else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        ]
        lines.append("  ".join(aligned).rstrip())
    return "\n".join(lines)


def one_line(text: str) -> str:
    """Returns users' text on one line, with nothing in it that a terminal would act on."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())

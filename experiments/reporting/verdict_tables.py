"""Judges the two papers' claims. Each verdict follows from the results, by a fixed rule."""

from collections.abc import Callable, Iterable
from itertools import combinations
from pathlib import Path
from statistics import mean

from experiments.reporting import published
from experiments.reporting.cells import DIVERGED, NOT_RUN, Rows, Run, finished, runs_of
from experiments.reporting.multitask_tables import (
    HEAD_STEPS,
    dev_error,
    frozen_runs,
    head_runs,
)
from experiments.reporting.paper_tables import CORPORA, NAMES, SOLVERS, as_far_as_it_ran, paper_run
from experiments.shared.options import OBJECTIVES
from experiments.shared.results import by_size, error_of_lead, interval

_HEADER = ["Claim", "Its figure", "Ours", "Verdict"]
_NEAR = 0.5  # points, by which a score on IMDB may fall short of the published one
_IMDB_TEST = 25_000
_TASKS = ("sst", "quora", "sts")
_TITLES = ("SST-5", "Quora", "STS")
_REACH = 3.0  # points: about two standard errors of a score on the dev set of SST-5, or of STS
_OTHER_DATA = "undecided: other training data"
_NO_RUN = [NOT_RUN, "undecided"]
_SUBJECTS = {"dot": "that dot product", "l2r": "L2R", "cosine": "the cosine"}
# Each claim on the paper's Table 3, its measure, and the order that it puts the objectives in.
_GEOMETRY: tuple[tuple[str, str, Callable[[float, float, float], bool]], ...] = (
    ("The cosine's vectors are the shortest", "norm", lambda dot, l2r, cos: cos < min(dot, l2r)),
    ("L2R's are shorter than that dot product's", "norm", lambda dot, l2r, _: l2r < dot),
    ("The cosine's are most alike in a class", "same", lambda dot, l2r, cos: cos > max(dot, l2r)),
)


def judged(low: float, high: float) -> str:
    """Judges the claim that a difference is positive, from its 95% interval."""
    if low > 0:
        return "**holds**"
    return "**fails**" if high < 0 else "undecided"


def _met(holds: bool) -> str:
    return "**holds**" if holds else "**fails**"


def _reached(ours: float | None, theirs: float) -> list[str]:
    return _NO_RUN if ours is None else [f"{ours:.2f}", _met(ours >= theirs - _NEAR)]


def _lead_on_imdb(first: float | None, second: float | None) -> list[str]:
    """Judges a difference of two accuracies, as if their errors fell on unrelated reviews."""
    if first is None or second is None:
        return _NO_RUN
    reach = 196 * error_of_lead(first / 100, second / 100, _IMDB_TEST)
    lead = first - second
    return [f"{lead:+.2f} ± {reach:.2f}", judged(lead - reach, lead + reach)]


def _lead(first: list[Run], second: list[Run], key: str) -> list[str]:
    """Judges the difference of two systems that ran with the same seeds, on the same texts."""
    ours, others = finished(first, key), finished(second, key)
    if len(ours) != len(others) or len(ours) < 2:
        return _NO_RUN
    if "documents" in first[0]:
        error = error_of_lead(mean(ours), mean(others), first[0]["documents"], key == "pearson")
    else:
        error = dev_error(first[0], second[0], key)
    low, high = interval([100 * (a - b) for a, b in zip(ours, others, strict=True)], 100 * error)
    return [f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}", judged(low, high)]


def _percent(runs: list[Run], key: str) -> float | None:
    values = finished(runs, key)
    return 100 * mean(values) if values else None


def _as_trained(folder: Path, name: str, order: int) -> float | None:
    return _percent(paper_run(folder, name, order), "trained_accuracy")


def _table1_verdicts(folder: Path, order: int, ngrams: str) -> Rows:
    """Judges one row of the paper's Table 1: its three scores, and the leads between them."""
    theirs = dict(zip(OBJECTIVES, published.TABLE_1[order], strict=True))
    ours = {objective: _as_trained(folder, objective, order) for objective in OBJECTIVES}
    for objective, figure in theirs.items():
        claim = f"{NAMES[objective]} on {ngrams}, at Table 2's settings"
        _, verdict = _reached(ours[objective], figure)
        shown = as_far_as_it_ran(folder, objective, order)
        yield [claim, f"{figure:.2f}", shown, _met(False) if shown == DIVERGED else verdict]
    # The printed rate spoils the dot product, so a lead over that run would prove nothing.
    ours["dot"] = _as_trained(folder, "lower-rate", order)
    claim = f"Dot on {ngrams}, if its rate is read as 0.025"
    yield [claim, f"{theirs['dot']:.2f}", *_reached(ours["dot"], theirs["dot"])]
    for pair in combinations(OBJECTIVES, 2):
        worse, better = sorted(pair, key=theirs.__getitem__)
        claim = f"On {ngrams}, {_SUBJECTS[better]} beats {_SUBJECTS[worse]}"
        lead = theirs[better] - theirs[worse]
        yield [claim, f"{lead:+.2f}", *_lead_on_imdb(ours[better], ours[worse])]


def _table3_verdicts(folder: Path) -> Rows:
    """Judges the orders that the paper finds among the measures of its vectors."""
    runs = [paper_run(folder, name, 3) for name in ("lower-rate", "l2r", "cosine")]
    for claim, key, holds in _GEOMETRY:
        figure = _triple(published.TABLE_3[key])
        found = [finished(own, key) for own in runs]
        if all(found):
            ours = [mean(values) for values in found]
            yield [claim, figure, _triple(ours), _met(holds(*ours))]
        else:
            yield [claim, figure, *_NO_RUN]


def _triple(values: Iterable[float]) -> str:
    return " / ".join(f"{value:.2f}" for value in values)


def vector_verdicts(folder: Path) -> Rows:
    """Judges the claims of Thongtan and Phienthrakul."""
    yield _HEADER
    yield from _table1_verdicts(folder, 1, "unigrams")
    if any(paper_run(folder, objective, 2) for objective in OBJECTIVES):
        yield from _table1_verdicts(folder, 2, "bigrams")
    else:
        yield ["The three on bigrams", _triple(published.TABLE_1[2]), *_NO_RUN]
    yield from _table1_verdicts(folder, 3, "trigrams")
    yield from _table3_verdicts(folder)

    *_, cosine = published.TABLE_1[3]
    fast = _percent(runs_of(folder / "table1-alternating.json", "cosine 3"), "accuracy")
    yield ["Cosine on trigrams, by our fast solver", f"{cosine:.2f}", *_reached(fast, cosine)]
    *_, control = by_size(folder, "control").values() or [folder / "control.json"]
    swapped = _percent(runs_of(control, "cosine 6"), "trained_accuracy")
    cells = _NO_RUN if swapped is None else [f"{swapped:.2f}", _met(swapped < 55)]
    if swapped is not None and control.name != "control.json":  # It ran on a sample.
        cells[1] = _OTHER_DATA
    yield ["The cosine fails at the dot product's rate", "about 50", *cells]
    joined = _percent(runs_of(folder / "table4.json", "cosine"), "joined")
    for claim, figure in (
        ("Cosine vectors with the bag", published.TABLE_4[2]),
        ("The same, as Zhang and Arefyev corrected it", published.REVISITED["joined"]),
    ):
        yield [claim, f"{figure:.2f}", *_reached(joined, figure)]


def small_corpus_verdicts(folder: Path) -> Rows:
    """Judges the cosine's lead over the dot product on each smaller corpus, for each solver."""

    def lead(file: str, variant: str, key: str = "accuracy") -> list[str]:
        """Gives both solvers' cells. `file` and `variant` may name `{solver}` and `{objective}`."""
        cells = []
        for solver in SOLVERS:
            path = folder / file.format(solver=solver)
            names = (variant.format(solver=solver, objective=name) for name in ("cosine", "dot"))
            cosine, dot = (runs_of(path, name) for name in names)
            cells += _lead(cosine, dot, key)
        return cells

    yield ["Cosine less dot", "`alternating`", "", "`sgd`", ""]
    yield ["IMDB, 20,000 reviews, tuned", *lead("table1-{solver}-20000.json", "{objective} 3")]
    for corpus, title in CORPORA.items():
        yield [title, *lead(f"future-{corpus}.json", "{solver} {objective}")]
    yield ["STS, Pearson", *lead("future-sts.json", "{solver} {objective}", "pearson")]


def multitask_verdicts(folder: Path) -> Rows:
    """Judges the claims of the CS224N report."""

    def gain(after: str, before: str, task: str) -> list[str]:
        place = _TASKS.index(task)
        theirs = published.REPORT[after][place] - published.REPORT[before][place]
        return [
            f"{theirs:+.1f}",
            *_lead(frozen_runs(folder, after), frozen_runs(folder, before), task),
        ]

    yield _HEADER
    yield ["Interleaving with PCGrad helps SST-5", *gain("table2", "table1", "sst")]
    yield ["It helps STS", *gain("table2", "table1", "sts")]
    yield ["The cosine as a feature helps STS", *gain("table3", "table2", "sts")]
    *cells, _ = gain("table3", "table4", "sst")
    yield ["SST-5 is better without a first stage on Yelp", *cells, _OTHER_DATA]
    surgery = folder / "surgery.json"
    pcgrad, plain = (runs_of(surgery, name) for name in ("pcgrad", "sum"))
    claim = "PCGrad itself helps, in the mean of a fine-tuned MiniLM's three scores"
    yield [claim, "not measured", *_lead(pcgrad, plain, "mean")]
    lengths = max(HEAD_STEPS), min(HEAD_STEPS)
    most, fewest = (head_runs(folder, steps, "0.3") for steps in lengths)
    claim = "The extra updates of interleaving alone help SST-5, if Quora sets their number"
    yield [claim, "not measured", *_lead(most, fewest, "sst")]
    for name, theirs in published.REPORT.items():
        table = name.replace("table", "Table ")
        for place, (task, title) in enumerate(zip(_TASKS, _TITLES, strict=True)):
            ours = _percent(frozen_runs(folder, name), task)
            if ours is None:
                cells = _NO_RUN
            elif task == "quora" or (name, task) == ("table4", "sst"):
                cells = [f"{ours:.1f}", _OTHER_DATA]
            else:
                cells = [f"{ours:.1f}", _met(ours >= theirs[place] - _REACH)]
            yield [f"{table}'s score on {title}", str(theirs[place]), *cells]


TABLES = (vector_verdicts, small_corpus_verdicts, multitask_verdicts)

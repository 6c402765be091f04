"""Judges the two papers' claims. Each verdict follows from the results, by a fixed rule."""

from collections.abc import Callable, Iterable
from itertools import combinations
from math import sqrt
from pathlib import Path
from statistics import mean

from experiments.reporting import published
from experiments.reporting.cells import DIVERGED, NOT_RUN, Rows, Run, finished, runs_of
from experiments.reporting.multitask_tables import (
    HEAD_STEPS,
    WHOLE_STEPS,
    frozen_runs,
    head_runs,
    table5_runs,
)
from experiments.reporting.paper_tables import CORPORA, NAMES, SOLVERS, as_far_as_it_ran, paper_run
from experiments.shared.options import OBJECTIVES
from experiments.shared.results import by_size, interval

_HEADER = ["Claim", "Its figure", "Ours", "Verdict"]
_NEAR = 0.5  # points, by which a score on IMDB may fall short of the published one
_IMDB_TEST = 25_000
_TASKS = ("sst", "quora", "sts")
_REACH = (3.0, 0.7, 3.0)  # about two standard errors of a score on each task's dev set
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
    reach = 1.96 * sqrt((first * (100 - first) + second * (100 - second)) / _IMDB_TEST)
    lead = first - second
    return [f"{lead:+.2f} ± {reach:.2f}", judged(lead - reach, lead + reach)]


def _lead_over_seeds(first: list[float], second: list[float]) -> list[str]:
    """Judges the difference of two systems that ran with the same seeds."""
    if len(first) != len(second) or len(first) < 2:
        return _NO_RUN
    low, high = interval([100 * (a - b) for a, b in zip(first, second, strict=True)])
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
    yield ["The cosine fails at the dot product's rate, here on a sample", "about 50", *cells]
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
            cells += _lead_over_seeds(*(finished(runs_of(path, name), key) for name in names))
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
        first, second = (finished(frozen_runs(folder, name), task) for name in (after, before))
        return [f"{theirs:+.1f}", *_lead_over_seeds(first, second)]

    yield _HEADER
    yield ["Interleaving with PCGrad helps SST-5", *gain("table2", "table1", "sst")]
    yield ["It helps STS", *gain("table2", "table1", "sts")]
    yield ["The cosine as a feature helps STS", *gain("table3", "table2", "sts")]
    yield ["SST-5 is better without a first stage on Yelp", *gain("table3", "table4", "sst")]
    surgery = folder / "surgery.json"
    pcgrad, plain = (finished(runs_of(surgery, name), "mean") for name in ("pcgrad", "sum"))
    claim = "PCGrad itself helps, in the mean of a fine-tuned MiniLM's three scores"
    yield [claim, "not measured", *_lead_over_seeds(pcgrad, plain)]
    lengths = max(HEAD_STEPS), min(HEAD_STEPS)
    most, fewest = (finished(head_runs(folder, steps, "0.3"), "sst") for steps in lengths)
    claim = "The extra updates of interleaving alone help SST-5, if Quora sets their number"
    yield [claim, "not measured", *_lead_over_seeds(most, fewest)]
    for name, theirs in published.REPORT.items():
        claim = f"Table {name.removeprefix('table')}'s scores"
        yield [claim, *_all_reached(frozen_runs(folder, name), theirs)]
    final = table5_runs(folder)
    share = final[0]["steps"] / WHOLE_STEPS if final else 1
    claim = "Table 5's scores, from a fine-tuned BERT-base"
    yield [claim, *_all_reached(final, published.REPORT_FINAL, share)]


def _all_reached(runs: list[Run], theirs: tuple[float, ...], share: float = 1) -> list[str]:
    """Judges three scores. A `share` of a run can reach them, but cannot show that they fail."""
    figure = " / ".join(map(str, theirs))
    if not runs:
        return [figure, *_NO_RUN]
    ours = [100 * mean(finished(runs, task)) for task in _TASKS]
    holds = all(a >= b - reach for a, b, reach in zip(ours, theirs, _REACH, strict=True))
    scores = " / ".join(f"{score:.1f}" for score in ours)
    if share >= 1:
        return [figure, scores, _met(holds)]
    return [figure, f"{scores} after {share:.0%} of the run", _met(holds) if holds else "undecided"]


TABLES = (vector_verdicts, small_corpus_verdicts, multitask_verdicts)

"""Holds the tables of the docs equal to the committed results."""

import re

import pytest

from experiments import report
from experiments.reporting import cells, multitask_tables, verdict_tables
from experiments.shared.options import RESULTS
from experiments.shared.results import record

PAGES = {
    str(path.relative_to(report.DOCS)): text
    for path, text in report.pages_with_tables(report.DOCS).items()
}
# A table's cell that holds one figure, such as `| **93.5%** |` or `| 105 s |`.
FIGURE = re.compile(r"\| \**[-+]?\d[\d.,e-]*(?:%| s)?\** \|")


@pytest.mark.parametrize("name", PAGES)
def test_the_docs_have_the_committed_results(name):
    page = PAGES[name]
    assert report.filled(page, RESULTS) == page, "Run python -m experiments.report"
    assert report.filled(page, RESULTS / "none") != page


@pytest.mark.parametrize("name", PAGES)
def test_no_table_of_figures_is_written_by_hand(name):
    assert FIGURE.search(PAGES[name])
    assert not FIGURE.findall(report.MARKED_TABLE.sub("", PAGES[name]))


def test_each_table_stands_once():
    marked = [name for page in PAGES.values() for name in report.MARKED_TABLE.findall(page)]
    assert sorted(marked) == sorted(report.TABLES)


@pytest.mark.parametrize("folder", [RESULTS, RESULTS / "none"], ids=["committed", "empty"])
def test_every_row_is_as_wide_as_its_header(folder):
    widths = {name: set(map(len, table(folder))) for name, table in report.TABLES.items()}
    assert not [name for name, found in widths.items() if len(found) > 1]


def test_a_verdict_follows_the_figures(tmp_path):
    path = tmp_path / "table1-paper.json"
    record(path, "dot 1/0/a", {"trained_accuracy": 0.8909})  # 0.51 under the paper
    record(path, "l2r 1/0/a", {"trained_accuracy": 0.8666})  # 0.49 under
    unfinished = {"curve": {"6": {"trained_accuracy": 0.99}}, "settings": {"epochs": 120}}
    record(path, "cosine 1/0/a", unfinished)
    record(path, "dot 3/0/a", {"error": "Training diverged"})
    _, *rows = verdict_tables.vector_verdicts(tmp_path)
    assert rows[2][2] == "99.00 after 6 of 120 epochs"
    assert ["Dot on trigrams, at Table 2's settings", "92.14", "diverged", "**fails**"] in rows
    assert [row[3] for row in rows[:3]] == ["**fails**", "**holds**", "undecided"]
    verdicts = [verdict_tables.judged(*ends) for ends in ((0.1, 2), (-0.1, 2), (-2, -0.1))]
    assert verdicts == ["**holds**", "undecided", "**fails**"]


def test_the_leads_and_the_geometry_are_judged_beside_the_dot_product_at_the_lower_rate(tmp_path):
    for file, name, accuracy, norm, same in (
        ("table1-paper", "dot", 0.5, 99, 0.9),
        ("dot_rate", "lower-rate", 0.9, 6, 0.4),
        ("table1-paper", "l2r", 0.91, 7, 0.2),
        ("table1-paper", "cosine", 0.912, 1, 0.3),
    ):
        run = {"trained_accuracy": accuracy, "norm": norm, "same": same}
        for order in (1, 3):
            record(tmp_path / f"{file}.json", f"{name} {order}/0/a", run)
    rows = {claim: rest for claim, *rest in verdict_tables.vector_verdicts(tmp_path)}
    # The reach is 1.96 * sqrt((90 * 10 + 91 * 9) / 25,000).
    assert rows["On unigrams, that dot product beats L2R"] == ["+2.45", "-1.00 ± 0.51", "**fails**"]
    assert rows["On trigrams, L2R beats that dot product"] == ["+0.31", "+1.00 ± 0.51", "**holds**"]
    assert rows["On trigrams, the cosine beats L2R"][2] == "undecided"
    assert rows["The cosine's vectors are the shortest"][1:] == ["6.00 / 7.00 / 1.00", "**holds**"]
    assert rows["L2R's are shorter than that dot product's"][2] == "**fails**"
    assert rows["The cosine's are most alike in a class"][2] == "**fails**"


@pytest.mark.parametrize(
    ("setup", "steps", "sst", "share", "verdict"),
    [
        ("base-start", 1215, 0.5, "10%", "**holds**"),
        ("base-start", 1215, 0.4, "10%", "undecided"),
        ("base", 12150, 0.4, "100%", "**fails**"),
    ],
)
def test_only_a_whole_run_can_fail_the_reports_table_5(tmp_path, setup, steps, sst, share, verdict):
    run = {"sst": sst, "quora": 0.75, "sts": 0.8, "steps": steps}
    record(tmp_path / f"ablations-{setup}.json", "table3/0/a", run)
    *_, ours = multitask_tables.table5(tmp_path)
    assert ours[1:] == [f"{100 * sst:.1f}", "75.0", "80.0", f"{steps:,}", share]
    *_, judged = verdict_tables.multitask_verdicts(tmp_path)
    assert judged[-1] == verdict


def test_a_name_finds_the_latest_run_and_pools_it_only_with_its_like(tmp_path):
    path = tmp_path / "results.json"
    for place, key in enumerate(
        ["imdb/0/old", "imdb/1/old", "imdb/0/new", "imdb/2/new", "imdb-fast/0"]
    ):
        record(path, key, {"place": place})
    assert [run["place"] for run in cells.runs_of(path, "imdb")] == [2, 3]


@pytest.mark.parametrize(
    ("steps", "sst", "ours", "verdict"),
    [
        (1215, 0.461, "46.1 / 71.0 / 80.0 after 10% of the run", "**holds**"),
        (1215, 0.459, "45.9 / 71.0 / 80.0 after 10% of the run", "undecided"),
        (12150, 0.459, "45.9 / 71.0 / 80.0", "**fails**"),
    ],
)
def test_the_start_of_a_run_can_confirm_a_claim_but_not_refute_it(
    tmp_path, steps, sst, ours, verdict
):
    scores = {"steps": steps, "sst": sst, "quora": 0.71, "sts": 0.8}
    record(tmp_path / "ablations-base-start.json", "table3/0/a", scores)
    *_, last = verdict_tables.multitask_verdicts(tmp_path)
    assert last[1:] == ["49.0 / 70.8 / 70.7", ours, verdict]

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


def test_a_lead_that_every_seed_shows_must_also_outlast_the_sampling_of_the_texts(tmp_path):
    for name, sst in (("table1", 0.4), ("table2", 0.42), ("table3", 0.5), ("table4", 0.3)):
        for seed in range(3):
            run = {
                "sst": sst,
                "quora": 0.1,
                "sts": 0.9,
                "examples": {"sst dev": 1000, "sts dev": 9},
            }
            record(tmp_path / "ablations-frozen-full.json", f"{name}/{seed}/a", run)
    rows = {claim: rest[1:] for claim, *rest in verdict_tables.multitask_verdicts(tmp_path)}
    # The reach is 1.96 * sqrt((40 * 60 + 42 * 58) / 1,000).
    assert rows["Interleaving with PCGrad helps SST-5"] == ["+2.00 ± 4.31", "undecided"]
    verdicts = [rows[f"Table {n}'s score on SST-5"][1] for n in (1, 2, 4)]
    assert verdicts == ["**holds**", "**fails**", "undecided: other training data"]
    assert rows["Table 1's score on Quora"] == ["10.0", "undecided: other training data"]


def test_the_conflicts_interval_pairs_the_test_texts(tmp_path):
    for name, right in (("sum", "f0"), ("pcgrad", "fc")):
        run = dict.fromkeys(["rate", "weight", "valid", "test", "cosine", "share"], 1)
        for seed in range(2):
            record(
                tmp_path / "conflict.json",
                f"{name} 0.2/{seed}/a",
                run | {"right": right, "documents": 8},
            )
    *_, pcgrad = multitask_tables.conflict(tmp_path)
    # Two of eight texts are gained: 1.96 * 100 * sqrt(0.25 * 0.75 / 7) is 32.08.
    assert pcgrad[2] == "+25.00 ± 32.08"


def test_a_name_finds_the_latest_run_and_pools_it_only_with_its_like(tmp_path):
    path = tmp_path / "results.json"
    for place, key in enumerate(
        ["imdb/0/old", "imdb/1/old", "imdb/0/new", "imdb/2/new", "imdb-fast/0"]
    ):
        record(path, key, {"place": place})
    assert [run["place"] for run in cells.runs_of(path, "imdb")] == [2, 3]

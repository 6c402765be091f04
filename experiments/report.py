"""Rewrites the tables and the figures of the docs from the results files."""

import re
from collections.abc import Mapping
from pathlib import Path

from absl import app, flags

from dvcos_jax.metrics.plots import save_figure
from experiments.reporting import (
    classifier_tables,
    duration_table,
    few_shot_tables,
    multitask_tables,
    paper_tables,
    scale_tables,
    service_tables,
    verdict_tables,
)
from experiments.reporting.cells import Rows, Table
from experiments.reporting.figures import FIGURES
from experiments.shared.recording import RESULTS

DOCS = Path(__file__).parents[1] / "docs"
# The pages that hold tables, as paths from the folder of the docs.
PAGES = (
    "results.md",
    "results-few-labels.md",
    "results-paper.md",
    "results-bert.md",
    "results-service.md",
    "verdicts.md",
    "scale.md",
    "../README.md",
    "../experiments/README.md",
)
TABLES: Mapping[str, Table] = {
    table.__name__: table
    for module in (
        classifier_tables,
        few_shot_tables,
        paper_tables,
        multitask_tables,
        scale_tables,
        service_tables,
        verdict_tables,
        duration_table,
    )
    for table in module.TABLES
}
# A page holds the table NAME between the comments `<!-- NAME -->` and `<!-- end -->`.
MARKED_TABLE = re.compile(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->")


def markdown(table: Rows) -> str:
    """Writes a table in Markdown, or says "Not run." if it has only a header."""
    header, *rows = table
    if not rows:
        return "Not run."
    rule = ["---"] * len(header)
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def filled(page: str, folder: Path) -> str:
    """Returns the page with each marked table made anew from the results in `folder`."""

    def rewrite(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n\n{markdown(TABLES[name](folder))}\n\n<!-- end -->"

    return MARKED_TABLE.sub(rewrite, page)


def main(_: list[str]) -> None:
    docs, folder = Path(flags.FLAGS.docs), Path(flags.FLAGS.results)
    # A folder named by --docs may hold copies of only some of the pages.
    pages = [docs / name for name in PAGES if (docs / name).exists()]
    if not pages:
        raise app.UsageError(f"{docs} holds none of the pages. Set --docs to a copy of docs/.")
    for page in pages:
        text = page.read_text("utf-8")
        if MARKED_TABLE.search(text):
            page.write_text(filled(text, folder), "utf-8")
    for name, draw in FIGURES.items():
        if figure := draw(folder):
            save_figure(figure, docs / "figures" / f"{name}.png")


if __name__ == "__main__":
    flags.DEFINE_string("results", str(RESULTS), "The folder of the results.")
    flags.DEFINE_string("docs", str(DOCS), "The folder of the pages to rewrite.")
    app.run(main)

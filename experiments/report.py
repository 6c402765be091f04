"""Rewrites the tables and the figures of the docs from the results files."""

import re
from collections.abc import Mapping
from pathlib import Path

from absl import app, flags

from dvcos_jax.metrics.plots import save_figure
from experiments.reporting import (
    classifier_tables,
    few_label_tables,
    multitask_tables,
    paper_tables,
    scale_tables,
    service_tables,
    verdict_tables,
)
from experiments.reporting.cells import Rows, Table
from experiments.reporting.figures import FIGURES
from experiments.shared.options import RESULTS

DOCS = Path(__file__).parents[1] / "docs"
_MODULES = (
    *(classifier_tables, few_label_tables, paper_tables),
    *(multitask_tables, scale_tables, service_tables, verdict_tables),
)
TABLES: Mapping[str, Table] = {
    table.__name__: table for module in _MODULES for table in module.TABLES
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


def pages_with_tables(docs: Path) -> dict[Path, str]:
    """Reads the pages that mark a table: those in `docs`, and the two READMEs beside it."""
    readmes = docs / "../README.md", docs / "../experiments/README.md"
    paths = [*sorted(docs.glob("*.md")), *filter(Path.exists, readmes)]
    texts = {path: path.read_text("utf-8") for path in paths}
    return {path: text for path, text in texts.items() if MARKED_TABLE.search(text)}


def main(_: list[str]) -> None:
    docs, folder = Path(flags.FLAGS.docs), Path(flags.FLAGS.results)
    if not (pages := pages_with_tables(docs)):
        raise app.UsageError(f"{docs} holds no page with a table. Set --docs to a copy of docs/.")
    for page, text in pages.items():
        page.write_text(filled(text, folder), "utf-8")
    for name, draw in FIGURES.items():
        if figure := draw(folder):
            save_figure(figure, docs / "figures" / f"{name}.png")


if __name__ == "__main__":
    flags.DEFINE_string("results", str(RESULTS), "The folder of the results.")
    flags.DEFINE_string("docs", str(DOCS), "The folder of the pages to rewrite.")
    app.run(main)

"""Turns the results into the tables and the figures of the docs."""

import re
from pathlib import Path

from absl import app, flags

from dvcos_jax.common.plots import save_figure
from experiments.reporting import multitask_tables, paper_tables
from experiments.reporting.figures import FIGURES
from experiments.shared.recording import RESULTS

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("results-paper.md", "results-bert.md")
TABLES = {**paper_tables.TABLES, **multitask_tables.TABLES}


def filled(page: str, folder: Path) -> str:
    """Rewrites what stands between `<!-- NAME -->` and `<!-- end -->`."""

    def table(match: re.Match[str]) -> str:
        header, *rows = TABLES[match[1]](folder)
        lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
        return "\n".join(
            [f"<!-- {match[1]} -->", "", *(lines if rows else ["Not run."]), "", "<!-- end -->"]
        )

    return re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", table, page)


def main(_: list[str]) -> None:
    docs, folder = Path(flags.FLAGS.docs), Path(flags.FLAGS.results)
    for page in (docs / name for name in PAGES):
        page.write_text(filled(page.read_text("utf-8"), folder), "utf-8")
    for name, draw in FIGURES.items():
        if figure := draw(folder):
            save_figure(figure, docs / "figures" / f"{name}.png")


if __name__ == "__main__":
    flags.DEFINE_string("results", str(RESULTS), "The folder of the results.")
    flags.DEFINE_string("docs", str(DOCS), "The folder of the pages to rewrite.")
    app.run(main)

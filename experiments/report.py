"""Turns the results into the tables of docs/results-paper.md, and the docs' figures."""

import re
from pathlib import Path

from absl import app, flags

from dvcos_jax.common.plots import save_figure
from experiments.figures import FIGURES
from experiments.recording import RESULTS
from experiments.tables import TABLES

PAGE = Path(__file__).parents[1] / "docs" / "results-paper.md"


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
    page, folder = Path(flags.FLAGS.page), Path(flags.FLAGS.results)
    page.write_text(filled(page.read_text("utf-8"), folder), "utf-8")
    for name, draw in FIGURES.items():
        if figure := draw(folder):
            save_figure(figure, page.parent / "figures" / f"{name}.png")


if __name__ == "__main__":
    flags.DEFINE_string("results", str(RESULTS), "The folder of the results.")
    flags.DEFINE_string("page", str(PAGE), "The page to rewrite; the figures go beside it.")
    app.run(main)

"""Defines the flags that several scripts share, and reads them.

absl adds `--flagfile`, which takes the files in `experiments/flags/`.
"""

from collections.abc import Iterator
from pathlib import Path

from absl import flags

from experiments.shared.recording import RESULTS, recorded

OBJECTIVES = ("dot", "l2r", "cosine")
# The surgery methods that are compared, with their names in the table.
METHODS = {"sum": "Sum", "pcgrad": "PCGrad", "cagrad": "CAGrad", "mgda": "MGDA", "upgrad": "UPGrad"}


def define(seeds: int, documents: int | None = None) -> None:
    """Defines `--objective` and `--seeds`, and the flags of `define_files`."""
    flags.DEFINE_multi_enum("objective", OBJECTIVES, OBJECTIVES, "An objective; repeat the flag.")
    flags.DEFINE_integer("seeds", seeds, "How many seeds.", lower_bound=1)
    define_files(documents)


def define_files(documents: int | None = None) -> None:
    """Defines `--results`, and also `--documents` if it is given a default."""
    flags.DEFINE_string("results", str(RESULTS), "The folder for the results.")
    if documents is not None:
        flags.DEFINE_integer("documents", documents, "A sample of IMDB; 0 is all.", lower_bound=0)


def results(name: str) -> Path:
    """Returns the path of a results file. Each size of sample has its own file."""
    size = getattr(flags.FLAGS, "documents", 0)
    return Path(flags.FLAGS.results, f"{name}-{size}.json" if size else f"{name}.json")


def unfinished(path: Path) -> Iterator[tuple[str, str, int]]:
    """Yields the name, objective and seed of each run that the flags ask for and `path` lacks."""
    for seed in range(flags.FLAGS.seeds):
        for objective in flags.FLAGS.objective:
            if (name := f"{objective}/{seed}") not in recorded(path):
                yield name, objective, seed

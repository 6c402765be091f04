"""The table that `compare` returns."""

from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of `compare`, which print as a table. `pandas.DataFrame` takes `rows` or `runs`.

    Attributes:
      runs: for each variant and seed, its settings, scores and seconds, or its `error`.
    """

    runs: list[dict[str, Any]]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """For each variant, its accuracy's `mean`, `std`, `min` and `max` over the seeds.

        Runs that `diverged` are counted and left out. A figure that has too few runs is `None`.
        """
        return [self._row(name) for name in dict.fromkeys(run["variant"] for run in self.runs)]

    def _row(self, variant: str) -> dict[str, Any]:
        runs = [run for run in self.runs if run["variant"] == variant]
        scores = [run["accuracy"] for run in runs if "error" not in run]
        return {
            "variant": variant,
            "seeds": len(scores),
            "diverged": len(runs) - len(scores),
            "mean": mean(scores) if scores else None,
            "std": stdev(scores) if len(scores) > 1 else None,
            "min": min(scores, default=None),
            "max": max(scores, default=None),
            "seconds": mean(run["seconds"] for run in runs),
        }

    def __repr__(self) -> str:
        cells = [["Variant", "Seeds", "Accuracy, %", "Std", "Min", "Max", "Seconds"]]
        for row in self.rows:
            seeds = str(row["seeds"])
            if row["diverged"]:
                seeds += f" ({row['diverged']} diverged)"
            figures = (row[name] for name in ("mean", "std", "min", "max"))
            percents = ["-" if figure is None else f"{100 * figure:.2f}" for figure in figures]
            cells.append([row["variant"], seeds, *percents, f"{row['seconds']:.0f}"])
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ["  ".join([a.ljust(first), *map(str.rjust, rest, widths)]) for a, *rest in cells]
        if scored := next((run for run in self.runs if "error" not in run), None):
            share, size = scored["accuracy"], scored["documents"]
            lines.append(
                f"{size:,} texts, {scored['protocol']}. Std is over seeds; other texts would move "
                f"a score by about {100 * (share * (1 - share) / size) ** 0.5:.1f}."
            )
        return "\n".join(lines)

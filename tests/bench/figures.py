"""What a benchmark is, and how its results are shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

# One run of one side: a value for each figure's name.
Values = Mapping[str, float]


@dataclass(frozen=True)
class Figure:
    """Less is better. A goal bounds perfrecd's value, or its ratio to perf's."""
    name: str
    at_most: float | None = None
    times_less: int | None = None

    def values(self, runs: Sequence[Values]) -> list[float]:
        return [run[self.name] for run in runs if self.name in run]

    def verdict(self, ours: float, perfs: float) -> str:
        if self.times_less is not None:
            goal = f"1/{self.times_less} of perf" if self.times_less > 1 else "perf's"
            met = ours * self.times_less <= perfs
        elif self.at_most is not None:
            goal, met = f"{self.at_most:g}", ours <= self.at_most
        else:
            return ""
        return f"at most {goal}: {'met' if met else 'MISSED'}"


@dataclass(frozen=True)
class Benchmark:
    name: str
    summary: str
    measure: Callable[[str], Values]  # given the side
    figures: Sequence[Figure]
    crowded: bool = False
    runs: int = 3
    beside_perf: bool = True
    beside_new_perf: bool = False  # for one run, and with no goal


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(values: Sequence[float]) -> str:
    if not values:
        return "-"
    spread = f" ({number(min(values))} to {number(max(values))})" if min(values) != max(values) else ""
    return number(median(values)) + spread


def table(figures: Sequence[Figure], ours: Sequence[Values], perfs: Sequence[Values],
          new_perfs: Sequence[Values]) -> str:
    rivals = {"perf": perfs} | ({"new perf": new_perfs} if new_perfs else {})
    rows = [["median (range)", "perfrecd", *(title for name in rivals for title in (name, "ratio")), "goal"]]
    for figure in figures:
        if not figure.values(ours) and figure.at_most is figure.times_less is None:
            continue
        our = median(figure.values(ours))
        row = [figure.name, cell(figure.values(ours))]
        for values in map(figure.values, rivals.values()):
            row += [cell(values), f"{our / median(values):.3f}" if values and median(values) else "-"]
        rows.append([*row, figure.verdict(our, median(figure.values(perfs) or [0]))])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

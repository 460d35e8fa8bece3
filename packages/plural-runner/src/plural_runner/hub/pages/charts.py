"""Where a chart's marks go, in percent of its area, so that it fits any width. No I/O."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

COLOURS = 8
# The room that a label takes.
_LABEL_HEIGHT = 7
_LABEL_WIDTH = 30


class Point(NamedTuple):
    x: float
    y: float
    label_y: float
    place: int
    standing: Any


class Scatter(NamedTuple):
    points: list[Point]
    ticks: list[tuple[float, str]]


def across(score: float) -> str:
    return f"{100 * score:.2f}%"


def down(score: float) -> str:
    return across(1 - score)


def colour(place: int) -> str:
    return f"series-{place % COLOURS}"


def shade(score: float) -> int:
    """From 0 to 4. The ends are kept for no score at all and for a full one."""
    return 0 if score == 0 else 1 + int(round(score, 9) * 3)


def scatter(standings: Sequence[Any]) -> Scatter:
    """Place each revision by its median time and its floor."""
    timed = [(place, each) for place, each in enumerate(standings) if each["latency"]]
    step = _round_step(max([each["latency"]["median"] for _, each in timed] + [0.004]) * 1.05 / 4)
    points: list[Point] = []
    for place, each in sorted(timed, key=lambda pair: -pair[1]["mean_floor"]):
        x, y = 25 * each["latency"]["median"] / step, 100 * (1 - each["mean_floor"])
        near = (point.label_y for point in points if abs(point.x - x) < _LABEL_WIDTH)
        label_y = max([y, *(above + _LABEL_HEIGHT for above in near)])
        points.append(Point(round(x, 2), round(y, 2), round(min(label_y, 100), 2), place, each))
    unit, scale = ("ms", 1000) if step < 0.25 else ("s", 1)
    return Scatter(points, [(25 * n, f"{n * step * scale:g} {unit}") for n in range(5)])


def _round_step(least: float) -> float:
    magnitude: float = 10 ** math.floor(math.log10(least))
    return next(each * magnitude for each in (1, 1.5, 2, 2.5, 5, 10) if each * magnitude >= least)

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
        label_y = max([y, *(p.label_y + _LABEL_HEIGHT for p in points if _share_room(p.x, x))])
        points.append(Point(round(x, 2), round(y, 2), round(label_y, 2), place, each))
    # Labels that were pushed below the axis come back up, and push the others ahead of them.
    for at, point in reversed(list(enumerate(points))):
        below = (p.label_y - _LABEL_HEIGHT for p in points[at + 1 :] if _share_room(p.x, point.x))
        points[at] = point._replace(label_y=round(max(0, min([point.label_y, 100, *below])), 2))
    unit, scale = ("ms", 1000) if step < 0.25 else ("s", 1)
    return Scatter(points, [(25 * n, f"{n * step * scale:g} {unit}") for n in range(5)])


def points_left(x: float) -> bool:
    return x > 55


def _share_room(x: float, other: float) -> bool:
    facing = points_left(x) != points_left(other)
    return abs(x - other) < _LABEL_WIDTH * (1 + facing)


def _round_step(least: float) -> float:
    magnitude: float = 10 ** math.floor(math.log10(least))
    return next(each * magnitude for each in (1, 1.5, 2, 2.5, 5, 10) if each * magnitude >= least)

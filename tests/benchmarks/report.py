"""Medians, ratios and verdicts, for a terminal and as Markdown."""

import os
import platform
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from plural.protocol.text import counted


@dataclass(frozen=True)
class Target:
    """*side* is *times* better than *peer*, or better than a *limit*."""

    side: str
    unit: str
    peer: str | None = None
    times: float | None = None
    limit: float | None = None

    @property
    def _is_rate(self):
        return self.unit.endswith("/s")

    def cells(self, runs):
        """Return our figure, the peer's, the ratio, the goal and the verdict."""
        ours = _median(runs[self.side], self.unit)
        figure = _amount(ours, self.unit)
        if self.peer is None:
            goal = f"{'over' if self._is_rate else 'under'} {_amount(self.limit, self.unit)}"
            met = ours > self.limit if self._is_rate else ours < self.limit
            return figure, "", "", goal, _verdict(met)
        if self.peer not in runs:
            return figure, f"{self.peer}: not run", "", f"{self.times:g}x", ""
        theirs = _median(runs[self.peer], self.unit)
        faster, slower = (ours, theirs) if self._is_rate else (theirs, ours)
        # An added time can be lost in the noise, and then there is no ratio to give.
        ratio = f"{faster / slower:.2f}x" if min(faster, slower) > 0 else "n/a"
        peer = f"{self.peer}: {_amount(theirs, self.unit)}"
        return figure, peer, ratio, f"{self.times:g}x", _verdict(faster >= self.times * slower)


def text(row, runs):
    lines = []
    for name, figures in runs.items():
        first, *others = figures[0]
        values = [run[first] for run in figures]
        spread = (
            f"{_number(min(values))} to {_number(max(values))} in {counted(len(values), 'run')}"
        )
        rest = "".join(f", {_amount(_median(figures, unit), unit)}" for unit in others)
        lines.append(f"  {name:32}{_amount(_median(figures, first), first)} ({spread}){rest}")
    for target in _measured(row, runs):
        figure, peer, ratio, goal, verdict = target.cells(runs)
        if verdict:
            against = f" against {peer}, so {ratio}" if peer else ""
            lines.append(f"  {verdict:>8}: {target.side}: {figure}{against}; target {goal}")
    return "\n".join(lines)


def markdown(measured):
    lines = [
        f"Medians on {_machine()}.",
        "",
        "| Work | Plural | Peer | Ratio | Target | |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for row, runs in measured:
        if not runs:
            lines.append(f"| {row.work} | not measured | | | | |")
        for index, target in enumerate(_measured(row, runs)):
            figure, *rest = target.cells(runs)
            variant = target.side.removeprefix("Plural").removeprefix(", ")
            ours = f"{variant}: {figure}" if variant else figure
            lines.append(f"| {' | '.join(['' if index else row.work, ours, *rest])} |")
    return "\n".join(lines)


def _measured(row, runs):
    return [target for target in row.targets if target.side in runs]


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"{memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )


def _median(figures, unit):
    return statistics.median(run[unit] for run in figures)


def _amount(value, unit):
    return f"{_number(value)} {unit}"


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _verdict(met):
    return "met" if met else "missed"

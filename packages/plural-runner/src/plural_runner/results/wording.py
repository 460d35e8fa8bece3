"""Figures as the terminal, reports and pages all print them."""

from plural_runner.results.formulas import Interval

NOTHING = "-"


def score(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.3f}"


def percent(share: float) -> str:
    """Never round up to 100%, which would hide a missing Trial."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def interval(ends: Interval | None) -> str:
    return NOTHING if ends is None else f"{ends[0]:.3f} to {ends[1]:.3f}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.3g}"


def seconds(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:,.1f} s"


def dollars(value: float | None) -> str:
    return NOTHING if value is None else f"${value:,.{4 if value < 1 else 2}f}"


def kind(external: bool) -> str:
    return "External" if external else "Built-in"

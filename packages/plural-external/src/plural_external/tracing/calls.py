"""One call of a tool, however many times it was seen: asked for, run, acted and shown."""

from dataclasses import dataclass, field
from typing import Any

import orjson

# An ATIF step under construction. Its "tool_calls" are `Call`s until the document is written.
Step = dict[str, Any]


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    step: Step
    # The place in the log of the event that first showed it.
    position: int
    result: Any = None
    error: str | None = None
    # Who saw the tool run, and from when to when.
    witnesses: list[object] = field(default_factory=list)
    ran: tuple[float | None, float] | None = None
    acted: bool = False
    # What the action was sent, where that isn't what the model asked for.
    acted_with: dict[str, Any] | None = None
    executed: bool = True


def fingerprint(value: Any) -> bytes:
    """Equal for equal plain values, whatever the order of their keys."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        return ascii(value).encode()


def overlap(one: tuple[float | None, float], other: tuple[float | None, float]) -> bool:
    """Say whether two (start, end) could be the same call. The agent's own code gives no start."""
    return one[0] is None or other[0] is None or max(one[0], other[0]) <= min(one[1], other[1])

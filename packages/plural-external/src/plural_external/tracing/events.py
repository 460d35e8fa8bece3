"""What a run writes down as it goes. Every `bytes` is a `values.snapshot`."""

from typing import NamedTuple


class Input(NamedTuple):
    at: float
    value: bytes


class ModelCall(NamedTuple):
    at: float
    started: float | None
    # Who saw the call: an adapter, or None for the agent's own code.
    witness: object
    # The input messages, cut at `SEAM` so that calls share the parts that they have in common.
    history: tuple[bytes, ...]
    # A list of the model, output, tool calls, reasoning and usage.
    reply: bytes
    error: str | None


class ToolUse(NamedTuple):
    at: float
    started: float | None
    witness: object
    name: str
    call_id: str
    arguments: bytes
    result: bytes
    error: str | None


class Act(NamedTuple):
    at: float
    # A list of the name, arguments and result.
    call: bytes
    # Without a reply, the Job may or may not have carried it out.
    answered: bool


Event = Input | ModelCall | ToolUse | Act

SEAM = b'},{"'

"""Make an episode's trace hold each action exactly once.

`episode.act` is the truth about what reached the Job. A model's tool call or a tool's own record
may show the same action, earlier or later, so each act is paired with at most one of those.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable

from plural.protocol import jsontext
from plural_external.tracing import messages
from plural_external.tracing.calls import Call, fingerprint

# How frameworks and hand-written loops tell a model that they didn't run its call.
_TURNED_BACK = re.compile(r"error|invalid|reject|not approved|not allowed|denied", re.IGNORECASE)


def reconcile(acts: list[Call], calls: list[Call], actions: Collection[str]) -> list[Call]:
    """Mark the calls that weren't carried out, and return the acts that no call shows."""
    names = {*actions, *(act.name for act in acts)}
    calls = [c for c in calls if c.name in names and "is_copied_context" not in c.step]
    unpaired = acts
    if calls:
        unpaired = _pair(unpaired, [c for c in calls if c.result is not None], _same_outcome)
        unpaired = _pair(unpaired, calls, _same_request)
        # A tool may convert its arguments, or fill in defaults, before it acts.
        unpaired = _pair(unpaired, [c for c in calls if c.error is None], None)

    # An action that got results with no `episode.act` was taken some other way, as over MCP.
    acted = {act.name for act in acts}
    elsewhere = any(c.name not in acted and c.result is not None and not _failed(c) for c in calls)
    tools_are_seen = any(call.ran for call in calls)
    for call in calls:
        # `run.tool` is the agent's own word that it took the action.
        claimed = None in call.witnesses and not _failed(call)
        carried_out = elsewhere and call.name not in acted and bool(call.ran or not tools_are_seen)
        call.executed = call.acted or claimed or carried_out
    return unpaired


def _failed(call: Call) -> bool:
    return call.error is not None or bool(_TURNED_BACK.search(jsontext.as_text(call.result)[:60]))


def _same_request(call: Call) -> Hashable:
    return call.name, fingerprint(call.arguments)


def _same_outcome(call: Call) -> Hashable:
    return _same_request(call), fingerprint(messages.parsed(call.result))


def _pair(
    acts: list[Call], calls: list[Call], key: Callable[[Call], Hashable] | None
) -> list[Call]:
    """Give each act the latest free call before it, or else the first one after it."""
    before: dict[Hashable, list[Call]] = defaultdict(list)
    waiting: dict[Hashable, deque[Call]] = defaultdict(deque)
    taken = set(acts)
    # Reversed, so that of the calls of one step the first is on top.
    free = [call for call in reversed(calls) if not call.acted]
    for item in sorted([*acts, *free], key=lambda item: item.position):
        group = key(item) if key else item.name
        if item not in taken:
            before[group].append(item)
        elif before[group]:
            _join(item, before[group].pop())
        else:
            waiting[group].append(item)
    for group, late in waiting.items():
        for call in before[group]:
            # With other arguments, only a tool that ran can be an earlier act.
            if late and (key or call.ran):
                _join(late.popleft(), call)
    return [act for act in acts if act.step["tool_calls"]]


def _join(act: Call, call: Call) -> None:
    act.step["tool_calls"] = []
    call.acted = True
    if call.result is None or not call.ran:
        call.result = act.result
    if not call.arguments:
        call.arguments = act.arguments
    elif call.arguments != act.arguments:
        call.acted_with = act.arguments

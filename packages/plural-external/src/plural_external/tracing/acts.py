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

# A tool that turns a call back often just says so in its result. A match only withholds a claim.
_TURNED_BACK = re.compile(r"error|invalid|reject|not approved|not allowed|denied", re.IGNORECASE)


def reconcile(
    acts: list[Call], calls: list[Call], actions: Collection[str], always_acted: Collection[str]
) -> list[Call]:
    """Mark the calls that may not have been carried out, and return the acts that none shows."""
    acted = {act.name for act in acts}.union(always_acted)
    names = {*actions, *acted}
    calls = [c for c in calls if c.name in names and "is_copied_context" not in c.step]
    if not calls:
        return acts
    unpaired = _pair(acts, [c for c in calls if c.result is not None], _same_outcome)
    unpaired = _pair(unpaired, calls, _same_request)
    # A tool may convert its arguments, or fill in defaults, before it acts.
    unpaired = _pair(unpaired, [c for c in calls if c.error is None], None)
    for call in calls:
        call.executed = call.executed if call.acted else _is_claimed(call, acted)
    return unpaired


def _is_claimed(call: Call, acted: Collection[str]) -> bool:
    """Say whether a call with no act is said to have been taken some other way, as over MCP.

    That takes the agent's own word, in `run.tool`, or an adapter's for an action that never went
    through `episode.act`. A Job lets any other call account for an action, but not claim one.
    """
    vouched = None in call.witnesses or (bool(call.ran) and call.name not in acted)
    if not vouched or call.error is not None:
        return False
    return not _TURNED_BACK.search(jsontext.as_text(call.result)[:60])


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
    call.acted, call.executed = True, act.executed
    if call.result is None or not call.ran:
        call.result = act.result
    if not call.arguments:
        call.arguments = act.arguments
    elif call.arguments != act.arguments:
        call.acted_with = act.arguments

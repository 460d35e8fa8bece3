"""Compare an agent's own trace with what Plural observed. Findings never change a score.

An honest agent must get none, so every doubt goes its way: where a comparison can't be made, it
is listed as not checked.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC
from typing import Any

from attrs import frozen

from plural.protocol import atif, jsontext
from plural.protocol.errors import InputError
from plural.protocol.text import REDACTED, counted, one_line
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.results.records import Finding, Usage

CLOCK_SKEW_SECONDS = 30
# A time with no zone could be in any of them.
_ZONE_SECONDS = 14 * 3600

NO_TRACE = Finding("no_trace", "The agent reported no trace.")


@frozen(kw_only=True)
class Observed:
    offered: Collection[str]
    actions: Sequence[ObservedAction]
    # Calls that never reached the App, such as those after `done`, by the action's name.
    turned_away: Mapping[str, int]
    answer: Any
    started: float
    ended: float


class Comparison:
    def __init__(self, trace: atif.Trajectory, observed: Observed) -> None:
        self.findings: list[Finding] = []
        self.not_checked: list[Finding] = []
        self._trace, self._facts, self._observed = trace, trace.facts(), observed
        self._steps = [step for step in trace.all_steps() if not step.is_copied_context]
        self._compare_actions()
        self._compare_answer()
        self._compare_times()

    def _why_partial(self) -> str | None:
        if self._facts.dropped_steps:
            return (
                f"the trace dropped {counted(self._facts.dropped_steps, 'step')} to fit its limit"
            )
        if self._facts.in_progress:
            return "the last trace was still in progress"
        return "the trace continues elsewhere" if self._trace.continued_trajectory_ref else None

    def _compare_actions(self) -> None:
        observed = self._observed
        calls = [call for step in self._steps for call in step.tool_calls or ()]
        traced = Counter(action_called(call, observed.offered) for call in calls)
        # A name with an MCP prefix claims nothing, since the server may be the agent's own.
        claimed = Counter(call.function_name for call in filter(atif.ran, calls))
        seen = Counter(action.name for action in observed.actions)
        carried_out = Counter(action.name for action in observed.actions if not action.refused)
        gap = self._why_partial() or self._why_subagents_unseen()
        if gap and carried_out:
            self._skip("actions_not_traced", gap)
        for name in observed.offered:
            code = None
            if claimed[name] > seen[name] + observed.turned_away.get(name, 0):
                code = "actions_not_observed"
            elif traced[name] < carried_out[name] and not gap:
                code = "actions_not_traced"
            if code:
                said = counted(
                    (claimed if code == "actions_not_observed" else traced)[name], "call"
                )
                message = f'The trace has {said} of "{name}"; Plural saw {seen[name]:,}.'
                self.findings.append(Finding(code, message, action=name))

    def _why_subagents_unseen(self) -> str | None:
        embedded = {subagent.trajectory_id for subagent in _subagents(self._trace)}
        for step in self._steps:
            for result in step.observation.results if step.observation else ():
                for reference in result.subagent_trajectory_ref or ():
                    if reference.trajectory_id not in embedded - {None}:
                        return "a subagent's steps are kept outside the trace"
        return None

    def _compare_answer(self) -> None:
        answer, facts = self._observed.answer, self._facts
        if answer is None or answer == "":
            return None
        if "messages" in facts.not_captured:
            return self._skip("answer_differs", "the agent doesn't capture messages")
        said: Any = final_message(self._trace)
        if gap := self._why_partial():
            said = None
        elif said and not isinstance(answer, str) and not _looks_like_json(said):
            said, gap = None, "the answer is structured and the final message is prose"
        if said is None:
            said = facts.answer
        if said is None and gap:
            return self._skip("answer_differs", gap)
        if said is None or not _says(jsontext.as_text(said), answer):
            ours, theirs = (one_line(jsontext.as_text(text), 80) for text in (answer, said or ""))
            message = f'The trace ends with "{theirs}"; the agent submitted "{ours}".'
            last = [step.step_id for step in self._trace.steps if step.source == "agent"][-1:]
            self.findings.append(Finding("answer_differs", message, steps=last))

    def _compare_times(self) -> None:
        outside = [(step, gap) for step in self._steps if (gap := self._seconds_outside(step))]
        if outside:
            worst = max((gap for _, gap in outside), key=abs)
            side = "before its start" if worst < 0 else "after its end"
            message = (
                f"The trace times {counted(len(outside), 'step')} outside the episode, "
                f"by up to {abs(worst):,.0f} s {side}."
            )
            own = set(map(id, self._trace.steps))
            steps = [step.step_id for step, _ in outside if id(step) in own]
            self.findings.append(Finding("trace_outside_episode", message, steps=steps[:1000]))

    def _seconds_outside(self, step: atif.Step) -> float:
        if (time := step.time) is None:
            return 0
        allowed = CLOCK_SKEW_SECONDS
        if time.tzinfo is None:
            time, allowed = time.replace(tzinfo=UTC), allowed + _ZONE_SECONDS
        at = time.timestamp()
        gap = min(at - self._observed.started, 0) or max(at - self._observed.ended, 0)
        return gap if abs(gap) > allowed else 0

    def _skip(self, code: str, reason: str) -> None:
        self.not_checked.append(Finding(code, f"Not checked: {reason}."))


def action_called(call: atif.ToolCall, offered: Collection[str]) -> str:
    """Name the action that *call* may be. MCP clients put `mcp__SERVER__` or the like in front."""
    name = call.function_name
    prefixed = name.startswith("mcp_") and name not in offered
    return name.removeprefix("mcp_").split("__", 1)[-1] if prefixed and "__" in name else name


def final_message(trace: atif.Trajectory) -> str | None:
    texts = (atif.text_of(step.message) for step in trace.steps[::-1] if step.source == "agent")
    return next((text for text in texts if text.strip()), None)


def _subagents(trace: atif.Trajectory) -> Iterator[atif.Trajectory]:
    for subagent in trace.subagent_trajectories or ():
        yield subagent
        yield from _subagents(subagent)


def _looks_like_json(text: str) -> bool:
    try:
        jsontext.loads(text.encode())
    except (InputError, RecursionError):
        return False
    return True


def _says(message: str, answer: Any) -> bool:
    if _matches(message, jsontext.as_text(answer)):
        return True
    with contextlib.suppress(InputError, RecursionError):
        return _same(jsontext.loads(message.encode()), answer) or (
            isinstance(answer, str)
            and _same(jsontext.loads(message.encode()), jsontext.loads(answer.encode()))
        )
    return False


def _same(said: Any, answer: Any) -> bool:
    if isinstance(said, dict) and isinstance(answer, dict):
        if said.keys() == answer.keys():
            return all(_same(said[key], answer[key]) for key in said)
        return any(REDACTED in key for key in said)
    if isinstance(said, list) and isinstance(answer, list):
        return len(said) == len(answer) and all(map(_same, said, answer))
    return _matches(said, jsontext.as_text(answer)) if isinstance(said, str) else said == answer


def _matches(message: str, answer: str) -> bool:
    """Compare without regard to white space. Each `[REDACTED]` stands for any text."""
    first, *rest = " ".join(message.split()).split(REDACTED)
    answer = " ".join(answer.split())
    if not rest:
        return first == answer
    position = len(first)
    for piece in rest[:-1]:
        if (position := answer.find(piece, position)) < 0:
            return False
        position += len(piece)
    return answer.startswith(first) and answer[position:].endswith(rest[-1])


def reported_usage(trace: atif.Trajectory) -> Usage | None:
    """Take the trace's own totals, or else add up its steps. Impossible figures are left out."""
    metrics = [s.metrics for s in trace.all_steps() if s.metrics and not s.is_copied_context]
    totals = {}
    for name in ("prompt_tokens", "completion_tokens", "cost_usd"):
        total = getattr(trace.final_metrics, f"total_{name}", None)
        parts = [value for each in metrics if (value := getattr(each, name)) is not None]
        if total is None and parts:
            total = sum(parts)
        if total is not None and 0 <= total < 10**12:
            totals[name] = total
    return Usage(**totals) if totals else None

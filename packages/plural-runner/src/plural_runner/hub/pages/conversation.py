"""Lay out a trace as a conversation, and find where a Trial's findings belong. No I/O.

The findings were decided when the Trial ended. This only chooses what to point at.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plural.protocol import atif, jsontext
from plural_runner.hub.pages.rendering import Pager
from plural_runner.results.detail import StoredTrial
from plural_runner.results.integrity import action_called
from plural_runner.results.records import Finding, TrialRecord

STEPS = 100


def trial_values(stored: StoredTrial) -> dict[str, Any]:
    conversation = list(turns(stored.trace))
    return {
        "stored": stored,
        "turns": conversation,
        "disagreements": Disagreements(stored.record, conversation),
        "pager": Pager(1, STEPS, max(len(conversation), len(stored.record.actions) + 1)),
    }


class Turn(NamedTuple):
    step: atif.Step
    # The subagent whose step it is.
    speaker: str | None

    def exchanges(self) -> list[tuple[atif.ToolCall | None, list[atif.Result]]]:
        """Pair each call with its results. Results of no call come last."""
        results = defaultdict(list)
        for each in self.step.observation.results if self.step.observation else ():
            results[each.source_call_id].append(each)
        paired = [(call, results.pop(call.tool_call_id, [])) for call in self.step.tool_calls or ()]
        return [*paired, *((None, others) for others in results.values())]


def turns(trace: atif.Trajectory | None, speaker: str | None = None) -> Iterator[Turn]:
    if trace:
        yield from (Turn(step, speaker) for step in trace.steps)
        for subagent in trace.subagent_trajectories or ():
            yield from turns(subagent, subagent.agent.name)


class Mark(NamedTuple):
    finding: Finding
    # Only a finding's first mark has one, for the Overview to link to.
    anchor: str | None


class Disagreements:
    """Says which findings to show on a step, a tool call or an observed action."""

    def __init__(self, record: TrialRecord, conversation: Sequence[Turn]) -> None:
        self._record, self._turns = record, conversation
        self._marks: defaultdict[int, list[Mark]] = defaultdict(list)
        # For each finding, the row of its first mark in either column.
        self.rows: list[int] = []
        for number, finding in enumerate(record.trial.integrity):
            places = list(self._places(finding))
            self.rows.append(places[0][0] if places else 0)
            for index, (_, thing) in enumerate(places):
                self._marks[id(thing)].append(Mark(finding, None if index else f"finding-{number}"))

    def on(self, thing: object) -> list[Mark]:
        """The record itself stands for the answer that Plural observed."""
        return self._marks.get(id(thing), [])

    def _places(self, finding: Finding) -> Iterator[tuple[int, object]]:
        steps = set(finding.steps or ())
        for row, turn in enumerate(self._turns):
            if turn.speaker is None and turn.step.step_id in steps:
                yield row, turn.step
        if finding.code == "answer_differs":
            yield len(self._record.actions), self._record
        elif finding.code == "actions_not_observed":
            yield from _surplus(self._claimed(finding), self._observed(finding, refused=True))
        elif finding.code == "actions_not_traced":
            yield from _surplus(self._observed(finding, refused=False), self._claimed(finding))

    def _claimed(self, finding: Finding) -> list[tuple[int, Any]]:
        return [
            (row, call)
            for row, turn in enumerate(self._turns)
            for call in turn.step.tool_calls or ()
            if action_called(call, [finding.action or ""]) == finding.action
            and atif.ran(call)
            and not turn.step.is_copied_context
        ]

    def _observed(self, finding: Finding, *, refused: bool) -> list[tuple[int, Any]]:
        actions = enumerate(self._record.actions)
        return [
            (n, a) for n, a in actions if a.name == finding.action and (refused or not a.refused)
        ]


def _surplus(more: list[tuple[int, Any]], fewer: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Pair calls that have the same arguments, then the rest in order. Return those left over."""
    unpaired, rest = Counter(_signature(call) for _, call in fewer), []
    for row, call in more:
        if unpaired[signature := _signature(call)]:
            unpaired[signature] -= 1
        else:
            rest.append((row, call))
    return rest[unpaired.total() :]


def _signature(call: Any) -> bytes:
    return jsontext.dumps(dict(sorted(call.arguments.items())))

"""Fold a run's log into steps. Nothing here hides content or touches the network.

Each model call repeats the conversation so far. The nth time that a text or a tool call appears in
one call's input, it is the nth of its kind that the transcript holds; only what is left is new.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from plural_external.tracing import acts, messages, replies, values
from plural_external.tracing.calls import Call, Step, fingerprint, overlap
from plural_external.tracing.events import SEAM, Act, Event, Input, ToolUse
from plural_external.tracing.messages import Answered, Asked, Piece

# A tool's record is looked for among this many of the latest calls of its name.
_RECENT = 200


def timestamp(seconds: float) -> str:
    return f"{_second(int(seconds))}.{int(seconds % 1 * 1e6):06}Z"


@functools.lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


class Transcript:
    def __init__(
        self,
        events: Iterable[Event],
        actions: Collection[str] | None,
        always_acted: Collection[str],
    ) -> None:
        """*actions* are the episode's, or None outside one."""
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        # The step that holds the run's input, as the caller gave it.
        self._input_step: Step | None = None
        self._in_episode = actions is not None
        self._position = 0
        self._held: dict[Piece, int] = {}
        self._by_name: dict[str, list[Call]] = defaultdict(list)
        self._asked: dict[tuple[Any, ...], list[Call]] = defaultdict(list)
        self._newest_reply: Piece | None = None
        # The input that was read last, what it has shown so far, and the calls in it that still
        # await a result, each with the id that it has there.
        self._history: tuple[bytes, ...] = ()
        self._shown: dict[Any, int] = {}
        self._awaiting: list[tuple[str, Call]] = []

        taken = []
        for self._position, event in enumerate(replies.merged(events)):
            if isinstance(event, replies.Reply):
                self._reply(event)
            elif isinstance(event, ToolUse):
                self._tool(event)
            elif isinstance(event, Act):
                taken.append(self._act(event))
            elif isinstance(event, Input):
                self._input(event)
        if actions is not None:
            self.calls += acts.reconcile(taken, self.calls, actions, always_acted)
        # A step of no model is only there for its call, which may have found a better home.
        self.steps = [s for s in self.steps if s.get("llm_call_count") != 0 or s["tool_calls"]]

    @property
    def instructions(self) -> Step | None:
        """The step that holds the Task's instructions, which are no secret from its Job."""
        return self._input_step if self._in_episode else None

    def _input(self, event: Input) -> None:
        value = values.restore(event.value)
        if isinstance(value, dict) and isinstance(value.get("messages"), list):
            value = value["messages"]
        elif not (isinstance(value, list) and value and all(map(messages.is_message, value))):
            plain = isinstance(value, str) or messages.is_message(value)
            value = [value if plain else event.value.decode()]
        self._history, self._shown, self._awaiting = (), {}, []
        first = not self.steps
        self._absorb(messages.read(value), timestamp(event.at))
        if first and len(self.steps) == 1:
            self._input_step = self.steps[0]

    def _reply(self, reply: replies.Reply) -> None:
        event = reply.event
        now = timestamp(event.at)
        self._absorb(self._unread(reply.history), now)
        step: Step = {"source": "agent", "timestamp": now, "message": reply.text}
        step["llm_call_count"] = 1
        if reply.model:
            step["model_name"] = reply.model
        if reply.reasoning:
            step["reasoning_content"] = reply.reasoning
        if reply.metrics:
            step["metrics"] = reply.metrics
        if event.error is not None:
            step["extra"] = {"plural": {"error": event.error}}
        self.steps.append(step)
        for piece in (("reasoning", reply.reasoning), ("agent", reply.text)):
            if piece[1]:
                self._held[piece] = self._held.get(piece, 0) + 1
                self._newest_reply = piece
        for asked in reply.calls:
            self._remember(self._adopt(asked, step) or self._call(asked, step))
        results = dict(reply.results)
        for call in step.get("tool_calls", ()) if results else ():
            call.result = results.get(call.id)

    def _unread(self, history: tuple[bytes, ...]) -> list[Piece]:
        """Return the pieces of *history*, skipping a start that is the whole previous one."""
        previous, self._history = self._history, history
        if history == previous:
            return []
        # Equal chunks are one object, so this compares no text.
        if previous and history[: (last := len(previous) - 1)] == previous[:last]:
            rest, end = SEAM.join(history[last:]), previous[last]
            if end[-1:] == b"]" and rest.startswith(end[:-1] + b","):
                return messages.read(values.restore(b"[" + rest[len(end) :]))
        self._shown, self._awaiting = {}, []
        return messages.read(values.restore(SEAM.join(history)))

    def _absorb(self, pieces: list[Piece], now: str) -> None:
        steps, held, shown = self.steps, self._held, self._shown
        copied: Step | None = None
        # What follows the newest reply is new, even if a shortened history has lost its twin.
        past_reply = False
        for piece in pieces:
            kind, value = piece
            if kind == "call":
                copied = self._shown_call(value, copied, now)
            elif kind == "result":
                self._shown_result(value, now)
                copied = None
            elif value:
                count = shown[piece] = shown.get(piece, 0) + 1
                known = held.get(piece, 0)
                if count > known or (past_reply and kind == "user"):
                    held[piece] = known + 1
                    step = {"source": kind, "timestamp": now, "message": value}
                    if kind == "reasoning":
                        step.update(source="agent", message="", reasoning_content=value)
                    if copied := step if step["source"] == "agent" else None:
                        copied["is_copied_context"] = True
                    steps.append(step)
                elif piece == self._newest_reply and count == known:
                    past_reply, self._newest_reply = True, None
                elif copied and self._input_step and piece == ("user", self._input_step["message"]):
                    self._put_input_last()

    def _put_input_last(self) -> None:
        """The input of a chat's latest turn belongs after the turns that came before it."""
        replied = any("llm_call_count" in step for step in self.steps)
        if not self._in_episode and not replied and self.steps[0] is self._input_step:
            self.steps.append(self.steps.pop(0))

    def _shown_call(self, asked: Asked, copied: Step | None, now: str) -> Step | None:
        call = None
        for key in self._keys(asked.id, asked.name, asked.arguments):
            count = self._shown[key] = self._shown.get(key, 0) + 1
            if call is None and count <= len(self._asked[key]):
                call = self._asked[key][count - 1]
        if call is None and (call := self._recorded_alone(asked)):
            self._remember(call)
        if call is None:
            if copied is None:
                copied = {"source": "agent", "timestamp": now, "message": ""}
                copied["is_copied_context"] = True
                self.steps.append(copied)
            self._remember(call := self._call(asked, copied))
        if self._awaiting and self._awaiting[-1][1].step is not call.step:
            # An earlier turn's call that got no result must not take this one's.
            self._awaiting = [one for one in self._awaiting[-_RECENT:] if one[0] != asked.id]
        self._awaiting.append((asked.id, call))
        return copied

    def _shown_result(self, answered: Answered, now: str) -> None:
        if call := self._call_answered(answered.id):
            if call.result is None and call.error is None:
                call.result = answered.content
            return
        piece = ("result", fingerprint(answered.content))
        if piece not in self._held:
            self._held[piece] = 1
            step = {"source": "agent", "timestamp": now, "message": "", "is_copied_context": True}
            self.steps.append(step)
            self._call(Asked(answered.id, "tool", {}), step).result = answered.content

    def _call_answered(self, call_id: str) -> Call | None:
        for index, (shown_id, _) in enumerate(self._awaiting):
            if shown_id == call_id:
                return self._awaiting.pop(index)[1]
        # With history kept on the provider's side, a result comes without its call.
        for call in reversed(self.calls[-_RECENT:]):
            if call.id == call_id:
                return call
        # OpenLLMetry gives a Responses call the wrong id, which leaves only their order.
        return self._awaiting.pop(0)[1] if self._awaiting else None

    @staticmethod
    def _keys(call_id: str, name: str, arguments: dict[str, Any]) -> list[tuple[Any, ...]]:
        """Ids alone won't do: models reuse them, and one instrumentation reports the wrong one."""
        alike = (name, fingerprint(arguments))
        return [(call_id, *alike), alike]

    def _remember(self, call: Call) -> None:
        for key in self._keys(call.id, call.name, call.arguments):
            self._asked[key].append(call)

    def _call(self, asked: Asked, step: Step) -> Call:
        call = Call(asked.id, asked.name, asked.arguments, step, self._position)
        step.setdefault("tool_calls", []).append(call)
        self.calls.append(call)
        self._by_name[call.name].append(call)
        return call

    def _recorded_alone(self, asked: Asked) -> Call | None:
        """Find the run of a tool whose model call hasn't been recorded."""
        for call in reversed(self._by_name[asked.name][-_RECENT:]):
            alone = call.step.get("llm_call_count") == 0
            if alone and asked.id and (call.id, call.arguments) == (asked.id, asked.arguments):
                return call
        return None

    def _adopt(self, asked: Asked, step: Step) -> Call | None:
        if call := self._recorded_alone(asked):
            call.step["tool_calls"].remove(call)
            call.step = step
            step.setdefault("tool_calls", []).append(call)
        return call

    def _own_step(self, at: float) -> Step:
        step = {"source": "agent", "timestamp": timestamp(at), "message": "", "llm_call_count": 0}
        self.steps.append(step)
        return step

    def _tool(self, event: ToolUse) -> None:
        arguments = messages.arguments_of(values.restore(event.arguments))
        call = self._call_behind(event, arguments) or self._call(
            Asked(event.call_id, event.name, arguments), self._own_step(event.at)
        )
        result = messages.result_of(values.restore(event.result))
        if result is not None and (call.result is None or not call.witnesses):
            call.result = result
        call.arguments = call.arguments or arguments
        call.error = call.error or event.error
        call.ran = call.ran or (event.started, event.at)
        call.witnesses.append(event.witness)

    def _call_behind(self, event: ToolUse, arguments: dict[str, Any]) -> Call | None:
        """Find the call that a model asked for, or that another witness has seen run."""
        best, best_fit = None, None
        for call in self._by_name[event.name][-_RECENT:]:
            if event.witness in call.witnesses or "is_copied_context" in call.step:
                continue
            same_id = bool(event.call_id) and call.id == event.call_id
            # An instrumentation may have been told to leave the arguments out.
            alike = call.arguments == arguments or (
                event.arguments == b"null" and not event.call_id
            )
            if call.ran:
                fits = (same_id or alike) and overlap(call.ran, (event.started, event.at))
            else:
                fits = same_id or alike or not (event.call_id and call.id)
            fit = (same_id, alike, call.position, not call.ran)
            if fits and (best_fit is None or fit > best_fit):
                best, best_fit = call, fit
        return best

    def _act(self, event: Act) -> Call:
        step = self._own_step(event.at)
        name, arguments, result = values.restore(event.call)
        act = Call("", str(name), messages.arguments_of(arguments), step, self._position, result)
        act.executed, step["tool_calls"] = event.answered, [act]
        return act

"""Trace the OpenAI Agents SDK through a tracing processor."""

import sys
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

from agents import tracing
from agents.tracing import Span, Trace, TracingProcessor

from plural_external.adapters.visit import Visit, check_config, finders
from plural_external.tracing import messages, values
from plural_external.tracing.run import current_run
from plural_external.tracing.tracer import Tracer


def install(tracer: Tracer | None = None, *, replace: bool = False) -> None:
    """Record every run of the SDK. Calling it again only changes *tracer*.

    The SDK also uploads its own traces to OpenAI, untouched by `capture` and `redact`. Pass
    *replace* to remove that upload, along with every other processor.
    """
    check_config(tracer)
    _processor.tracer = tracer
    if replace:
        tracing.set_trace_processors([_processor])
    elif _processor not in tracing.get_trace_processors():
        tracing.add_trace_processor(_processor)


@dataclass(slots=True)
class _Node:
    """A trace or a span that has started and not ended."""

    visit: Visit
    # Whether it is inside a tool or a guardrail, where an agent's outcome isn't the run's.
    nested: bool = False
    started: float = field(default_factory=time.time)
    call_id: str | None = None
    # An exception that the caller was already handling, which is no failure of this run.
    handling: BaseException | None = field(default_factory=sys.exception)


class _Processor(TracingProcessor):
    def __init__(self) -> None:
        self.tracer: Tracer | None = None
        # By trace id and current run: callers may give several runs one trace id.
        self._visits: weakref.WeakValueDictionary[tuple[str, str], Visit]
        self._visits = weakref.WeakValueDictionary()
        # By span id, or by the identity of a trace.
        self._nodes: dict[str | int, _Node] = {}
        # The visits whose latest reply asked for exactly one tool.
        self._one_call: weakref.WeakSet[Visit] = weakref.WeakSet()

    def find(self) -> Visit | None:
        trace = tracing.get_current_trace()
        return self._visits.get((trace.trace_id, "")) if trace else None

    def _hold(self, trace_id: str) -> Visit:
        """A run that resumes after an approval starts with a span, and no trace."""
        run = current_run()
        key = (trace_id, run.id if run else "")
        visit = self._visits.get(key)
        if not (visit and visit.hold()):
            visit = self._visits[key] = Visit("openai-agents", self.tracer)
            visit.start()
        return visit

    def on_trace_start(self, trace: Trace) -> None:
        self._nodes[id(trace)] = _Node(self._hold(trace.trace_id))

    def on_trace_end(self, trace: Trace) -> None:
        if node := self._nodes.pop(id(trace), None):
            # No span holds the run's status, but the exception that ends it is passing by.
            escaping = sys.exception()
            if escaping not in (None, node.handling) and not isinstance(escaping, GeneratorExit):
                node.visit.error = escaping
            node.visit.release()

    def on_span_start(self, span: Span[Any]) -> None:
        parent = self._nodes.get(span.parent_id or "")
        kind = span.span_data.type
        nested = bool(parent and parent.nested) or kind in ("function", "guardrail")
        node = self._nodes[span.span_id] = _Node(self._hold(span.trace_id), nested)
        if kind == "task" and not nested:
            node.visit.error = None  # A trace may hold a failed run and its retry.

    def on_function_tool_call_id(self, span: Span[Any], call_id: str) -> None:
        if node := self._nodes.get(span.span_id):
            node.call_id = call_id

    def on_span_end(self, span: Span[Any]) -> None:
        if node := self._nodes.pop(span.span_id, None):
            try:
                if node.visit.run.is_recording:
                    parent = self._nodes.get(span.parent_id or "")
                    self._record(span, node, own=not (parent and parent.nested))
            finally:
                node.visit.release()

    def _record(self, span: Span[Any], node: _Node, *, own: bool) -> None:
        """Task and turn spans repeat their leaves' usage, so only leaves become steps."""
        data, visit, error = span.span_data, node.visit, _error_of(span)
        seen: dict[str, Any] = {"error": error, "started": node.started, "witness": self}
        if data.type in ("response", "generation"):
            call = _response(data) if data.type == "response" else _generation(data)
            if error or any(call.values()):
                visit.run.llm(**call, **seen)
            if own:
                self._note_reply(visit, messages.read(call["output"], "agent"))
        elif data.type == "function":
            visit.run.tool(data.name, data.input, data.output, call_id=node.call_id, **seen)
            # If the run ends here, as with `stop_on_first_tool`, this is its output.
            if own and visit in self._one_call and not error:
                visit.guess = values.copy(data.output)
        elif own and data.type == "guardrail" and data.triggered:
            visit.error = f"GuardrailTripwireTriggered: {data.name}"
        elif own and data.type in ("agent", "task") and error:
            visit.error = visit.error or error

    def _note_reply(self, visit: Visit, pieces: list[messages.Piece]) -> None:
        calls = sum(kind == "call" for kind, _ in pieces)
        visit.guess = messages.answer_in(pieces)
        (self._one_call.add if calls == 1 else self._one_call.discard)(visit)

    def force_flush(self) -> None:
        """The SDK's flush may run on an event loop, so waiting is left to `Tracer.flush`."""

    def shutdown(self) -> None:
        """The tracer flushes itself at exit."""


def _response(data: Any) -> dict[str, Any]:
    response, given = data.response, data.input or []
    history = [{"role": "user", "content": given}] if isinstance(given, str) else given
    instructions = getattr(response, "instructions", None)
    if isinstance(instructions, str) and instructions:
        history = [{"role": "system", "content": instructions}, *history]
    return {
        "model": getattr(response, "model", None),
        "messages": history,
        "output": values.copy(getattr(response, "output", None)),
        "usage": data.usage or getattr(response, "usage", None),
    }


def _generation(data: Any) -> dict[str, Any]:
    return {"model": data.model, "messages": data.input, "output": data.output, "usage": data.usage}


def _error_of(span: Span[Any]) -> str | None:
    if not span.error:
        return None
    detail = (span.error.get("data") or {}).get("error")
    return f"{span.error['message']}: {detail}" if detail else span.error["message"]


_processor = _Processor()
finders["openai-agents"] = _processor.find

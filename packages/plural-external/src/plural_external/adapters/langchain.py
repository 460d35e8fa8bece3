"""Trace LangChain and LangGraph through their callbacks."""

import re
import time
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult

from plural_external.adapters.visit import Visit, check_config, finders
from plural_external.tracing import answers, values
from plural_external.tracing.tracer import Tracer

# LangChain reports no end for some cancelled calls; past this many, the oldest is given up.
_MAX_OPEN_ROOTS = 10_000
_SPEAKER = re.compile(r"(?:^|\n)(System|Human|AI|Tool|Function): ")

# Set as each call starts, for the other adapters that will see the same call.
_latest: ContextVar["weakref.ref[Visit] | None"] = ContextVar("plural_langchain", default=None)
finders["langchain"] = lambda: reference() if (reference := _latest.get()) else None


@dataclass(slots=True)
class _Node:
    """One LangChain run that has started and not ended."""

    visit: Visit
    # The open nodes of its tree, itself included.
    tree: set[UUID]
    started: float = field(default_factory=time.time)
    # What the start said, as keywords for `Run.llm` or `Run.tool`.
    request: dict[str, Any] = field(default_factory=dict)


class PluralCallbackHandler(BaseCallbackHandler):
    """Records each chain, graph, model or tool that it is passed to as one run.

    One handler can serve any number of runs at once.
    """

    # Otherwise async callbacks move to a thread, away from the episode's context.
    run_inline = True

    def __init__(self, tracer: Tracer | None = None) -> None:
        check_config(tracer)
        self._tracer = tracer
        self._nodes: dict[UUID, _Node] = {}
        self._roots: dict[UUID, None] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        node = self._start(event)
        if event["run_id"] in self._roots and not node.visit.is_guest:
            node.visit.run.input(_input_of(inputs))

    def on_chain_end(self, outputs: Any, **event: Any) -> None:
        self._end(event["run_id"], outputs)

    def on_chain_error(self, error: BaseException, **event: Any) -> None:
        self._end(event["run_id"], error=error)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **event: Any
    ) -> None:
        self._start_model(messages[0], event)

    def on_llm_start(self, serialized: Any, prompts: list[str], **event: Any) -> None:
        self._start_model(prompts[:1], event)
        # Roles read from a text are a guess, so they may hide more of it but never less.
        node = self._nodes[event["run_id"]]
        if node.request and prompts and "messages" not in node.visit.run.recording.policy.off:
            node.request["messages"] = _unflattened(prompts[0])

    def on_llm_end(self, response: LLMResult, **event: Any) -> None:
        generation = next(iter(response.generations[0] if response.generations else ()), None)
        output = getattr(generation, "message", None) or getattr(generation, "text", None)
        if (node := self._nodes.get(event["run_id"])) and node.request:
            usage = (response.llm_output or {}).get("token_usage")
            if named := getattr(output, "response_metadata", {}).get("model_name"):
                node.request["model"] = named
            usage = getattr(output, "usage_metadata", None) or usage
            node.visit.run.llm(**node.request, output=_plain(output), usage=usage)
        self._end(event["run_id"], output)

    def on_llm_error(self, error: BaseException, **event: Any) -> None:
        if (node := self._nodes.get(event["run_id"])) and node.request:
            node.visit.run.llm(**node.request, error=error if _is_failure(error) else None)
        self._end(event["run_id"], error=error)

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        node = self._start(event)
        if node.visit.run.is_recording:
            inputs = event.get("inputs")
            node.request = {
                "name": (serialized or {}).get("name") or event.get("name") or "tool",
                # Copied now, since the tool may change its arguments.
                "arguments": values.copy(input_str if inputs is None else inputs),
                "call_id": event.get("tool_call_id"),
                "started": node.started,
                "witness": self,
            }

    def on_tool_end(self, output: Any, **event: Any) -> None:
        if (node := self._nodes.get(event["run_id"])) and node.request:
            message = _tool_message(output, node.request["call_id"])
            error = message.text if message and message.status == "error" else None
            result = message.content if message else None if _is_command(output) else output
            node.visit.run.tool(**node.request, result=result, error=error)
        # A tool's result is not the agent's answer.
        self._end(event["run_id"])

    def on_tool_error(self, error: BaseException, **event: Any) -> None:
        if (node := self._nodes.get(event["run_id"])) and node.request and _is_failure(error):
            node.visit.run.tool(**node.request, error=error)
        self._end(event["run_id"], error=error)

    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        # No step, but a model that the retriever calls belongs to the same run.
        self._start(event)

    def on_retriever_end(self, documents: Any, **event: Any) -> None:
        self._end(event["run_id"])

    def on_retriever_error(self, error: BaseException, **event: Any) -> None:
        self._end(event["run_id"], error=error)

    def _start_model(self, messages: list[Any], event: dict[str, Any]) -> None:
        node = self._start(event)
        if node.visit.run.is_recording:
            node.request = {
                "model": (event.get("metadata") or {}).get("ls_model_name"),
                "messages": list(map(_plain, messages)),
                "started": node.started,
                "witness": self,
            }

    def _start(self, event: dict[str, Any]) -> _Node:
        run_id = event["run_id"]
        if parent := self._nodes.get(event.get("parent_run_id")):  # type: ignore[arg-type]
            node = _Node(parent.visit, parent.tree)
        else:
            if len(self._roots) >= _MAX_OPEN_ROOTS:
                self._end(next(iter(self._roots.copy())), error=TimeoutError("It never ended."))
            node = _Node(Visit("langchain", self._tracer), set())
            self._roots[run_id] = None
        node.tree.add(run_id)
        self._nodes[run_id] = node
        _latest.set(weakref.ref(node.visit))
        return node

    def _end(self, run_id: UUID, output: Any = None, error: BaseException | None = None) -> None:
        if not (node := self._nodes.pop(run_id, None)):
            return
        node.tree.discard(run_id)
        if self._roots.pop(run_id, ...) is None:
            for unended in list(node.tree):
                self._nodes.pop(unended, None)
            try:
                if error is not None and _is_failure(error):
                    node.visit.error = error
                elif output is not None:
                    node.visit.answer = _answer_of(output)
            finally:
                node.visit.release()


def _plain(message: Any) -> Any:
    if not isinstance(message, BaseMessage):
        return message
    fields = {"role": getattr(message, "role", message.type), "content": message.content}
    if isinstance(message, ToolMessage):
        fields["tool_call_id"] = message.tool_call_id
    elif isinstance(message, AIMessage):
        if not isinstance(message.content, str):
            fields["content"] = message.content_blocks
        if calls := [*message.tool_calls, *message.invalid_tool_calls]:
            fields["tool_calls"] = calls
        if thought := message.additional_kwargs.get("reasoning_content"):
            fields["reasoning_content"] = thought
    return fields


def _unflattened(prompt: str) -> list[Any]:
    """LangChain writes messages as one text for a completion model. `capture` needs their roles."""
    before, *parts = _SPEAKER.split(prompt)
    if before or not parts:
        return [prompt]
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [{"role": role.lower(), "content": content} for role, content in turns]


def _input_of(inputs: Any) -> Any:
    """The rest of a state is the agent's working memory, which no `capture` field describes."""
    if isinstance(inputs, BaseMessage | str):
        return _plain(inputs)
    history = inputs if isinstance(inputs, list) else answers.field(inputs, "messages")
    if isinstance(history, list):
        return {"messages": list(map(_plain, history))}
    named = (answers.field(inputs, name) for name in ("input", "question", "query"))
    return next((_plain(x) for x in (history, *named) if isinstance(x, BaseMessage | str)), None)


def _answer_of(output: Any) -> Any:
    history = answers.field(output, "messages")
    if isinstance(history, list):
        answer = answers.state_answer(output, history)
    elif isinstance(output, Mapping):
        answer = answers.named_output(output)
    else:
        answer = answers.unwrap(output)
    return None if isinstance(answer, str) and not answer else answer


def _tool_message(output: Any, call_id: str | None) -> ToolMessage | None:
    if isinstance(output, ToolMessage):
        return output
    updates = answers.field(output.update, "messages") if _is_command(output) else None
    for message in updates[::-1] if isinstance(updates, list) else []:
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return message
    return None


def _is_command(output: Any) -> bool:
    return _descends_from(output, "Command")


def _is_failure(error: BaseException) -> bool:
    """An interrupt, a jump to the parent graph and an abandoned stream are control flow."""
    return not (isinstance(error, GeneratorExit) or _descends_from(error, "GraphBubbleUp"))


def _descends_from(value: Any, name: str) -> bool:
    """LangGraph may not be installed."""
    kinds = type(value).__mro__
    return any(k.__name__ == name and k.__module__.startswith("langgraph.") for k in kinds)

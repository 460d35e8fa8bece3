"""Find the answer in what a framework returns, without importing the framework."""

from collections.abc import Mapping
from typing import Any

from plural.protocol import jsontext
from plural.protocol.errors import NotJSONError
from plural_external.tracing import messages, values

_MODEL_LIBRARIES = ("langchain_core", "openai", "anthropic", "litellm")
# Where a message or a response keeps its parts.
_PARTS = ("content", "parts", "output")


def final_answer(result: Any) -> Any:
    """Return the answer of a LangGraph state, a message or an Agents SDK result, as plain values.

    Any other value is its own answer.

    Raises:
        NotJSONError: The answer has no JSON form.
    """
    if result is None or type(result) in (str, int, float, bool):
        return result
    try:
        return jsontext.loads(jsontext.dumps(unwrap(result), default=_plain))
    except NotJSONError as error:
        raise NotJSONError(f"The answer {error}. Return text, numbers, lists or dicts.") from None


def unwrap(result: Any) -> Any:
    if _is_from(result, "agents") and hasattr(result, "final_output"):
        return result.final_output
    if _is_from(result, "langgraph") and hasattr(result, "interrupts"):
        return unwrap(getattr(result, "value", None))
    if _is_message(result):
        return said(result)
    history = result if isinstance(result, list) else field(result, "messages")
    if isinstance(history, list) and any(map(_is_message, history)):
        return state_answer(result, history)
    if isinstance(history, list) and history is not result and _is_conversation(history):
        return state_answer(result, history)
    return result


def state_answer(state: Any, history: list[Any]) -> Any:
    """Return the structured response of a state, else its last AI message, else its output."""
    if (structured := field(state, "structured_response")) is not None:
        return structured
    for message in reversed(history):
        role = field(message, "role") or field(message, "type")
        if isinstance(message, tuple) and message:
            role = message[0]
        if role in ("ai", "assistant", "AIMessageChunk"):
            # A tool that is marked `return_direct` has the last word.
            ends_on_tool = field(history[-1], "type") == "tool"
            return said(message) or (_result_in(history[-1]) if ends_on_tool else "")
    return named_output(state)


def named_output(state: Any) -> Any:
    outputs = (field(state, name) for name in ("output", "answer", "result"))
    return next((unwrap(output) for output in outputs if output is not None), None)


def said(message: Any) -> str:
    """Return the text of a message, without its reasoning, tool calls or attachments."""
    pieces = messages.read([_without_attachments(values.copy(message))], "agent")
    return "\n".join(value for kind, value in pieces if kind in ("agent", "user"))


def _without_attachments(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_attachments(part) for part in value if not messages.is_attachment(part)]
    if isinstance(value, dict):
        return value | {k: _without_attachments(value[k]) for k in _PARTS if k in value}
    return value


def _result_in(message: Any) -> Any:
    return messages.result_of(values.copy(field(message, "content")))


def field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _is_message(value: Any) -> bool:
    shaped = any(hasattr(value, name) for name in ("content", "choices", "output_text"))
    return shaped and _is_from(value, *_MODEL_LIBRARIES)


def _is_from(value: Any, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(value).__mro__)


def _plain(value: Any) -> Any:
    return said(value) if _is_message(value) else values.exactly(value)


def _is_conversation(history: list[Any]) -> bool:
    """A graph whose reducer is `operator.add` keeps its prompts and replies as dicts or pairs."""
    plain = values.copy(history)
    kinds = (
        {kind for kind, _ in messages.read(plain)} if all(map(messages.is_message, plain)) else ()
    )
    return "agent" in kinds and ("user" in kinds or "system" in kinds)

"""Read what a model replied. Providers leave out, or null, any field that they have no use for."""

from typing import Any, NamedTuple

from plural.protocol import jsontext
from plural_runner.models.errors import OutageError

CHAT = "/chat/completions"


class Tokens(NamedTuple):
    prompt: int
    completion: int
    # The part of `prompt` that came from the provider's cache.
    cached: int = 0


class ToolCall(NamedTuple):
    id: str
    name: str
    # As the model wrote them, which may not be JSON.
    arguments: str


class Completion(NamedTuple):
    text: str
    reasoning: str | None
    calls: list[ToolCall]
    model: str | None
    tokens: Tokens | None
    # As it came, since some providers need their own fields of it sent back.
    message: dict[str, Any]
    finish_reason: str


def dig(value: Any, *path: str | int) -> Any:
    """Return the value at *path*, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def tokens_of(reply: Any) -> Tokens | None:
    """Read the `usage` of a chat completion, of a chunk of one, or of a Response."""
    for prompt, completion in (("prompt", "completion"), ("input", "output")):
        sent, written = (dig(reply, "usage", f"{name}_tokens") for name in (prompt, completion))
        if _is_count(sent) and _is_count(written) and sent + written:
            cached = dig(reply, "usage", f"{prompt}_tokens_details", "cached_tokens")
            return Tokens(sent, written, min(cached, sent) if _is_count(cached) else 0)
    return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**9


def completion_of(reply: dict[str, Any]) -> Completion:
    message = dig(reply, "choices", 0, "message")
    reason = dig(reply, "choices", 0, "finish_reason")
    if not isinstance(message, dict) or reason == "error":
        raise OutageError("The provider's reply holds no message.")
    calls = message.get("tool_calls")
    thought, text = _apart(_text(message.get("content") or message.get("refusal")))
    return Completion(
        text=text,
        reasoning=_text(message.get("reasoning_content") or message.get("reasoning")) or thought,
        calls=[_call(call) for call in calls] if isinstance(calls, list) else [],
        model=_text(reply.get("model")) or None,
        tokens=tokens_of(reply),
        message=message,
        finish_reason=_text(reason),
    )


def _apart(content: str) -> tuple[str | None, str]:
    """A server with no reasoning parser leaves the model's thinking in front of its reply."""
    if not content.lstrip().startswith("<think>"):
        return None, content
    thought, closed, text = content.lstrip().removeprefix("<think>").rpartition("</think>")
    return (thought.strip(), text.strip()) if closed else (text.strip(), "")


def _call(call: Any) -> ToolCall:
    arguments = jsontext.as_text(dig(call, "function", "arguments") or "{}")
    return ToolCall(_text(dig(call, "id")), _text(dig(call, "function", "name")), arguments)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(dig(part, "text")) for part in content)
    return content if isinstance(content, str) else ""

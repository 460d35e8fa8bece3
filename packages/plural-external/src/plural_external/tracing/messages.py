"""Read the message shapes of the common model APIs as one flat list of pieces.

The shapes are OpenAI's (chat and Responses), Anthropic's, Gemini's, Bedrock's, LangChain's and
OpenTelemetry's. A part of an unknown kind becomes a placeholder such as "[image]": copied whole,
it could carry a field that `capture` has turned off.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from plural.protocol import jsontext
from plural.protocol.errors import NotJSONError
from plural_external.tracing import values


class Asked(NamedTuple):
    """A model's request for a tool."""

    id: str
    name: str
    arguments: dict[str, Any]


class Answered(NamedTuple):
    """A tool's result, as it was shown to a model."""

    id: str
    content: Any


# (kind, value): text of the kind "system", "user", "agent" or "reasoning"; an `Asked` of the kind
# "call"; or an `Answered` of the kind "result".
Piece = tuple[str, Any]

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "AIMessageChunk"), "agent"),
    **dict.fromkeys(("system", "developer", "SystemMessageChunk"), "system"),
}
_TOOLS = ("tool", "function", "ipython", "ToolMessageChunk")
_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_TEXT_KEYS = {"type", "text", "content", "id", "index", "annotations", "meta", "cache_control"}
_MEDIA = ("image", "image_url", "input_image", "file", "input_file", "audio", "document")
_MEDIA_KEYS = ("base64", "image_url", "file_data", "file", "source", "mimeType")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
# Gemini and Bedrock name a part's kind with a key, not with a `type`.
_KEYED = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    "reasoningContent": "reasoning",
}


def read(messages: Any, speaker: str = "user") -> list[Piece]:
    """Flatten plain *messages*. Text that names no role is *speaker*'s."""
    pieces: list[Piece] = []
    for message in messages if type(messages) is list else [messages]:
        # Nearly every message is a role and a text.
        if type(message) is dict and len(message) == 2:
            role, content = message.get("role"), message.get("content")
            kind = _SPEAKERS.get(role) if type(role) is str else None
            if kind and type(content) is str and (kind != "agent" or "think>" not in content):
                pieces.append((kind, content))
                continue
        pieces += _message(message, speaker)
    return pieces


def answer_in(pieces: list[Piece]) -> str | None:
    """Return what a model's reply says, unless it goes on to ask for a tool."""
    kinds = [kind for kind, _ in pieces]
    if kinds.count("call") > kinds.count("result"):
        return None
    return "\n".join(value for kind, value in pieces if kind == "agent") or None


def is_message(value: Any) -> bool:
    """Say whether plain *value* is a message, or an item of the Responses API."""
    if isinstance(value, list):
        return len(value) == 2 and isinstance(value[0], str) and value[0] in _SPEAKERS
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return any(key in value for key in ("content", "parts", "tool_calls"))
    kind = str(value.get("type"))
    if kind in _SPEAKERS or kind in _TOOLS:
        return "content" in value
    return kind in _THOUGHTS or kind in ("function_call", "function_call_output")


def is_reply(value: Any) -> bool:
    """Say whether plain *value* is what a model API returns, whole or in part."""
    if is_message(value):
        return True
    if not isinstance(value, dict):
        return False
    kind = str(value.get("type"))
    is_part = kind in _TEXTS or kind.endswith(("_call", "_use", "_result"))
    return is_part or "choices" in value or value.get("object") == "response"


def _message(message: Any, speaker: str) -> Iterator[Piece]:
    if isinstance(message, list) and len(message) == 2 and isinstance(message[0], str):
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, dict):
        yield from _content(message, speaker)
    elif isinstance(message.get("choices"), list):
        yield from read([_first(one, "message") for one in message["choices"][:1]], speaker)
    elif message.get("object") == "response":
        yield from read(message.get("output"), speaker)
    elif (role := str(message.get("role") or message.get("type"))) in _TOOLS:
        parts = _content(message.get("parts"), speaker)
        results = [piece for piece in parts if piece[0] == "result"]
        content = _first(message, "content", "parts")
        yield from results or [_result({"id": message.get("tool_call_id"), "content": content})]
    elif "role" in message or role in _SPEAKERS:
        for holder in (message, message.get("additional_kwargs")):
            if thought := _words(_first(holder, "reasoning_content", "reasoning", "thinking")):
                yield "reasoning", thought
        content = _first(message, "content", "parts", "refusal")
        pieces = list(_content(content, _SPEAKERS.get(role.lower(), _SPEAKERS.get(role, "user"))))
        yield from pieces
        if not any(kind == "call" for kind, _ in pieces):
            calls = message.get("tool_calls") or message.get("function_call")
            yield from (("call", call) for call in read_calls(calls))
    else:
        yield from _content(message, speaker)


def _content(content: Any, speaker: str) -> Iterator[Piece]:
    """Yield the parts of one message, with its text in one piece."""
    texts: list[str] = []
    others, cited = [], False
    for part in content if isinstance(content, list) else [content]:
        kind, value = _part(part, speaker)
        if kind != speaker:
            others.append((kind, value))
            # A tool that the provider runs comes with its result.
            if kind == "call" and part.get("output") is not None:
                others.append(_result(part))
        elif value:
            # A model's API cuts its text in mid-sentence around a citation.
            cites = bool(_first(part, "citations", "annotations"))
            texts.append(texts.pop() + value if texts and (cites or cited) else value)
            cited = cites
    text = "\n".join(texts)
    if speaker == "agent" and ("</think>" in text or text.lstrip().startswith("<think>")):
        thought, _, text = text.partition("</think>")
        yield "reasoning", thought.replace("<think>", "").strip()
        text = text.strip()
    if text:
        yield speaker, text
    yield from others


def _part(part: Any, speaker: str) -> Piece:
    if not isinstance(part, dict):
        return speaker, "" if part is None else jsontext.as_text(part)
    kind = str(part.get("type") or "")
    if not kind:
        for key, keyed in _KEYED.items():
            if isinstance(part.get(key), dict):
                return _part({**part[key], "type": keyed}, speaker)
    if kind in _THOUGHTS or part.get("thought") is True:
        return "reasoning", _words(part)
    if kind in _TEXTS or (not kind and isinstance(part.get("text"), str)):
        return speaker, _words(part)
    if kind.endswith(("_output", "_result", "_response")):
        return _result(part)
    if kind.endswith(("_call", "_use")):
        return "call", _call(part)
    return speaker, _placeholder(part)


def _placeholder(part: dict[str, Any]) -> str:
    return f"[{str(part.get('type') or 'attachment')[:40]}]"


def is_attachment(part: Any) -> bool:
    """Say whether plain *part* is read as a placeholder."""
    if not isinstance(part, dict) or "role" in part or part.get("type") in _TEXTS:
        return False
    return _part(part, "agent") == ("agent", _placeholder(part))


def _words(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(filter(None, map(_words, part)))
    if isinstance(part, dict):
        keys = ("text", "thinking", "reasoning", "summary", "content", "refusal", "reasoningText")
        return next(filter(None, (_words(part.get(key)) for key in keys)), "")
    return part if isinstance(part, str) else ""


def _first(fields: Any, *keys: str) -> Any:
    if isinstance(fields, dict):
        for key in keys:
            if fields.get(key) is not None:
                return fields[key]
    return None


def _result(part: dict[str, Any]) -> Piece:
    call_id = _first(part, "call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")
    content = _first(part, "output", "response", "result", "content")
    return "result", Answered(str(call_id or ""), result_of(content))


def result_of(content: Any) -> Any:
    """Return a tool's result: as text if it is parts for a model, and otherwise as it is."""
    parts = content if isinstance(content, list) else [content]
    if parts and all(isinstance(part, dict) and _is_for_a_model(part) for part in parts):
        return "\n".join(_part(part, "user")[1] for part in parts)
    return content


def _is_for_a_model(part: dict[str, Any]) -> bool:
    if part.get("type") in _TEXTS:
        return bool(_words(part)) and part.keys() <= _TEXT_KEYS
    return part.get("type") in _MEDIA and not part.keys().isdisjoint(_MEDIA_KEYS)


def read_calls(calls: Any) -> list[Asked]:
    listed = calls if isinstance(calls, list) else [calls]
    return [_call(call) for call in listed if isinstance(call, dict)]


def _call(call: dict[str, Any]) -> Asked:
    function = _first(call, "function", "custom") or call
    return Asked(
        str(_first(call, "call_id", "tool_call_id", "toolUseId", "id") or ""),
        str(_first(function, "name", "function_name") or call.get("type") or "tool"),
        arguments_of(_first(function, "arguments", "args", "input", "action")),
    )


def arguments_of(arguments: Any) -> dict[str, Any]:
    """ATIF wants an object, where APIs give JSON text, and models sometimes give neither."""
    arguments = parsed(arguments)
    if arguments is None or arguments == "":
        return {}
    fields: dict[str, Any] = arguments if isinstance(arguments, dict) else {"input": arguments}
    return values.shallow(fields)  # type: ignore[no-any-return]


def parsed(value: Any) -> Any:
    """Return the object or list that a text spells in JSON, and anything else as it is."""
    if isinstance(value, str) and value[:20].lstrip()[:1] in ("{", "["):
        try:
            return jsontext.loads(value.encode(errors="replace"))
        except (NotJSONError, RecursionError, ValueError):
            pass
    return value

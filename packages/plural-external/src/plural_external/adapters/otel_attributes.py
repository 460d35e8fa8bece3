"""Read a span's attributes as keywords for `Run.llm` and `Run.tool`.

There are three dialects: the GenAI conventions, which OpenLLMetry now uses too; OpenLLMetry's
older `gen_ai.prompt.N`; and OpenInference.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

from plural_external.tracing import values
from plural_external.tracing.messages import parsed

Attributes = Mapping[str, Any]
# A message's attributes, each with its path inside the message.
Flat = list[tuple[tuple[str, ...], Any]]
# The messages read so far, by prefix and number, each beside what it was read from.
Known = dict[tuple[str, int], tuple[Flat, dict[str, Any]]]

_KINDS: dict[str, dict[str, Literal["model", "tool"]]] = {
    "openinference.span.kind": {"LLM": "model", "TOOL": "tool"},
    "gen_ai.operation.name": {
        "chat": "model",
        "text_completion": "model",
        "generate_content": "model",
        "execute_tool": "tool",
    },
    "llm.request.type": {"chat": "model", "completion": "model"},
    "traceloop.span.kind": {"tool": "tool"},
}
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
# The prefixes of messages that are spread over many attributes, as in `PREFIX0.role`.
_INPUTS = ("gen_ai.prompt.", "llm.input_messages.")
_OUTPUTS = ("gen_ai.completion.", "llm.output_messages.")
_USAGE = {
    "prompt_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "completion_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cost_usd": ("gen_ai.usage.cost", "llm.cost.total"),
}
# What OpenInference writes in place of content that it was told to hide.
_HIDDEN = "__REDACTED__"


def kind_of(attributes: Attributes) -> Literal["model", "tool"] | None:
    named = [kinds.get(str(attributes[key])) for key, kinds in _KINDS.items() if key in attributes]
    if named:
        return next(filter(None, named), None)
    if "gen_ai.tool.name" in attributes:
        return "tool"
    # The attribute that names the kind may be the one that a limit dropped.
    signs = (*_MODELS, "gen_ai.input.messages", "gen_ai.prompt.0.role")
    return "model" if any(key in attributes for key in signs) else None


def model_call(attributes: Attributes, known: Known, *, is_cut: bool) -> dict[str, Any]:
    """*is_cut* says that the span lost attributes to a limit.

    Each call repeats the conversation, so pass one *known* for all the calls of a run.
    """
    listed = _listed_messages(attributes, known)
    history = _messages(attributes, "gen_ai.input.messages", listed, _INPUTS)
    output: Any = _messages(attributes, "gen_ai.output.messages", listed, _OUTPUTS)
    usage: Any = {name: _first(attributes, *keys) for name, keys in _USAGE.items()}
    model = _first(attributes, *_MODELS)

    # OpenInference also keeps the API's own request and reply, each in one attribute.
    if is_cut or not history:
        request = _json(attributes.get("input.value"), dict) or {}
        history = _request_messages(request) or history
    if is_cut or not output:
        reply = _json(attributes.get("output.value"), dict) or {}
        if "choices" in reply or reply.get("object") == "response":
            output, usage = reply, reply.get("usage") or usage
            model = reply.get("model") or model

    system = _first(attributes, "gen_ai.system_instructions")
    if system and not any(_role(message) in ("system", "developer") for message in history):
        history = [{"role": "system", "parts": _json(system, list) or system}, *history]
    return {"model": model, "messages": history, "output": output or None, "usage": usage}


def tool_call(attributes: Attributes, span_name: str) -> dict[str, Any]:
    name = _first(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    arguments = _first(attributes, "gen_ai.tool.call.arguments", "input.value")
    if arguments is None and (given := _json(attributes.get("traceloop.entity.input"), dict)):
        arguments = given.get("inputs") or (given if given.get("args") else given.get("kwargs"))
    results = ("gen_ai.tool.call.result", "output.value", "traceloop.entity.output")
    return {
        "name": name or span_name.removeprefix("execute_tool "),
        "arguments": arguments,
        "result": _first(attributes, *results),
        "call_id": _first(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id"),
    }


def _first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None and value != _HIDDEN:
            return value
    return None


def _json(value: Any, kind: type) -> Any:
    """JSON that a length limit has cut is left out: as text, `capture` couldn't tell its parts."""
    value = parsed(value) if isinstance(value, str) else values.copy(value)
    return value if isinstance(value, kind) else None


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, dict) else None


def _request_messages(request: dict[str, Any]) -> list[Any]:
    given = request.get("messages") or request.get("input")
    history = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(history, list) or not all(isinstance(item, dict) for item in history):
        return []
    system = request.get("instructions") or request.get("system")
    return [{"role": "system", "content": system}, *history] if system else history


def _messages(
    attributes: Attributes, whole: str, listed: dict[str, list[Any]], prefixes: tuple[str, str]
) -> list[Any]:
    if whole in attributes:
        return _json(attributes[whole], list) or []
    return listed[prefixes[0]] or listed[prefixes[1]]


def _listed_messages(attributes: Attributes, known: Known) -> dict[str, list[Any]]:
    """Return the messages under each prefix."""
    flat: dict[tuple[str, int], Flat] = defaultdict(list)
    for key, value in attributes.items():
        if (found := _place_of(key)) and value != _HIDDEN:
            flat[found[0]].append((found[1], value))
    listed = defaultdict(list)
    for place, fields in sorted(flat.items()):
        read = known.get(place)
        if read is None or read[0] != fields:
            speaker = "assistant" if place[0] in _OUTPUTS else "user"
            read = known[place] = fields, _message(_unflattened(fields), speaker)
        listed[place[0]].append(read[1])
    return listed


@functools.lru_cache(maxsize=8192)
def _place_of(key: str) -> tuple[tuple[str, int], tuple[str, ...]] | None:
    """Turn `PREFIX0.a.b`, or `PREFIX0.message.a.b`, into `(PREFIX, 0), ("a", "b")`."""
    for prefix in _INPUTS + _OUTPUTS:
        if key.startswith(prefix):
            number, _, rest = key.removeprefix(prefix).partition(".")
            path = tuple(rest.removeprefix("message.").split("."))
            return ((prefix, int(number)), path) if rest and number.isdecimal() else None
    return None


def _unflattened(fields: Flat) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in fields:
        branch = tree
        for name in path[:-1]:
            if not isinstance(branch.get(name), dict):
                branch[name] = {}
            branch = branch[name]
        branch[path[-1]] = value
    return tree


def _items(numbered: Any) -> list[dict[str, Any]]:
    """In the order of their numbers, where 10 follows 9."""
    if not isinstance(numbered, dict):
        return []
    numbers = sorted(filter(str.isdecimal, numbered), key=int)
    return [numbered[n] for n in numbers if isinstance(numbered[n], dict)]


def _message(fields: dict[str, Any], speaker: str) -> dict[str, Any]:
    message = {"role": speaker, "content": None, **fields}
    if parts := _items(message.pop("contents", None)):
        message["content"] = [part.get("message_content") for part in parts]
    elif parts := message["content"] and _json(message["content"], list):
        # OpenLLMetry writes a list of parts as JSON text.
        typed = all(isinstance(part, dict) and "type" in part for part in parts)
        message["content"] = parts if typed else message["content"]
    if calls := _items(message.pop("tool_calls", None)):
        message["tool_calls"] = [call.get("tool_call", call) for call in calls]
    return message

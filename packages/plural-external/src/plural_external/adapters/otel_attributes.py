"""Read a span's attributes as keywords for `Run.llm` and `Run.tool`.

There are three dialects: the GenAI conventions, which OpenLLMetry now uses too; OpenLLMetry's
older `gen_ai.prompt.N`; and OpenInference.
"""

from collections.abc import Mapping
from typing import Any, Literal

from plural_external.tracing import values
from plural_external.tracing.messages import parsed

Attributes = Mapping[str, Any]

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


def model_call(attributes: Attributes, *, is_cut: bool) -> dict[str, Any]:
    """*is_cut* says that the span lost attributes to a limit."""
    history = _messages(
        attributes, "gen_ai.input.messages", "gen_ai.prompt.", "llm.input_messages."
    )
    output: Any = _messages(
        attributes, "gen_ai.output.messages", "gen_ai.completion.", "llm.output_messages."
    )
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


def _messages(attributes: Attributes, whole: str, *prefixes: str) -> list[Any]:
    if whole in attributes:
        return _json(attributes[whole], list) or []
    speaker = "assistant" if "output" in whole else "user"
    for prefix in prefixes:
        if listed := _items(_unflattened(attributes, prefix)):
            return [_message(item.get("message", item), speaker) for item in listed]
    return []


def _unflattened(attributes: Attributes, prefix: str) -> dict[str, Any]:
    """Turn `PREFIX0.a.b` into `{"0": {"a": {"b": …}}}`."""
    tree: dict[str, Any] = {}
    for key in attributes:
        if key.startswith(prefix) and (value := attributes[key]) != _HIDDEN:
            *parents, leaf = key[len(prefix) :].split(".")
            branch = tree
            for name in parents:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            branch[leaf] = value
    return tree


def _items(numbered: Any) -> list[dict[str, Any]]:
    """In the order of their numbers, where 10 follows 9."""
    numbers = filter(str.isdecimal, numbered) if isinstance(numbered, dict) else ()
    return [numbered[n] for n in sorted(numbers, key=int) if isinstance(numbered[n], dict)]


def _message(fields: dict[str, Any], speaker: str) -> dict[str, Any]:
    content = fields.get("content")
    if parts := _items(fields.get("contents")):
        content = [part.get("message_content") for part in parts]
    elif parts := _json(content, list):
        # OpenLLMetry writes a list of parts as JSON text.
        typed = all(isinstance(part, dict) and "type" in part for part in parts)
        content = parts if typed else content
    calls = [call.get("tool_call", call) for call in _items(fields.get("tool_calls"))]
    return {**fields, "role": fields.get("role", speaker), "content": content, "tool_calls": calls}

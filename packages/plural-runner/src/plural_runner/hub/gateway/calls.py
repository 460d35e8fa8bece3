"""Check an agent's request for a model, and say what it could cost.

Only known fields pass. Providers and proxies have many others, which pick another model, lift the
limit on a reply, send the call elsewhere, or run tools that are paid for apart from tokens.
"""

from collections.abc import Iterator
from typing import Any

from attrs import frozen

from plural.protocol import jsontext
from plural.protocol.text import one_line, suggest
from plural_runner.hub.gateway.budget import Demand
from plural_runner.hub.gateway.options import GatewayOptions
from plural_runner.models.replies import CHAT, dig

RESPONSES = "/responses"
BYTES_PER_TOKEN = 4

_SHARED = (
    *("model", "stream", "stream_options", "temperature", "top_p", "top_logprobs", "reasoning"),
    *("tools", "tool_choice", "parallel_tool_calls", "store", "metadata", "user"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)
_FIELDS = {
    CHAT: {
        *_SHARED,
        *("messages", "max_completion_tokens", "max_tokens", "n", "stop", "seed", "verbosity"),
        *("response_format", "reasoning_effort", "functions", "function_call", "logprobs"),
        *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias"),
        *("top_k", "min_p"),
    },
    RESPONSES: {
        *_SHARED,
        *("input", "instructions", "max_output_tokens", "max_tool_calls", "text", "include"),
        *("previous_response_id", "truncation"),
    },
}
# The first of each is the one that the gateway sets if the agent sets none.
_LIMITS = {CHAT: ("max_completion_tokens", "max_tokens"), RESPONSES: ("max_output_tokens",)}
_RUN_BY_THE_AGENT = (
    *("function", "custom", "namespace", "local_shell", "apply_patch"),
    *("computer", "computer_use_preview"),
)
_TEXT = (
    *("message", "text", "input_text", "output_text", "refusal"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
)
_IMAGES = ("image_url", "input_image")
_LIKELY_PART_TOKENS = 1_000
# gpt-4o-mini counts up to about 48,000 for one.
_LARGEST_IMAGE_TOKENS = 50_000
# What a chat template may add around the text.
_TEMPLATE_TOKENS = 256


class GatewayError(Exception):
    """The agent gets this in the API's own shape."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, wait: float = 0
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.wait = status, code, param, wait

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": str(self), "type": kind, "code": self.code, "param": self.param}
        }


def dead_key() -> GatewayError:
    return GatewayError(401, "invalid_api_key", "The key is wrong, or its episode has ended.")


def _invalid(param: str, problem: str) -> GatewayError:
    return GatewayError(400, "invalid_value", f"{param} {problem}", param=param)


@frozen
class ModelCall:
    path: str
    fields: dict[str, Any]
    demand: Demand
    # The fields in which the agent limited the reply itself.
    own_limits: list[str]

    @classmethod
    def read(cls, path: str, body: Any, options: GatewayOptions) -> "ModelCall":
        if not isinstance(body, dict):
            raise _invalid("The body", "must be a JSON object.")
        fields = {name: value for name, value in body.items() if value is not None}
        if unknown := sorted(fields.keys() - _FIELDS[path]):
            raise _invalid(one_line(unknown[0], 60), "isn't passed on by this gateway. Remove it.")
        if not isinstance(fields.get("stream", False), bool):
            raise _invalid("stream", "must be true or false.")
        check_model(fields.get("model"), options)
        for holder in (fields, *_listed(fields.get("input"))):
            _check_tools(holder)
        limits = [name for name in _LIMITS[path] if name in fields]
        reply = min((_count(fields, name) for name in limits), default=options.reply_tokens)
        return cls(path, fields, Demand(*_prompt(fields), reply, _count(fields, "n")), limits)

    @property
    def model(self) -> str:
        return str(self.fields["model"])

    @property
    def streams(self) -> bool:
        return bool(self.fields.get("stream"))

    @property
    def wants_usage_chunk(self) -> bool:
        return bool(dig(self.fields, "stream_options", "include_usage"))

    @property
    def limit_fields(self) -> list[str]:
        return self.own_limits or [_LIMITS[self.path][0]]

    def upstream_body(self, reply: int) -> dict[str, Any]:
        body = self.fields | dict.fromkeys(self.limit_fields, reply)
        if self.streams and self.path == CHAT:
            body["stream_options"] = {"include_usage": True}
        return body


def check_model(model: Any, options: GatewayOptions) -> None:
    if not isinstance(model, str) or not model:
        raise _invalid("model", "must name a model.")
    if options.models and model not in options.models:
        problem = f'This gateway doesn\'t offer "{one_line(model, 80)}".'
        advice = suggest(model, options.models)
        raise GatewayError(403, "model_not_found", f"{problem} {advice}", param="model")


def _count(fields: dict[str, Any], name: str) -> int:
    count = fields.get(name, 1)
    if type(count) is not int or count < 1:
        raise _invalid(name, "must be a whole number from 1.")
    return count


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _check_tools(holder: Any) -> None:
    for tool in _listed(dig(holder, "tools")):
        if dig(tool, "type") not in _RUN_BY_THE_AGENT:
            raise _invalid("tools", "may hold only tools that the agent runs, such as functions.")
        _check_tools(tool)


def _prompt(fields: dict[str, Any]) -> tuple[int, int | None]:
    """Return the prompt's likely and largest size. No token is shorter than a byte."""
    text = len(jsontext.dumps(fields))
    parts = list(_other_than_text(fields.get("messages") or fields.get("input")))
    for part in parts:
        text -= len(jsontext.dumps(part))
    likely = text // BYTES_PER_TOKEN + len(parts) * _LIKELY_PART_TOKENS
    if "previous_response_id" in fields or any(part.get("type") not in _IMAGES for part in parts):
        return likely, None
    return likely, _TEMPLATE_TOKENS + text + len(parts) * _LARGEST_IMAGE_TOKENS


def _other_than_text(items: Any) -> Iterator[dict[str, Any]]:
    for item in _listed(items):
        if not isinstance(item, dict):
            continue
        _check_addresses(item)
        if item.get("type") in _TEXT or ("role" in item and item.get("type") in (None, "message")):
            yield from _other_than_text(item.get("content"))
            yield from _other_than_text(item.get("output"))
        else:
            yield item


def _check_addresses(part: dict[str, Any]) -> None:
    """A model server inside the team's network would fetch whatever it is pointed at."""
    for name, value in part.items():
        if isinstance(value, dict):
            _check_addresses(value)
        address = dig(value, "url") or value
        if name.endswith("_url") and value and not str(address).startswith("data:"):
            raise _invalid(one_line(name, 60), "must be a data: URL. Send the content itself.")

"""Read the model calls of a log, and merge those that several adapters saw."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from plural.protocol import jsontext
from plural_external.tracing import messages, values
from plural_external.tracing.calls import fingerprint, overlap
from plural_external.tracing.events import Event, ModelCall

# Adapters report one call within moments of each other, so only recent calls are compared.
_RECENT = 200

# Each of ATIF's counts, by the names that model APIs give it.
_COUNTS = {
    "prompt_tokens": ("prompt_tokens", "input_tokens"),
    "completion_tokens": ("completion_tokens", "output_tokens"),
    "cached_tokens": ("cached_tokens", "cache_read_input_tokens", "cache_read"),
}
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")


@dataclass(slots=True)
class Reply:
    event: ModelCall
    history: tuple[bytes, ...]
    model: str | None
    text: str
    reasoning: str
    calls: list[messages.Asked]
    # Of the tools that the provider ran itself.
    results: list[messages.Answered]
    metrics: dict[str, Any]
    witnesses: list[object]


def merged(events: Iterable[Event]) -> list[Event | Reply]:
    """Return *events* with one `Reply` for each call of a model."""
    log: list[Event | Reply] = []
    replies: list[Reply] = []
    witnesses = set()
    for event in events:
        if type(event) is not ModelCall:
            log.append(event)
            continue
        reply = _read(event)
        witnesses.add(event.witness)
        recent = reversed(replies[-_RECENT:]) if len(witnesses) > 1 else ()
        if first := next((other for other in recent if _same(other, reply)), None):
            _fill(first, reply)
        else:
            replies.append(reply)
            log.append(reply)
    return log


def _read(event: ModelCall) -> Reply:
    model, output, asked, thought, usage = values.restore(event.reply)
    calls = messages.read_calls(asked) if asked else []
    if type(output) is str and "think>" not in output and not thought:
        text, reasoning, results = output, "", []
    else:
        pieces = messages.read(_as_message(output), "agent")
        pieces += messages.read({"type": "reasoning", "content": thought})
        text = "\n".join(value for kind, value in pieces if kind == "agent")
        reasoning = "\n".join(value for kind, value in pieces if kind == "reasoning" and value)
        calls = calls or [value for kind, value in pieces if kind == "call"]
        results = [value for kind, value in pieces if kind == "result"]
    metrics = _metrics(usage) if isinstance(usage, dict) else {}
    if event.started is not None and "extra" not in metrics:
        metrics["extra"] = {"latency_ms": round((event.at - event.started) * 1000, 1)}
    name = str(model) if model else None
    return Reply(
        event, event.history, name, text, reasoning, calls, results, metrics, [event.witness]
    )


def _as_message(output: Any) -> Any:
    """A structured output is what the model said, where a message or its parts are taken apart."""
    items = output if isinstance(output, list) else [output]
    if output is None or not items or any(map(messages.is_reply, items)):
        return output
    return jsontext.as_text(output)


def _metrics(usage: dict[str, Any]) -> dict[str, Any]:
    for name in _DETAILS:
        if isinstance(usage.get(name), dict):
            usage = usage[name] | usage
    metrics: dict[str, Any] = {}
    for field, names in _COUNTS.items():
        for name in names:
            if name in usage and _is_amount(usage[name]):
                metrics[field] = int(usage[name])
                break
    # Anthropic counts cached input apart; ATIF includes it.
    for name in ("cache_read_input_tokens", "cache_creation_input_tokens"):
        if name in usage and "prompt_tokens" not in usage and _is_amount(usage[name]):
            metrics["prompt_tokens"] = metrics.get("prompt_tokens", 0) + int(usage[name])
    if _is_amount(cost := usage.get("cost_usd", usage.get("cost"))):
        metrics["cost_usd"] = cost
    if _is_amount(latency := usage.get("latency_ms")):
        metrics["extra"] = {"latency_ms": latency}
    return metrics


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15


def _same(first: Reply, second: Reply) -> bool:
    """An adapter may lack the content or the usage, but what both have must agree."""
    one, other = first.event, second.event
    if other.witness in first.witnesses:
        return False
    if not overlap((one.started, one.at), (other.started, other.at)):
        return False
    pairs = [(_content(first), _content(second)), (_tokens(first), _tokens(second))]
    shared = [mine == theirs for mine, theirs in pairs if mine and theirs]
    return all(shared) and bool(shared or None not in (one.started, other.started))


def _content(reply: Reply) -> list[Any]:
    calls = [(call.name, fingerprint(call.arguments)) for call in reply.calls]
    return calls or reply.text.split()


def _tokens(reply: Reply) -> list[int]:
    return [
        reply.metrics[n] for n in ("prompt_tokens", "completion_tokens") if reply.metrics.get(n)
    ]


def _fill(first: Reply, second: Reply) -> None:
    first.witnesses += second.witnesses
    if len(first.history) <= 1 and len(first.history[0]) <= len(b"null"):
        first.history = second.history
    first.model = first.model or second.model
    first.text = first.text or second.text
    first.reasoning = first.reasoning or second.reasoning
    # The later witness is the framework around the client, whose ids its tools will use.
    first.calls = second.calls or first.calls
    first.metrics = second.metrics | {name: n for name, n in first.metrics.items() if n}

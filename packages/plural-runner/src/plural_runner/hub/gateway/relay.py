"""Carry one call to the provider and back, and work out what it cost."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from plural.protocol import jsontext
from plural_runner.hub.gateway.calls import BYTES_PER_TOKEN, GatewayError, ModelCall, dead_key
from plural_runner.hub.gateway.options import GatewayOptions
from plural_runner.hub.gateway.store import Settlement
from plural_runner.models.client import Json, ModelClient
from plural_runner.models.errors import (
    ModelError,
    OutageError,
    OversizeError,
    RefusedError,
    SilenceError,
)
from plural_runner.models.replies import CHAT, Tokens, dig, tokens_of

# Few, since the agent's own client retries too.
RETRIES = 1
_SMALLEST_OWN_LIMIT = 256
_LAST_EVENTS = ("response.completed", "response.incomplete")
# Fields whose text the model wrote.
_WRITTEN = ("content", "text", "delta", "arguments", "reasoning", "reasoning_content", "refusal")


def blame(error: ModelError) -> tuple[GatewayError, str | None]:
    """Return what the agent is told of *error*, and the outage if it is the team's.

    The agent gets the provider's own words only where its request was at fault.
    """
    if isinstance(error, RefusedError) and error.is_about_the_request:
        said = error.said.get
        message = said("message", "The provider refused the request.")
        code = said("code", "invalid_value")
        return GatewayError(error.status or 400, code, message, param=said("param")), None
    wait = error.retry_after if isinstance(error, OutageError) else 0
    if error.status == 429:
        told = GatewayError(429, "rate_limit_exceeded", "The provider is busy.", wait=wait)
    else:
        told = GatewayError(502, "provider_failed", "The gateway's provider failed.", wait=wait)
    return told, str(error)


class Relay:
    """`run` reads the reply to its end even if the agent has left, so that the count is true.

    The end of the reply is held back until `deliver`, so that no agent gets ahead of its account.
    """

    def __init__(self, call: ModelCall, reply_limit: int, client: ModelClient) -> None:
        self._call, self._limit, self._client = call, reply_limit, client
        self._cut_by_budget = reply_limit < call.demand.reply
        # The whole reply, or the refusal, or None as a stream begins.
        self.head: asyncio.Future[Json | GatewayError | None] = asyncio.Future()
        self._frames: asyncio.Queue[bytes | None] | None = asyncio.Queue()
        self._end: Json | GatewayError | None = None
        self._tokens: Tokens | None = None
        self._written = 0
        self._outage: str | None = None

    async def run(self) -> None:
        try:
            while not await self._attempt():
                self._limit //= 4
                self._cut_by_budget = False
        except ModelError as error:
            self._end, self._outage = blame(error)
            if isinstance(error, SilenceError | OversizeError):
                self._written = self._limit * self._call.demand.replies
            elif not self.head.done():
                self._tokens = Tokens(0, 0)

    def cut_off(self, outage: str | None = None) -> None:
        """`run` was stopped: by the key's death, unless an *outage* says otherwise."""
        self._outage = outage
        self._end = GatewayError(503, "gateway_failed", outage) if outage else dead_key()

    def settlement(self, options: GatewayOptions) -> Settlement:
        tokens = self._tokens or Tokens(self._call.demand.likely_prompt, self._written)
        return Settlement(
            tokens=tokens,
            cost_usd=options.cost(self._call.model, tokens),
            estimated=self._tokens is None,
            outage=self._outage,
            budget_spent=self._cut_by_budget and tokens.completion >= self._limit,
        )

    def deliver(self) -> None:
        end = self._end
        if not self.head.done():
            return self.head.set_result(end)
        if isinstance(end, GatewayError):
            self._send(self._frame({**end.body()["error"], **end.body(), "type": "error"}))
        else:
            self._send(self._frame(end) if end else b"data: [DONE]\n\n")
        self._send(None)

    async def frames(self) -> AsyncIterator[bytes]:
        try:
            while self._frames and (frame := await self._frames.get()):
                yield frame
        finally:
            self._frames = None

    async def _attempt(self) -> bool:
        """Return False if the limit that the gateway chose is more than this model takes."""
        call = self._call
        body = call.upstream_body(self._limit)
        try:
            if call.streams:
                async with self._client.stream(call.path, body, retries=RETRIES) as events:
                    await self._pass_on(events)
            else:
                reply = await self._client.call(call.path, body, retries=RETRIES)
                self._end, self._tokens = reply, tokens_of(reply)
                self._written = 0 if self._tokens else _tokens_written(reply)
        except RefusedError as refusal:
            refusal.asked = call.fields
            names_ours = any(map(refusal.blames, body.keys() - call.fields.keys()))
            may_lower = not call.own_limits and self._limit > _SMALLEST_OWN_LIMIT
            if may_lower and (names_ours or refusal.mentions("max_tokens") or refusal.is_too_long):
                return False
            if names_ours and not refusal.is_too_long:
                raise OutageError(f"A field that the gateway adds was refused. {refusal}") from None
            raise
        return True

    async def _pass_on(self, events: AsyncIterator[Json]) -> None:
        is_chat, whole = self._call.path == CHAT, False
        async for event in events:
            if not self.head.done():
                self.head.set_result(None)
            self._tokens = tokens_of(event if is_chat else event.get("response")) or self._tokens
            reason = dig(event, "choices", 0, "finish_reason")
            if event.get("type") == "response.failed" or reason == "error":
                raise OutageError(f"{self._client.url} failed in the middle of a stream.")
            if event.get("type") in _LAST_EVENTS:
                self._end = event
                return
            whole = whole or bool(reason)
            if is_chat or "delta" in event:
                self._written += _tokens_written(event)
            # An agent that didn't ask for the count expects a choice in every chunk.
            if not is_chat or event.get("choices") or self._call.wants_usage_chunk:
                self._send(self._frame(event))
        if not whole:
            raise OutageError(f"{self._client.url} cut a stream short.")

    def _frame(self, event: Json) -> bytes:
        kind = event.get("type")
        named = self._call.path != CHAT and isinstance(kind, str) and kind.isprintable()
        return (f"event: {kind}\n" * named).encode() + b"data: " + jsontext.dumps(event) + b"\n\n"

    def _send(self, frame: bytes | None) -> None:
        if self._frames:
            self._frames.put_nowait(frame)


def _tokens_written(value: Any, name: str = "") -> int:
    """Estimate, for a provider that gives no count."""
    if isinstance(value, dict):
        return sum(_tokens_written(part, key) for key, part in value.items())
    if isinstance(value, list):
        return sum(_tokens_written(part, name) for part in value)
    is_written = isinstance(value, str) and name in _WRITTEN
    return -(-len(value.encode()) // BYTES_PER_TOKEN) if is_written else 0

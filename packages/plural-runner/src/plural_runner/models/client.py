"""Requests to one OpenAI-compatible endpoint, with timeouts, backoff and `Retry-After`."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from plural import outgoing
from plural.protocol import jsontext, limits
from plural.protocol.errors import InputError
from plural.protocol.text import one_line, shorten
from plural_runner.definitions.endpoint import base_url
from plural_runner.models.errors import (
    ModelError,
    OutageError,
    OversizeError,
    RefusedError,
    SilenceError,
)
from plural_runner.models.keys import KeyMask

T = TypeVar("T")
Json = dict[str, Any]

RETRIES = 4
CONNECT_SECONDS = 10
# The longest that a model may think without sending a byte.
SILENT_SECONDS = 600
LONGEST_WAIT_SECONDS = 60
REPLY_BYTES = 16 * limits.MIB
FIRST_BACKOFF_SECONDS = 0.5
# Below any common server's, so that no connection is closed under a request: uvicorn's is 5 s.
_KEEP_ALIVE_SECONDS = 4
_ERROR_BYTES = 64 * 1024
_SAID = ("message", "type", "code", "param")

_FAILURES: tuple[type[Exception], ...] = (*outgoing.failures(), HttpProcessingError)


class ModelClient:
    """Calls raise `ModelError`. The key is masked in all that they return or raise."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = base_url(url, keyed=key is not None)
        self._mask = KeyMask(key)
        self._proxy = outgoing.proxy_for(url)
        headers = {"Content-Type": "application/json", "User-Agent": "plural-runner"}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS),
        )

    async def call(
        self,
        path: str,
        body: Json | None = None,
        *,
        retries: int = RETRIES,
        on_retry: Callable[[OutageError], None] | None = None,
    ) -> Json:
        """POST *body*, or GET if there is none, and return the reply."""

        async def once() -> Json:
            async with await self._send(path, body) as response:
                if len(data := await _read(response, REPLY_BYTES)) > REPLY_BYTES:
                    raise OversizeError(REPLY_BYTES)
                return self._parse(data)

        return await self._retrying(once, retries, on_retry)

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, body: Json, *, retries: int
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Give the events of a streamed reply. Once it has begun, nothing is retried."""
        async with await self._retrying(lambda: self._send(path, body), retries) as response:
            yield self._events(response)

    async def close(self) -> None:
        await self._session.close()

    async def _retrying(
        self,
        attempt: Callable[[], Awaitable[T]],
        retries: int,
        on_retry: Callable[[OutageError], None] | None = None,
    ) -> T:
        failures = 0
        while True:
            try:
                return await attempt()
            except aiohttp.SocketTimeoutError:
                raise SilenceError(f"{self.url} was silent for {SILENT_SECONDS} s.") from None
            except _FAILURES as failure:
                outage = self._lost(failure)
            except OutageError as failure:
                outage = failure
            if failures >= retries or outage.retry_after > LONGEST_WAIT_SECONDS:
                raise outage
            if on_retry:
                on_retry(outage)
            backoff = FIRST_BACKOFF_SECONDS * 2**failures * random.uniform(0.75, 1)
            await asyncio.sleep(max(backoff, outage.retry_after))
            failures += 1

    async def _send(self, path: str, body: Json | None) -> aiohttp.ClientResponse:
        response = await self._session.request(
            "GET" if body is None else "POST",
            self.url + path,
            data=None if body is None else jsontext.dumps(body),
            allow_redirects=False,
            proxy=self._proxy,
        )
        if response.status == 200:
            return response
        async with response:
            raise self._refusal(response, await _read(response, _ERROR_BYTES))

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
        data: list[bytes] = []
        try:
            while line := await response.content.readline(max_line_length=REPLY_BYTES):
                if line.startswith(b"data:"):
                    data.append(line[5:].strip())
                elif data == [b"[DONE]"]:
                    return
                elif data and line.isspace():
                    yield self._parse(b"\n".join(data))
                    data = []
        except _FAILURES as failure:
            raise self._lost(failure) from None

    def _parse(self, data: bytes) -> Json:
        try:
            reply = jsontext.parse(self._mask.json(data), what="The reply", limit=REPLY_BYTES)
        except (InputError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise OutageError(f"{self.url} sent a reply that isn't the API's JSON. Check the URL.")
        # Some providers report a failure with status 200.
        if reply.get("error") or reply.get("type") == "error":
            raise OutageError(f"{self.url} failed{_quoted(self._said(reply))}.")
        return reply

    def _refusal(self, response: aiohttp.ClientResponse, data: bytes) -> ModelError:
        status, said = response.status, {}
        # What a provider says of a key that it refuses is where it quotes that key.
        if status != 401:
            with contextlib.suppress(InputError, RecursionError):
                said = self._said(jsontext.loads(data))
        answered = f"{self.url} answered {status}{_quoted(said)}."
        if status in (408, 409, 429) or status >= 500:
            wait = outgoing.seconds_until(response.headers.get("Retry-After"))
            return OutageError(answered, status, wait)
        if status in (401, 402, 403):
            answered += " Check the key and its account."
        elif status in (404, 405) or status < 400:
            answered += " Check the model's name and the URL, which usually ends with /v1."
        return RefusedError(answered, status, said)

    def _said(self, body: Any) -> dict[str, str]:
        error = (body.get("error") or body.get("detail") or body) if isinstance(body, dict) else {}
        fields = error if isinstance(error, dict) else {"message": error}
        return {
            name: shorten(self._mask.complaint(jsontext.as_text(fields[name])), 2000)
            for name in _SAID
            if fields.get(name)
        }

    def _lost(self, failure: BaseException) -> OutageError:
        cause = self._mask.complaint(outgoing.describe(failure))
        if isinstance(failure, aiohttp.ClientPayloadError | HttpProcessingError):
            cause = "it was cut short"
        return OutageError(f"No reply from {self.url}: {cause}.")


def _quoted(said: dict[str, str]) -> str:
    return f' ("{one_line(said["message"], 300)}")' if "message" in said else ""


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Stop reading as soon as the body is over *limit*."""
    received = bytearray()
    while len(received) <= limit and (chunk := await response.content.readany()):
        received += chunk
    return bytes(received)

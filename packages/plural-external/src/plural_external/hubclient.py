"""The kit's side of the hub's API."""

import asyncio
from typing import NamedTuple
from urllib.parse import urlencode

from plural import outgoing
from plural.protocol import limits
from plural.protocol.errors import PluralError
from plural.protocol.messages import refusal_reason
from plural.protocol.text import REDACTED
from plural_external import http
from plural_external.config import HubConfig

REQUEST_SECONDS = 60


class UnreachableError(PluralError):
    """The message says why, and names no place."""


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: float = 0

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def __str__(self) -> str:
        reason = "a redirect" if 300 <= self.status < 400 else refusal_reason(self.body)
        return f"{self.status} ({reason.rstrip('.')})" if reason else str(self.status)


async def fetch(
    method: str, url: str, body: bytes | None, headers: dict[str, str], ca_bundle: str | None = None
) -> Response:
    """Send JSON, and read a bounded part of the reply. Run it with `http.submit`."""
    tls = outgoing.trusting(ca_bundle) if ca_bundle else None
    headers = {"Content-Type": "application/json", **headers}
    try:
        async with (
            asyncio.timeout(REQUEST_SECONDS),
            await http.request(method, url, body=body, headers=headers, tls=tls) as response,
        ):
            reply = b""
            while len(reply) < limits.MIB and (chunk := await response.content.readany()):
                reply += chunk
            wait = outgoing.seconds_until(response.headers.get("Retry-After"))
            return Response(response.status, reply, wait)
    except outgoing.failures() as failure:
        raise UnreachableError(outgoing.describe(failure)) from None


class Hub:
    def __init__(self, config: HubConfig, key: str) -> None:
        self.url = config.url()
        self._key = key
        self._query = f"?{urlencode({'project': config.project})}" if config.project else ""

    async def call(self, method: str, path: str, body: bytes | None = None) -> Response:
        headers = {"Authorization": f"Bearer {self._key}"}
        response = await fetch(method, self.url + path + self._query, body, headers)
        if response.ok:
            return response
        # A proxy's error page may repeat the request's headers, and refusals are logged.
        return response._replace(body=response.body.replace(self._key.encode(), REDACTED.encode()))

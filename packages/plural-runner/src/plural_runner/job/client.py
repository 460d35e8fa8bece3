"""Signed requests to one External Agent."""

import asyncio
import base64
import contextlib
import time
from collections.abc import Mapping

import aiohttp
from yarl import URL

from plural import outgoing
from plural.protocol import channel, codec, identity, limits, signing
from plural.protocol.messages import VERSION_HEADER, Ping
from plural_runner.definitions.agent import External
from plural_runner.episode.tokens import Mask
from plural_runner.job.link import NotAcceptedError, StartReply, not_accepted

CONNECT_SECONDS = 15
PING_SECONDS = 30
PING = codec.encode(Ping())
# Below any common server's, so that no connection is closed under a start: gunicorn's is 2 s.
_KEEP_ALIVE_SECONDS = 1.5
_REFUSAL_BYTES = 4096
_REFUSAL_SECONDS = 0.5
# By OpenSSL's code: expired, and the wrong host name or address.
_CERTIFICATE_FIXES = {10: "Ask the vendor to renew it."} | dict.fromkeys(
    (62, 64), "Use a name that the certificate holds in external.url."
)

WebSocket = aiohttp.ClientWebSocketResponse[bool]


class ServiceClient:
    def __init__(self, external: External, keys: list[bytes]) -> None:
        self.external, self.keys = external, keys
        self._url, self.shown_url = URL(external.url), identity.shown_url(external.url)
        self._proxy = outgoing.proxy_for(external.url)
        self._connector = aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            ssl=outgoing.trusting(external.ca_file) if external.ca_file else True,
        )
        self._posts = self._session()
        self._upgrades = self._session(outgoing.refusing_redirects())

    def _session(self, *traces: aiohttp.TraceConfig) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "plural-runner"},
            timeout=aiohttp.ClientTimeout(total=PING_SECONDS, connect=CONNECT_SECONDS),
            trace_configs=list(traces),
        )

    def sign(self, body: bytes) -> dict[str, str]:
        return signing.sign(body, self.keys, now=time.time())

    async def send(
        self, body: bytes, headers: Mapping[str, str], timeout: aiohttp.ClientTimeout | None = None
    ) -> tuple[StartReply, Mapping[str, str]]:
        """POST *body*, and return the reply, cut short once over its limit, and its headers."""
        try:
            async with self._posts.post(
                self._url,
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=timeout or self._posts.timeout,
            ) as response:
                received = bytearray()
                if response.status < 300 and body != PING:
                    await _read(response, received, limits.FIRST_REPLY_BYTES)
                else:
                    # The status says it all, and a hand-written server may never end the body.
                    with contextlib.suppress(*outgoing.failures()):
                        async with asyncio.timeout(_REFUSAL_SECONDS):
                            await _read(response, received, _REFUSAL_BYTES)
        except outgoing.failures() as failure:
            raise self.unreachable(failure) from None
        said = response.headers.get
        reply = StartReply(
            response.status,
            bytes(received),
            said("Retry-After"),
            said(VERSION_HEADER),
            said("Location"),
        )
        return reply, response.headers

    async def post(self, body: bytes, timeout: aiohttp.ClientTimeout | None = None) -> StartReply:
        return self.accepting((await self.send(body, self.sign(body), timeout))[0])

    async def ping(self) -> StartReply:
        return await self.post(PING)

    async def dial(self, headers: Mapping[str, str] | None = None) -> WebSocket:
        try:
            socket = await self._upgrades.ws_connect(
                self._url,
                protocols=[channel.SUBPROTOCOL],
                headers=self.sign(channel.UPGRADE_BODY) if headers is None else headers,
                proxy=self._proxy,
                max_msg_size=channel.FRAME_BYTES,
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
            )
        except aiohttp.WSServerHandshakeError as error:
            raise self._no_channel(f"it answered {error.status}", error.status >= 500) from None
        except outgoing.failures() as failure:
            raise self.unreachable(failure) from None
        if socket.protocol != channel.SUBPROTOCOL:
            await socket.close()
            raise self._no_channel("its WebSocket speaks something else", False)
        return socket

    def accepting(self, reply: StartReply) -> StartReply:
        if not reply.accepted:
            # Masked before the message shortens it, which could leave half a key.
            reply = reply._replace(body=Mask(map(_spelled, self.keys)).data(reply.body))
            raise not_accepted(reply, url=self.shown_url, secret=self.external.signing_key)
        return reply

    def unreachable(self, failure: BaseException) -> NotAcceptedError:
        fix = "Check that the service is running, and external.url."
        if untrusted := isinstance(failure, aiohttp.ClientConnectorCertificateError):
            code = getattr(failure.certificate_error, "verify_code", 0)
            fix = _CERTIFICATE_FIXES.get(
                code, "For a private CA, name its file in external.ca_bundle."
            )
        reason = f"Can't reach {self.shown_url}: {outgoing.describe(failure)}. {fix}"
        return NotAcceptedError(reason, passing=not untrusted, for_all=True)

    def _no_channel(self, cause: str, passing: bool) -> NotAcceptedError:
        return NotAcceptedError(
            f"{self.shown_url} doesn't offer the channel: {cause}. Serve it with serve.app, "
            "and let any proxy in front of it pass WebSocket upgrades.",
            passing=passing,
            for_all=True,
        )

    async def close(self) -> None:
        await self._posts.close()
        await self._upgrades.close()
        await self._connector.close()


async def _read(response: aiohttp.ClientResponse, into: bytearray, limit: int) -> None:
    while len(into) <= limit and (chunk := await response.content.readany()):
        into += chunk


def _spelled(key: bytes) -> str:
    return base64.b64encode(key).decode()

"""Carry an episode's calls to the addresses in its start, resending those that get no reply."""

import asyncio
import functools
import os
import ssl
import time
from collections.abc import Awaitable
from urllib.parse import quote

import aiohttp

from plural import outgoing
from plural.protocol import channel, messages, signing
from plural.protocol.channel import Head
from plural.protocol.errors import InputError
from plural_external import http
from plural_external.episode.client import Client, deadline_of
from plural_external.episode.link import NO_REPLY, Awaited, Reply, Waiter

CA_BUNDLE_VARIABLE = "PLURAL_CA_BUNDLE"
CaBundle = str | os.PathLike[str] | None

RESEND_PAUSES = (0, 0.1, 0.25, 0.5, 1, 2, 4, 8)
# A call that hears nothing for this long is resent: its connection may have died unnoticed.
SILENCE_SECONDS = 60
# A call that fails only after this long was probably a slow action, so it uses up no resend.
SLOW_SECONDS = 20
# What a proxy answers when it has lost the Job.
_GATEWAY_FAILURES = (502, 503, 504)


def trust(ca_bundle: CaBundle) -> ssl.SSLContext | None:
    ca_bundle = ca_bundle or os.environ.get(CA_BUNDLE_VARIABLE)
    return outgoing.trusting(os.fspath(ca_bundle)) if ca_bundle else None


@functools.lru_cache(maxsize=64)
def _trusting_only(certificate: str) -> ssl.SSLContext:
    """Trust the server that holds this PEM *certificate*, under any name, and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=certificate)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError("The request: certificate must be a certificate in PEM.") from None
    return context


class HttpLink:
    read_ahead = 1

    def __init__(
        self,
        start: messages.EpisodeStart,
        ca_bundle: CaBundle,
        server_loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """Calls awaited on *server_loop* are sent from it; all others from the background loop."""
        self._start = start
        self._server_loop = server_loop
        self._ca_bundle = ca_bundle
        # The deadline is by the Job's clock.
        self._patience = deadline_of(start).timestamp() + signing.TOLERANCE_SECONDS
        # Downloads in between two chunks, by path and offset.
        self._paused: dict[
            tuple[str, int], list[tuple[aiohttp.ClientResponse, asyncio.Handle]]
        ] = {}

    def mcp_url(self, client: Client) -> str:
        return self._start.urls.mcp

    def send(self, head: Head, body: bytes, waiter: Waiter) -> None:
        # A download's response is read over several calls, so they must share a loop.
        here = type(waiter) is Awaited and waiter.loop is self._server_loop and head["op"] != "file"
        (http.spawn_here if here else http.spawn)(self._deliver(head, body, waiter))

    async def _deliver(self, head: Head, body: bytes, waiter: Waiter) -> None:
        try:
            reply = await self._persist(head, body)
        except InputError as error:
            reply = Reply.refusal(NO_REPLY, str(error))
        except Exception as error:
            reason = outgoing.describe(error)
            if isinstance(error, aiohttp.ClientSSLError) and not self._start.certificate:
                reason += f". For a private CA, set {CA_BUNDLE_VARIABLE} to its PEM file"
            reply = Reply.refusal(NO_REPLY, f"Can't reach the Job: {reason}.")
        waiter.resolve(reply)

    async def _persist(self, head: Head, body: bytes) -> Reply:
        # Every sending carries the same key, so the Job counts the call once.
        key = os.urandom(16).hex()
        pauses = iter(RESEND_PAUSES)
        resent = False
        while True:
            began = time.monotonic()
            try:
                reply = await (
                    self._chunk(head) if head["op"] == "file" else self._post(head, body, key)
                )
            except (aiohttp.ClientSSLError, aiohttp.InvalidURL):
                raise
            except (aiohttp.ClientError, OSError, asyncio.IncompleteReadError) as error:
                why = outgoing.describe(error)
            else:
                if resent and head["op"] == "trace" and reply.status == 409:
                    return Reply(200)  # The first sending did arrive.
                if reply.status not in _GATEWAY_FAILURES:
                    return reply
                why = f"its address answered {reply.status}"
            slow = time.monotonic() - began > SLOW_SECONDS and time.time() < self._patience
            pause = 0 if slow else next(pauses, None)
            if pause is None:
                return Reply.refusal(NO_REPLY, f"Can't reach the Job: {why}.")
            await asyncio.sleep(pause)
            resent = True

    async def _post(self, head: Head, body: bytes, key: str) -> Reply:
        urls = self._start.urls
        if head["op"] == "act":
            url = f"{urls.actions}/{quote(head['name'], safe='')}"
        else:
            url = urls.trace if head["op"] == "trace" else urls.finish
        headers = {"Content-Type": "application/json", messages.IDEMPOTENCY_HEADER: key}
        async with await self._request("POST", url, body, headers) as response:
            return Reply(response.status, await response.read())

    async def _chunk(self, head: Head) -> Reply:
        """Read a file as the channel does, a chunk at a time, though from one response."""
        path, offset = head["name"], head["offset"]
        response = self._resume((path, offset))
        skip = 0 if response else offset
        if response is None:
            url = f"{self._start.urls.files}/{quote(path)}"
            response = await self._request("GET", url, None, {})
        try:
            if response.status != 200:
                return Reply(response.status, await response.read())
            for _ in range(skip // channel.FILE_CHUNK_BYTES):
                await response.content.readexactly(channel.FILE_CHUNK_BYTES)
            try:
                chunk = await response.content.readexactly(channel.FILE_CHUNK_BYTES)
            except asyncio.IncompleteReadError as end:
                # A body that was cut short raises `ClientPayloadError` instead.
                return Reply(200, end.partial)
        except BaseException:
            response.close()
            raise
        self._pause((path, offset + len(chunk)), response)
        return Reply(200, chunk)

    def _pause(self, place: tuple[str, int], response: aiohttp.ClientResponse) -> None:
        timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS, self._abandon, place)
        self._paused.setdefault(place, []).append((response, timer))

    def _resume(self, place: tuple[str, int]) -> aiohttp.ClientResponse | None:
        if place not in self._paused:
            return None
        response, timer = self._paused[place].pop(0)
        timer.cancel()
        if not self._paused[place]:
            del self._paused[place]
        return response

    def _abandon(self, place: tuple[str, int]) -> None:
        if response := self._resume(place):
            response.close()

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext | None:
        certificate = self._start.certificate
        return _trusting_only(certificate) if certificate else trust(self._ca_bundle)

    def _request(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str]
    ) -> Awaitable[aiohttp.ClientResponse]:
        return http.request(
            method,
            url,
            body=body,
            headers={"Authorization": f"Bearer {self._start.token}", **headers},
            tls=self._tls,
            silence_seconds=SILENCE_SECONDS,
        )

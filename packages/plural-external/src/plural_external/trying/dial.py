"""Send the stand-in's episode to a service, as a POST or over the channel, and see it through."""

import asyncio
import ssl
import time
from typing import Any

import aiohttp
import attrs
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from plural import outgoing
from plural.protocol import channel, codec, limits, messages, signing
from plural.protocol.errors import PluralError
from plural_external import http
from plural_external.serving import web
from plural_external.trying.stand_in import StandIn

_HINTS = {
    401: f"Give it the same {signing.SERVICE_KEY_VARIABLE} as this command.",
    404: "Check the path in --url.",
    **dict.fromkeys(range(300, 400), "A Job follows no redirect. Give the final address."),
}


class NoAnswerError(PluralError):
    """The service didn't take the episode, or didn't finish it."""


async def play(
    job: StandIn, url: str, keys: list[bytes], *, over_channel: bool, tls: ssl.SSLContext | None
) -> None:
    try:
        async with asyncio.timeout(job.seconds) as limit:
            await (_over_channel if over_channel else _by_post)(job, url, keys, tls)
    except aiohttp.WSServerHandshakeError as error:
        hint = _HINTS.get(error.status, "Add its channel route, or try --transport http.")
        raise NoAnswerError(f"{url} refused the channel with {error.status}. {hint}") from None
    except outgoing.failures() as error:
        if limit.expired():
            raise NoAnswerError(
                f"The service didn't finish within {job.seconds:g} seconds. Raise --timeout. "
                "If it can't reach this machine's loopback, use --transport channel."
            ) from None
        raise NoAnswerError(
            f"Can't reach {url}: {outgoing.describe(error)}.\nStart the service, or give its --url."
        ) from None


async def _by_post(job: StandIn, url: str, keys: list[bytes], tls: ssl.SSLContext | None) -> None:
    base = web.serve_on_loopback(_doors(job))
    urls = messages.Urls(
        actions=f"{base}/act", files=f"{base}/file", trace=f"{base}/trace", finish=f"{base}/finish"
    )
    body = codec.encode(attrs.evolve(job.start, urls=urls))
    headers = {"Content-Type": "application/json", **signing.sign(body, keys, now=time.time())}
    async with await http.request(
        "POST", url, body=body, headers=headers, tls=tls, silence_seconds=job.seconds + 1
    ) as response:
        _take(job, url, response.status, await response.read())
    await job.finished.wait()


def _doors(job: StandIn) -> Starlette:
    async def door(request: Request) -> Response:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        head = {**request.path_params, "token": token}
        reply = job.handle(head, await web.read_capped(request, limits.TRACE_BYTES))
        if head["op"] == "file" and reply.status == 200:
            return FileResponse(job.files[head["name"]])
        return web.response(reply)

    paths = ("/{op}", "/{op}/{name:path}")
    return Starlette(routes=[Route(path, door, methods=["GET", "POST"]) for path in paths])


async def _over_channel(
    job: StandIn, url: str, keys: list[bytes], tls: ssl.SSLContext | None
) -> None:
    async with (
        aiohttp.ClientSession(trace_configs=[outgoing.refusing_redirects()]) as session,
        session.ws_connect(
            url,
            protocols=[channel.SUBPROTOCOL],
            headers=signing.sign(channel.UPGRADE_BODY, keys, now=time.time()),
            ssl=tls or True,
            proxy=outgoing.proxy_for(url),
            max_msg_size=channel.FRAME_BYTES,
        ) as ws,
    ):
        await ws.send_bytes(channel.pack({"op": "start", "id": 1}, codec.encode(job.start)))
        beating = asyncio.create_task(_beat(ws))
        try:
            while not job.finished.is_set():
                frame = await ws.receive()
                if frame.type != aiohttp.WSMsgType.BINARY:
                    raise NoAnswerError(f"{url} closed the channel before it finished.")
                for head, body in channel.unpack(frame.data):
                    if head["op"] == "reply":
                        _take(job, url, head.get("status", 0), body)
                    elif "id" in head:
                        reply = job.handle(head, body)
                        answer = {"op": "reply", "id": head["id"], "status": reply.status}
                        await ws.send_bytes(channel.pack(answer, reply.body))
        finally:
            beating.cancel()


async def _beat(ws: "aiohttp.ClientWebSocketResponse[Any]") -> None:
    while True:
        await asyncio.sleep(channel.BEAT_SECONDS)
        await ws.send_bytes(channel.pack({"op": "beat"}))


def _take(job: StandIn, url: str, status: int, body: bytes) -> None:
    if not 200 <= status < 300:
        hint = _HINTS.get(status, "")
        said = (f"{url} refused the episode with {status}.", messages.refusal_reason(body), hint)
        raise NoAnswerError("\n".join(filter(None, said)))
    if not job.finished.is_set():
        job.take_first_reply(body)

"""The doors of a service: a signed POST, and a signed WebSocket at the same address."""

import functools
from collections.abc import Awaitable, Callable
from typing import Protocol, TypedDict, Unpack, cast

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from plural.protocol import channel, jsontext, limits
from plural.protocol.errors import InputError
from plural_external.episode.http_link import CaBundle, HttpLink, trust
from plural_external.episode.link import Awaited, Reply
from plural_external.replay import ReplayStore
from plural_external.serving import web
from plural_external.serving.channel import Channel
from plural_external.serving.service import STOPPING, Service, Work
from plural_external.tracing.tracer import Tracer, episode_tracer
from plural_external.verify import signing_keys

_TOO_LARGE = Reply.refusal(413, str(jsontext.too_large("The request", limits.START_BYTES)))
_NOT_A_POST = Reply.refusal(405, "This address takes signed POSTs from Plural Jobs.")
_NOT_A_CHANNEL = Reply.refusal(400, f'Offer the subprotocol "{channel.SUBPROTOCOL}".')


class Endpoint(Protocol):
    """A handler for a POST route. Add `channel` as a WebSocket route on the same path."""

    channel: Callable[[WebSocket], Awaitable[None]]

    async def __call__(self, request: Request) -> Response: ...


class Options(TypedDict, total=False):
    tracer: Tracer | None
    concurrency: int
    shutdown_seconds: float
    key: str | None
    replay_store: ReplayStore | None
    ca_bundle: CaBundle


def endpoint(
    work: Work,
    *,
    tracer: Tracer | None = None,
    concurrency: int = 256,
    shutdown_seconds: float = 25,
    key: str | None = None,
    replay_store: ReplayStore | None = None,
    ca_bundle: CaBundle = None,
) -> Endpoint:
    """Take episodes on a route of a FastAPI or Starlette app.

    `work(episode, run)` returns the answer, or a framework's result that holds it. A plain function
    gets an `Episode` and a thread of its own; an async one gets an `AsyncEpisode` and runs on the
    server's loop. Raising gives up.

    Past *concurrency* episodes in one process, a start gets 429. When the server stops, running
    episodes get *shutdown_seconds* to finish. *key* and *replay_store* are as for `verify_request`,
    and *ca_bundle* as for `Episode`.
    """
    trust(ca_bundle)
    service = Service(
        work,
        tracer=tracer or episode_tracer(),
        concurrency=concurrency,
        shutdown_seconds=shutdown_seconds,
        key=key,
        replay_store=replay_store,
    )

    # Real functions, since both frameworks read a route's signature.
    async def plural_episodes(request: Request) -> Response:
        return await _post(service, request, ca_bundle)

    async def plural_channel(websocket: WebSocket) -> None:
        await _upgrade(service, websocket)

    handler = cast(Endpoint, plural_episodes)
    handler.channel = plural_channel
    return handler


def app(work: Work, **options: Unpack[Options]) -> ASGIApp:
    """A whole ASGI app that is an `endpoint`, with its channel, on every path."""
    handler = endpoint(work, **options)

    async def plural_app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await handler.channel(WebSocket(scope, receive, send))
        elif scope["type"] == "lifespan":
            await _lifespan(options.get("key"), receive, send)
        elif scope["method"] == "POST":
            await (await handler(Request(scope, receive)))(scope, receive, send)
        else:
            await web.response(_NOT_A_POST, {"Allow": "POST"})(scope, receive, send)

    return plural_app


async def _lifespan(key: str | None, receive: Receive, send: Send) -> None:
    await receive()
    try:
        signing_keys(key)
    except InputError as error:
        await send({"type": "lifespan.startup.failed", "message": str(error)})
        return
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await send({"type": "lifespan.shutdown.complete"})


async def _post(service: Service, request: Request, ca_bundle: CaBundle) -> Response:
    body = await web.read_capped(request, limits.START_BYTES)
    if len(body) > limits.START_BYTES:
        return web.response(_TOO_LARGE)
    if refusal := service.refusal_of(body, request.headers):
        return web.response(refusal)
    service.shutdown.watch_hypercorn(request.scope)
    first_reply = Awaited()
    link_for = functools.partial(HttpLink, ca_bundle=ca_bundle, server_loop=first_reply.loop)
    episode = service.take(body, link_for, first_reply.resolve)
    return web.response(await first_reply, service.headers, outlasting=episode)


async def _upgrade(service: Service, socket: WebSocket) -> None:
    refusal = service.refusal_of(channel.UPGRADE_BODY, socket.headers)
    if not refusal and channel.SUBPROTOCOL not in socket.scope.get("subprotocols", ()):
        refusal = _NOT_A_CHANNEL
    if not refusal and service.shutdown.begun:
        refusal = STOPPING
    if not refusal:
        service.shutdown.watch_hypercorn(socket.scope)
        headers = [(k.lower().encode(), v.encode()) for k, v in service.headers.items()]
        await socket.accept(channel.SUBPROTOCOL, headers)
        await Channel(socket, service).run()
    elif "websocket.http.response" in socket.scope.get("extensions", {}):
        await socket.send_denial_response(web.response(refusal))
    else:
        await socket.close()

"""What the kit's small servers share."""

import asyncio
import socket
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from plural.protocol import limits
from plural_external import http
from plural_external.episode.link import Reply


async def read_capped(request: Request, limit: int) -> bytes:
    """Return the body, or just `limit + 1` bytes of a longer one, or none of a broken one."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
    except ClientDisconnect:
        return b""
    return bytes(body[: limit + 1])


class _Response(Response):
    # Not its `background`, which FastAPI needs for the tasks of the host's dependencies.
    outlasting: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send)
        if self.outlasting and not self.outlasting.done():
            await asyncio.wait([self.outlasting])


def response(
    reply: Reply,
    headers: dict[str, str] | None = None,
    *,
    outlasting: asyncio.Task[None] | None = None,
) -> Response:
    """Its handler ends only after *outlasting*, since a stopping server waits for its handlers."""
    made = _Response(
        reply.body,
        reply.status,
        {**reply.headers, **(headers or {})},
        media_type="application/json" if reply.body else None,
    )
    made.outlasting = outlasting
    return made


def serve_on_loopback(app: ASGIApp) -> str:
    """Serve *app* on the background loop until the process ends, and return its address."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    # Without this, a reply in two writes waits 40 ms. Accepted connections inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # Connections wait in the backlog until the server is up.
    http.spawn(_serve(app, listener))
    return address


async def _serve(app: Any, listener: socket.socket) -> None:
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog = socket.SOMAXCONN
    config.keep_alive_timeout = limits.KEEP_ALIVE_SECONDS
    config.errorlog = None
    await serve(app, config, shutdown_trigger=asyncio.Event().wait)

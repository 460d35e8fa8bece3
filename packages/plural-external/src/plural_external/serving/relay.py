"""Give an MCP client an address for an episode that travels over the channel.

One loopback server for the process passes each POST to the channel that its token came from. The
Job still judges the token and the request. Nothing listens until an agent asks for the address.
"""

import os
import threading
import weakref

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from plural.protocol import channel, jsontext, limits
from plural_external.episode.client import Client
from plural_external.episode.link import NO_REPLY, Awaited, Reply
from plural_external.serving import web

_clients: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()
_addresses: dict[int, str] = {}
_lock = threading.Lock()


def open_to(client: Client) -> str:
    """Relay the requests that bear *client*'s token while it lives, and return the MCP address."""
    with _lock:
        _clients[client.start.token] = client
        if os.getpid() not in _addresses:
            app = Starlette(routes=[Route("/mcp", _relay, methods=["POST"])])
            _addresses[os.getpid()] = web.serve_on_loopback(app) + "/mcp"
        return _addresses[os.getpid()]


async def _relay(request: Request) -> Response:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    client = _clients.get(token) if scheme.lower() == "bearer" else None
    if client is None:
        return web.response(Reply.refusal(401, "The token is wrong, or its episode has ended."))
    headers = {k: v for k, v in request.headers.items() if k.startswith("mcp-") or k == "origin"}
    head = {"op": "mcp", "headers": headers}
    if len(jsontext.dumps(head)) > channel.HEAD_BYTES // 2:
        return web.response(Reply.refusal(431, "The MCP headers are too long."))
    reply = await client.send(Awaited, head, await web.read_capped(request, limits.ACTION_BYTES))
    return web.response(reply._replace(status=502) if reply.status == NO_REPLY else reply)

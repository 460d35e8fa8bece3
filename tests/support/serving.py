"""ASGI apps on real servers inside the test's process, and signed requests to them."""

import asyncio
import contextlib
import http.client
import json
import socket
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from plural.protocol import channel, codec, messages, signing

KEY = signing.new_key()


@contextlib.contextmanager
def served(app, server="uvicorn", *, pem=None):
    """Yield the address of *app*. *pem* is a file with a certificate and its key."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    stop = threading.Event()
    run = {"uvicorn": _uvicorn, "hypercorn": _hypercorn}[server]
    thread = threading.Thread(
        target=lambda: asyncio.run(run(app, listener, pem, stop)), daemon=True
    )
    thread.start()
    try:
        yield f"{'https' if pem else 'http'}://127.0.0.1:{port}"
    finally:
        stop.set()
        thread.join(60)


async def _uvicorn(app, listener, pem, stop):
    import uvicorn

    config = uvicorn.Config(
        app, log_config=None, access_log=False, ssl_certfile=pem, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.to_thread(stop.wait)
    server.should_exit = True
    await serving


async def _hypercorn(app, listener, pem, stop):
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    pem = pem and str(pem)
    bind = f"fd://{listener.detach()}"
    config = Config.from_mapping(bind=[bind], errorlog=None, certfile=pem, keyfile=pem)
    await serve(app, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait))


def start_message(instructions="Work.", *, job=None, **fields):
    """A start whose addresses are under *job*, if it has any."""
    doors = {name: f"{job}/{name}" for name in ("actions", "files", "trace", "finish", "mcp")}
    return messages.EpisodeStart(
        episode_id="e1",
        task=messages.TaskBrief(name="task", instructions=instructions),
        urls=messages.Urls(**doors) if job else messages.Urls(),
        token="the-token-of-this-episode",
        deadline=(datetime.now(UTC) + timedelta(minutes=10)).isoformat(),
        max_turns=100,
        **fields,
    )


def signed(body, key=KEY, *, age=0):
    return signing.sign(body, signing.parse_keys(key, source="key"), now=time.time() - age)


class Answered(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: object


def post(url, message, headers=None):
    """Send a message or bytes, signed unless *headers* are given."""
    body = message if isinstance(message, bytes) else codec.encode(message)
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("POST", parts.path, body, signed(body) if headers is None else headers)
        reply = connection.getresponse()
        return Answered(reply.status, reply.headers, json.loads(reply.read() or "null"))


class Line:
    """The Job's end of a channel, by hand."""

    def __init__(self, socket):
        self.socket, self.parcels = socket, []

    async def start(self, number, instructions="Work."):
        body = codec.encode(start_message(instructions))
        await self.socket.send_bytes(channel.pack({"op": "start", "id": number}, body))

    async def next(self):
        if not self.parcels:
            self.parcels.extend(channel.unpack(await self.socket.receive_bytes()))
        head, body = self.parcels.pop(0)
        return head, json.loads(body or "null")


@contextlib.asynccontextmanager
async def dialled(url, headers=None):
    headers = signed(channel.UPGRADE_BODY) if headers is None else headers
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(url, protocols=[channel.SUBPROTOCOL], headers=headers) as socket,
    ):
        yield Line(socket)

"""Listen on an address and serve an ASGI application there, for a Job and a hub alike."""

import asyncio
import contextlib
import functools
import logging
import resource
import socket
import ssl
from pathlib import Path
from typing import Any

from attrs import frozen

from plural.protocol import identity, limits
from plural.protocol.errors import InputError

BACKLOG = 4096
_DISCARD_SECONDS = 2


@frozen
class Listen:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Listen":
        host, _, port = text.rpartition(":")
        if not host or not port.isascii() or not port.isdigit() or int(port) > 65535:
            raise InputError(f'--listen takes HOST:PORT, such as 0.0.0.0:8443, not "{text}".')
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    @property
    def is_loopback(self) -> bool:
        return identity.is_loopback(self.host)

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=BACKLOG)
        except OSError as error:
            raise InputError(
                f"Can't listen on {self.host}:{self.port}: {str(error.strerror).split(' (')[0]}. "
                "Choose another address with --listen."
            ) from None
        # Accepted connections inherit this. Without it, a reply in two writes waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket, *, tls: bool) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}"


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Load the files of `--tls-cert` and `--tls-key`, if they were given."""
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InputError("--tls-cert and --tls-key go together. Give both.")
    for path in (certificate, key):
        if not path.is_file():
            raise InputError(f"{path} doesn't exist. Check --tls-cert and --tls-key.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"Can't use {certificate} with {key} ({getattr(error, 'reason', None) or error}). "
            "Both must be PEM, and the key must belong to the certificate and have no password."
        ) from None
    return context


def allow_many_connections() -> None:
    """Each episode or client takes a connection or two, and the usual limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 1 << 20)
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def serve(
    app: Any,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    stop: asyncio.Event,
    *,
    grace_seconds: float,
) -> None:
    """Serve until *stop* is set, then give open requests *grace_seconds*. Takes over *listener*."""
    import hypercorn.asyncio
    import hypercorn.config

    _close_abandoned_connections()

    class Config(hypercorn.config.Config):
        @property
        def ssl_enabled(self) -> bool:
            return tls is not None

        def create_ssl_context(self) -> ssl.SSLContext | None:
            return tls

    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog = BACKLOG
    config.errorlog = logging.getLogger("plural.server")
    config.include_server_header = False
    config.graceful_timeout = grace_seconds
    config.keep_alive_timeout = limits.KEEP_ALIVE_SECONDS
    config.keep_alive_max_requests = 2**62
    running = asyncio.create_task(
        hypercorn.asyncio.serve(
            _refusing_early(app), config, shutdown_trigger=stop.wait, mode="asgi"
        )
    )
    try:
        # Not awaited itself: hypercorn ends as if cancelled when requests outlast the grace.
        await asyncio.wait([running])
    finally:
        running.cancel()
    if not running.cancelled():
        running.result()


@functools.cache
def _close_abandoned_connections() -> None:
    """hypercorn keeps a connection that its client has closed until the keep-alive time is up.

    Clients that connect for each request would use up our files. It has no setting for this.
    """
    from hypercorn.asyncio import run, tcp_server

    class Connection(tcp_server.TCPServer):
        async def _read_data(self) -> None:
            await super()._read_data()
            await self.idle_task.stop()

    vars(run)["TCPServer"] = Connection


def _refusing_early(app: Any) -> Any:
    """Let *app* reply before it has read a whole body.

    Left alone, hypercorn either resets the connection before the client has read that reply, or
    waits for ever on its full queue. So the rest of the body is discarded, for a bounded time.
    """

    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        unread = scope["type"] == "http" and any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )

        async def read() -> Any:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def discard() -> None:
            while unread:
                await read()

        async def write(message: Any) -> None:
            if unread and message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            elif unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                discarding = asyncio.create_task(discard())
                try:
                    await asyncio.wait([discarding], timeout=_DISCARD_SECONDS)
                    await send({"type": "http.response.body"})
                finally:
                    discarding.cancel()
                return
            await send(message)

        await (app(scope, read, write) if unread else app(scope, receive, send))

    return wrapped


def ignore_lost_connections(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An exception handler for a loop of our own: a client that vanishes is no fault to report."""
    if not isinstance(context.get("exception"), asyncio.CancelledError | OSError):
        loop.default_exception_handler(context)

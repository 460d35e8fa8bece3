"""The kit's outgoing requests: one pool of connections, on one background event loop.

The loop has a thread of its own, so blocking callers can use it and no request competes with the
service's loop. A forked child starts its own. aiohttp is imported by the first request.
"""

import asyncio
import functools
import os
import ssl
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from plural.protocol import channel, limits
from plural.protocol.errors import InputError
from plural.protocol.identity import is_local_url
from plural.protocol.text import one_line

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

CONNECT_SECONDS = 10


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        threading.Thread(target=self._run, name="plural-http", daemon=True).start()

    def _run(self) -> None:
        # This frame keeps `self` alive, so neither exit nor a forked child tears down the pool.
        self.loop.run_forever()

    @functools.cached_property
    def session(self) -> "aiohttp.ClientSession":
        import aiohttp

        # We drop an idle connection before the other side would, so none is closed under a POST.
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=limits.KEEP_ALIVE_SECONDS / 2)
        # `trust_env` stays off: it would also send the passwords in ~/.netrc.
        return aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar())


_current: _Background | None = None
_starting = threading.Lock()


def _background() -> _Background:
    global _current
    with _starting:
        _current = _current or _Background()
        return _current


def _forget_parent() -> None:
    global _current, _starting
    _current, _starting = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def background_loop() -> asyncio.AbstractEventLoop:
    return _background().loop


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start *coroutine* on the background loop, from any thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop())


def request(
    method: str,
    url: str,
    *,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
    silence_seconds: float = 30,
) -> "AbstractAsyncContextManager[aiohttp.ClientResponse]":
    """Send one request to the percent-encoded *url*, following no redirect.

    Use it on the background loop (see `submit`), and catch `failures()`.
    """
    import aiohttp
    from yarl import URL

    return _background().session.request(
        method,
        URL(url, encoded=url.isascii()),
        data=body,
        headers=headers,
        allow_redirects=False,
        ssl=tls or True,
        proxy=_proxy_for(url),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence_seconds),
    )


def websocket(
    url: str, *, protocol: str, headers: Mapping[str, str], tls: ssl.SSLContext | None = None
) -> "AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse[Any]]":
    """Dial the WebSocket at an http or https *url*, on the background loop."""
    return _background().session.ws_connect(
        url,
        protocols=[protocol],
        headers=headers,
        ssl=tls or True,
        proxy=_proxy_for(url),
        max_msg_size=channel.FRAME_BYTES,
    )


def failures() -> tuple[type[Exception], ...]:
    """What a request raises when it gets no whole reply."""
    import aiohttp

    return (aiohttp.ClientError, OSError)


def describe(failure: BaseException) -> str:
    """Say why a request failed. aiohttp's own text can hold a proxy's password."""
    import aiohttp

    if isinstance(failure, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {failure.status}"
    if isinstance(failure, aiohttp.ClientResponseError):
        return "the reply isn't HTTP"
    if isinstance(failure, aiohttp.InvalidURL):
        return "the address, or the proxy's, isn't valid"
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        reason = getattr(failure.certificate_error, "verify_message", "")
        return f"its certificate isn't trusted: {reason}"
    if isinstance(failure, TimeoutError):
        return "it timed out"
    return one_line(str(failure)) or type(failure).__name__


@functools.lru_cache(maxsize=16)
def trusting(ca_bundle: str) -> ssl.SSLContext:
    """Trust the authorities in *ca_bundle*, beside the system's."""
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_bundle)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            f"Can't use the CA bundle {ca_bundle}: {cause}. Name a PEM file."
        ) from None
    return context


@functools.lru_cache(maxsize=64)
def trusting_only(certificate: str) -> ssl.SSLContext:
    """Trust the server that holds this PEM *certificate*, under any name, and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=certificate)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError("The request: certificate must be a certificate in PEM.") from None
    return context


_is_local = functools.lru_cache(maxsize=256)(is_local_url)


def _proxy_for(url: str) -> str | None:
    if _is_local(url):
        return None
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"

"""The kit's outgoing requests: one pool of connections, on one background event loop.

The loop has a thread of its own, so blocking callers can use it and no request competes with the
service's loop. A forked child starts its own. aiohttp is imported by the first request.
"""

import asyncio
import functools
import os
import ssl
import threading
from collections import deque
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from plural.outgoing import proxy_for
from plural.protocol import limits

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

CONNECT_SECONDS = 10


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        self._queued: deque[Coroutine[Any, Any, None]] = deque()
        self._woken = False
        self._tasks: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._run, name="plural-http", daemon=True).start()

    def _run(self) -> None:
        # This frame keeps `self` alive, so neither exit nor a forked child tears down the pool.
        self.loop.run_forever()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        # Waking the loop gives up the GIL, so only the first caller of a batch does it.
        self._queued.append(coroutine)
        if not self._woken:
            self._woken = True
            self.loop.call_soon_threadsafe(self._start_queued)

    def _start_queued(self) -> None:
        self._woken = False
        while self._queued:
            task = self.loop.create_task(self._queued.popleft())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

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
    if _current is None:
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


def spawn(coroutine: Coroutine[Any, Any, None]) -> None:
    """A cheaper `submit`, for a coroutine whose result nobody waits for."""
    _background().spawn(coroutine)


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

    Use it on the background loop (see `submit`), and catch `outgoing.failures()`.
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
        proxy=proxy_for(url),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence_seconds),
    )

"""The kit's outgoing requests, and the background event loop that carries most of them.

That loop has a thread of its own, so blocking callers can use it. A forked child starts its own.
Each loop that sends has one pool of connections. aiohttp is imported by the first request.
"""

import asyncio
import os
import ssl
import threading
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from plural.outgoing import proxy_for
from plural.protocol import limits

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

CONNECT_SECONDS = 10
# Requests take turns, since thousands at once would each open a connection and keep the garbage
# collector busy. A turn is short, so that slow requests can't hold up the others.
TURNS = 64
TURN_SECONDS = 0.1

# A loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()
_pools: dict[
    asyncio.AbstractEventLoop, "tuple[aiohttp.ClientSession, asyncio.Semaphore, object]"
] = {}


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        self._queued: deque[Coroutine[Any, Any, None]] = deque()
        self._woken = False
        threading.Thread(target=self._run, name="plural-http", daemon=True).start()

    def _run(self) -> None:
        # This frame keeps the pools alive, so neither exit nor a forked child tears ours down.
        _kept = _pools, _tasks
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
            spawn_here(self._queued.popleft())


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


def spawn_here(coroutine: Coroutine[Any, Any, None]) -> None:
    """`spawn` on the running loop, which saves two changes of thread. It should be long-lived."""
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


async def request(
    method: str,
    url: str,
    *,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
    silence_seconds: float = 30,
) -> "aiohttp.ClientResponse":
    """Send one request to the percent-encoded *url*, following no redirect.

    Release the response with `async with`, and catch `outgoing.failures()`.
    """
    import aiohttp
    from yarl import URL

    loop = asyncio.get_running_loop()
    if loop not in _pools:
        pool = _pool(loop)
        _pools[loop] = (await anext(pool), asyncio.Semaphore(TURNS), pool)
    session, turns, _ = _pools[loop]
    await turns.acquire()
    has_turn = True

    def end_turn() -> None:
        nonlocal has_turn
        if has_turn:
            has_turn = False
            turns.release()

    timer = loop.call_later(TURN_SECONDS, end_turn)
    try:
        return await session.request(
            method,
            URL(url, encoded=url.isascii()),
            data=body,
            headers=headers,
            allow_redirects=False,
            ssl=tls or True,
            proxy=proxy_for(url),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence_seconds),
        )
    finally:
        timer.cancel()
        end_turn()


async def _pool(loop: asyncio.AbstractEventLoop) -> "AsyncIterator[aiohttp.ClientSession]":
    """A generator, since a loop that ends closes those last, after all of its tasks."""
    import aiohttp

    # We drop an idle connection before the other side would, so none is closed under a POST.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=limits.KEEP_ALIVE_SECONDS / 2)
    # `trust_env` stays off: it would also send the passwords in ~/.netrc.
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        try:
            yield session
        finally:
            del _pools[loop]

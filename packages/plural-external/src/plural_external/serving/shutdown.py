"""Hear that the server is stopping while there is still time to finish episodes.

ASGI says so too late: by the lifespan's shutdown event, uvicorn has closed every WebSocket and
hypercorn has cancelled every handler. So each is met earlier, in its own way.
"""

import asyncio
import contextlib
import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType

from starlette.types import Scope

from plural_external.stopping import around_uvicorns_shutdown

# Time to tell the Job about the episodes that had to be cut short.
FAREWELL_SECONDS = 3

STOPPED = "The service shut down before the agent finished."


class Shutdown:
    """The episodes running on one event loop, and their last *seconds*."""

    def __init__(self, seconds: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.episodes: set[asyncio.Task[None]] = set()
        self.begun = False
        self.finished: asyncio.Future[None] = self.loop.create_future()
        self._seconds = seconds
        self._draining: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._has_looked = False
        if threading.current_thread() is threading.main_thread():
            self._delay(signal.SIGTERM)
            self._delay(signal.SIGINT)
            # A worker that has reached its limit of requests stops with no signal.
            around_uvicorns_shutdown(before=self._wind_down)

    def begin(self) -> None:
        self.begun = True
        self._draining = self._draining or self.loop.create_task(self._drain())

    async def _wind_down(self) -> None:
        if self.episodes:
            self.begin()
            await self.finished

    async def _drain(self) -> None:
        if self.episodes:
            await asyncio.wait(self.episodes, timeout=self._seconds)
        if self.episodes:
            self._cut_short()
            await asyncio.wait(self.episodes, timeout=FAREWELL_SECONDS)
        self.finished.set_result(None)

    def _cut_short(self) -> None:
        for episode in self.episodes:
            episode.cancel(STOPPED)

    def _delay(self, number: signal.Signals) -> None:
        """Keep a signal from the server's own handler until the episodes have ended."""
        theirs = signal.getsignal(number)
        if not callable(theirs):
            return
        pass_on: Callable[[int, FrameType | None], object] = theirs

        def drain_first() -> None:
            # A second Ctrl-C means now. A second SIGTERM is only a supervisor passing it on.
            if self.begun and number == signal.SIGINT:
                self._cut_short()
            self.begin()
            self.finished.add_done_callback(lambda _: pass_on(number, None))

        @functools.wraps(pass_on)
        def ours(_: int, frame: FrameType | None) -> None:
            if self.episodes and self.loop.is_running():
                self.loop.call_soon_threadsafe(drain_first)
            else:
                self.begun = True
                pass_on(number, frame)

        signal.signal(number, ours)

    def watch_hypercorn(self, scope: Scope) -> None:
        """hypercorn's workers get no signal, so follow its task for the request *scope*, if any.

        None of this is its public API. Should it change, episodes get only `--graceful-timeout`.
        """
        if self._has_looked:
            return
        self._has_looked = True
        for task in asyncio.all_tasks():
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame is None or frame.f_globals.get("__name__") != "hypercorn.asyncio.task_group":
                continue
            with contextlib.suppress(KeyError, AttributeError):
                stream = frame.f_locals["send"].__self__
                if stream.server == scope.get("server"):
                    needed = self._seconds + FAREWELL_SECONDS + 1
                    stream.config.graceful_timeout = max(stream.config.graceful_timeout, needed)
                    stopping = stream.context.terminated
                    self._watching = self.loop.create_task(self._begin_after(stopping))
                    return

    async def _begin_after(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        self.begin()

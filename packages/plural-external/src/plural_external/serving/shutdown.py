"""Hear that the server is stopping while there is still time to finish episodes.

ASGI says so too late: by the lifespan's shutdown event, uvicorn has closed every WebSocket and
hypercorn has cancelled every handler. So each is met earlier, in its own way.
"""

import asyncio
import inspect
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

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
        self._watching: asyncio.Task[Any] | None = None
        if threading.current_thread() is threading.main_thread():
            self._delay(signal.SIGTERM)
            self._delay(signal.SIGINT)
        self.watch_hypercorn()

    def begin(self) -> None:
        self.begun = True
        self._draining = self._draining or self.loop.create_task(self._drain())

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

        def ours(_: int, frame: FrameType | None) -> None:
            if self.episodes and self.loop.is_running():
                self.loop.call_soon_threadsafe(drain_first)
            else:
                self.begun = True
                pass_on(number, frame)

        signal.signal(number, ours)

    def watch_hypercorn(self) -> None:
        """hypercorn's workers get no signal, so follow the stream that is calling us, if any.

        None of this is its public API. Should it change, episodes get only `--graceful-timeout`.
        """
        frame = inspect.currentframe()
        while frame and not self._watching:
            if frame.f_globals.get("__name__") == "hypercorn.asyncio.task_group":
                try:
                    stream = frame.f_locals["send"].__self__
                    config, stopping = stream.config, stream.context.terminated
                except (KeyError, AttributeError):
                    return
                needed = self._seconds + FAREWELL_SECONDS + 1
                config.graceful_timeout = max(config.graceful_timeout, needed)
                self._watching = self.loop.create_task(self._begin_after(stopping))
            frame = frame.f_back

    async def _begin_after(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        self.begin()

    async def hold(self, episode: asyncio.Task[None]) -> None:
        """Keep a request's handler alive for *episode*: a server waits for its handlers."""
        try:
            await asyncio.wait([episode])
        except asyncio.CancelledError:
            await asyncio.wait([episode], timeout=self._seconds)
            raise

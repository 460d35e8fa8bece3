"""Reused threads. A Trial keeps one to itself, so it may block and use thread-bound objects."""

import collections
import queue
import threading
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

_this_thread = threading.local()

Work = Callable[[], object]


class Lane:
    def __init__(self, idle: list["Lane"]) -> None:
        self._idle = idle
        self._work: queue.SimpleQueue[Work] = queue.SimpleQueue()
        self.put = self._work.put
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            self._work.get()()

    def give_back(self) -> None:
        """Offer this lane again once its work is done. One that is stuck never comes back."""
        self.put(self._rest)

    def _rest(self) -> None:
        _close_event_loop()
        self._idle.append(self)


class Lanes:
    def __init__(self) -> None:
        self._idle: list[Lane] = []
        self._waiting: collections.deque[Work] = collections.deque()
        # Held from when a lane is called to the waiting work until it arrives.
        self._called = threading.Lock()

    def take(self) -> Lane:
        try:
            return self._idle.pop()
        except IndexError:
            return Lane(self._idle)

    def run_soon(self, work: Work) -> None:
        """Run *work* on any lane. One lane gets through much quick work; slow work gets more."""
        self._waiting.append(work)
        self._call_a_lane()

    def _call_a_lane(self) -> None:
        if self._waiting and self._called.acquire(blocking=False):
            lane = self.take()
            lane.put(self._work_through)
            lane.give_back()

    def _work_through(self) -> None:
        self._called.release()
        while True:
            try:
                work = self._waiting.popleft()
            except IndexError:
                return
            # In case this piece blocks.
            self._call_a_lane()
            work()
            _close_event_loop()


def _close_event_loop() -> None:
    """Tasks that one Trial left running must not run during the next."""
    if runner := vars(_this_thread).pop("runner", None):
        runner.close()


def settled(result: Awaitable[Any] | Any) -> Any:
    """Return *result*, first running it on this lane's own event loop if it is awaitable."""
    if not hasattr(result, "__await__") or not isawaitable(result):
        return result
    if not hasattr(_this_thread, "runner"):
        import asyncio

        _this_thread.runner = asyncio.Runner()
    return _this_thread.runner.get_loop().run_until_complete(result)

"""Reused threads. A Trial keeps one to itself, so it may block and use thread-bound objects.

Waking them all at once makes them queue for the interpreter's lock, with twice the switches.
So they run as a relay: each wakes the next when its work is done, and the last one says so. Work
that blocks stops the relay, so whoever starts one must `hurry` unless it is soon over.
"""

import collections
import contextlib
import gc
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from typing import Any

# Looking for what ended Trials left in reference cycles gets only this share of the time.
_COLLECTING_SHARE = 0.005

_this_thread = threading.local()

Work = Callable[[], object]


class Lane:
    def __init__(self, pass_on: Callable[[], None]) -> None:
        self.work: collections.deque[Work] = collections.deque()
        self.bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        threading.Thread(target=self._run, args=(pass_on,), daemon=True).start()

    def _run(self, pass_on: Callable[[], None]) -> None:
        while True:
            self.bell.get()
            self.work.popleft()()
            pass_on()


class Lanes:
    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._idle: list[Lane] = []
        self._collect_at = 0.0
        # A lane, once for each piece of its own work, or work for any lane.
        self.waiting: collections.deque[Lane | Work] = collections.deque()

    def take(self) -> Lane:
        try:
            return self._idle.pop()
        except IndexError:
            return Lane(self.pass_on)

    def put(self, lane: Lane, work: Work) -> None:
        lane.work.append(work)
        self.waiting.append(lane)

    def give_back(self, lane: Lane, last: Work) -> None:
        """Offer *lane* again after its *last* work. One that is stuck never comes back."""

        def clear_up() -> None:
            last()
            self._collect_if_due()

        self.put(lane, partial(self._finish, lane, clear_up))

    def pass_on(self) -> None:
        """Start the work that has waited longest."""
        try:
            first = self.waiting.popleft()
        except IndexError:
            return self._on_done()
        if isinstance(first, Lane):
            lane = first
        else:
            # Mostly the lane that is calling, so quick work needs no other thread.
            lane = self.take()
            lane.work.append(partial(self._finish, lane, first))
        lane.bell.put(None)

    def hurry(self) -> None:
        """Start all that is waiting."""
        for _ in range(len(self.waiting) + 1):
            self.pass_on()

    def _finish(self, lane: Lane, last: Work) -> None:
        last()
        # Tasks that one Trial left running must not run during the next.
        if runner := vars(_this_thread).pop("runner", None):
            with contextlib.suppress(BaseException):
                runner.close()
        self._idle.append(lane)

    def _collect_if_due(self) -> None:
        if time.monotonic() > self._collect_at:
            self._collect_at, began = math.inf, time.thread_time()
            gc.collect()
            self._collect_at = time.monotonic() + (time.thread_time() - began) / _COLLECTING_SHARE


def settled(result: Awaitable[Any] | Any) -> Any:
    """Return *result*, first running it on this lane's own event loop if it is awaitable."""
    if not hasattr(result, "__await__") or not isawaitable(result):
        return result
    if not hasattr(_this_thread, "runner"):
        import asyncio

        _this_thread.runner = asyncio.Runner()
    return _this_thread.runner.get_loop().run_until_complete(result)

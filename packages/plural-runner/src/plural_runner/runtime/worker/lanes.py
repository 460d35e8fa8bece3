"""Reused threads. A Trial keeps one to itself, so it may block and use thread-bound objects."""

import queue
import threading
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

_this_thread = threading.local()


class Lane:
    def __init__(self, idle: list["Lane"]) -> None:
        self._idle = idle
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.put = self._work.put
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            self._work.get()()

    def give_back(self) -> None:
        """Offer this lane again once its work is done. One that is stuck never comes back."""
        self.put(self._rest)

    def _rest(self) -> None:
        # Tasks that one Trial left running must not run during the next.
        if runner := vars(_this_thread).pop("runner", None):
            runner.close()
        self._idle.append(self)


class Lanes:
    def __init__(self) -> None:
        self._idle: list[Lane] = []

    def take(self) -> Lane:
        return self._idle.pop() if self._idle else Lane(self._idle)

    def run_once(self, work: Callable[[], object]) -> None:
        lane = self.take()
        lane.put(work)
        lane.give_back()


def settled(result: Awaitable[Any] | Any) -> Any:
    """Return *result*, first running it on this lane's own event loop if it is awaitable."""
    if not hasattr(result, "__await__") or not isawaitable(result):
        return result
    if not hasattr(_this_thread, "runner"):
        import asyncio

        _this_thread.runner = asyncio.Runner()
    return _this_thread.runner.get_loop().run_until_complete(result)

"""A thread for every blocking episode or large trace, reused between them.

`ThreadPoolExecutor` won't do: it joins its threads at exit, so one stuck agent would keep the
service from ever stopping.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 60

_Errand = tuple[contextvars.Context, Callable[[], Any], asyncio.Future[Any]]
# The inbox of each thread that has nothing to do. The warmest is last.
_idle: list[queue.SimpleQueue[_Errand]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call *function* in a copy of the current context."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="plural-episode", daemon=True).start()
    inbox.put((contextvars.copy_context(), function, future))
    return future


def _serve(inbox: queue.SimpleQueue[_Errand]) -> None:
    while True:
        try:
            _run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            # If the inbox is no longer listed, an errand is on its way to it.
            with contextlib.suppress(ValueError):
                _idle.remove(inbox)
                return


def _run(
    inbox: queue.SimpleQueue[_Errand],
    context: contextvars.Context,
    function: Callable[[], Any],
    future: asyncio.Future[Any],
) -> None:
    settle: Callable[[Any], None]
    try:
        settle, outcome = future.set_result, context.run(function)
    except BaseException as error:
        settle, outcome = future.set_exception, error

    def deliver() -> None:
        if not future.done():
            settle(outcome)

    _idle.append(inbox)
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(deliver)

"""Run a Job's coroutine from code that blocks."""

import asyncio
import contextlib
import contextvars
import gc
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from plural_runner.serving import ignore_lost_connections

T = TypeVar("T")


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """A Job makes millions of objects and few cycles, so looking for cycles often only slows it."""
    before = gc.get_threshold()
    gc.set_threshold(50_000, 20)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def run_blocking(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a coroutine on its own thread, as the caller's may have a loop. Ctrl-C cancels it."""
    import uvloop

    outcome: Future[T] = Future()
    running: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
        asyncio.get_running_loop().set_exception_handler(ignore_lost_connections)
        task = asyncio.ensure_future(start())
        running.set_result(task)
        return await task

    def work() -> None:
        try:
            outcome.set_result(uvloop.run(main()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    try:
        with rare_collections():
            return outcome.result()
    except KeyboardInterrupt:
        with contextlib.suppress(BaseException):
            task = running.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            outcome.result()
        raise

"""Check batches of traces away from the event loop, and large ones in worker processes.

Checking is most of the work of taking in a trace. On a thread it would hold the interpreter, and
both the pages and the database's writer would wait for it.
"""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from plural_runner.blocking import rare_collections
from plural_runner.hub.incoming import Sifted, sift
from plural_runner.hub.refusals import RefusalError

# A quiet hub's batches stay below this, so it never starts a worker.
LARGE_BYTES = 64 * 1024
_MOST_WORKERS = 4


class Intake:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def sift(self, body: bytes, agent: str | None) -> Sifted:
        if len(body) < LARGE_BYTES:
            return await asyncio.to_thread(sift, body, agent)
        pool = self._pool = self._pool or ProcessPoolExecutor(
            min(os.cpu_count() or 1, _MOST_WORKERS), multiprocessing.get_context("spawn"), _begin
        )
        try:
            return await asyncio.wrap_future(pool.submit(_sift, body, agent))
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise RefusalError(503, "One of the hub's workers died. Send that again.") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _begin() -> None:
    """A worker ends when the hub does, however that happens, and leaves Ctrl-C to the hub."""

    def end_with_the_hub() -> None:
        if hub := multiprocessing.parent_process():
            hub.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_hub, daemon=True).start()


def _sift(body: bytes, agent: str | None) -> Sifted:
    with rare_collections():
        return sift(body, agent)

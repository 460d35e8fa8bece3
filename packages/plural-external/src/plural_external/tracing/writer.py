"""Encode and send traces on a background thread, so that no caller ever waits for either.

The queue holds recordings, not documents, so a newer write of a run replaces one that is still
waiting. One upload is under way at a time; episodes' traces never wait for it.
"""

import atexit
import functools
import heapq
import importlib
import logging
import os
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from plural.protocol.hub import BATCH_TRACES
from plural.protocol.text import counted
from plural_external import http
from plural_external.config import Config
from plural_external.hubclient import Hub
from plural_external.stopping import around_uvicorns_shutdown
from plural_external.threads import in_thread
from plural_external.tracing import document
from plural_external.tracing.recording import Recording
from plural_external.tracing.upload import upload

QUEUE_TRACES = 10_000
QUEUE_BYTES = 128 * 1024 * 1024
# A batch closes at this size, which keeps it well within the hub's limit.
BATCH_BYTES = 512 * 1024
EXIT_SECONDS = 5.0
# Long enough to gather a batch; short enough to beat a server that is killed after its shutdown.
_GATHER_SECONDS = 0.02
_IDLE_SECONDS = 60
_LOG_SECONDS = 10

logger = logging.getLogger("plural.tracing")


class Writer:
    def __init__(self, config: Config) -> None:
        self._hub: Hub | None = None
        if config.traces_production:
            key = config.plural.key(", or set tracing.production: false to trace only episodes")
            self._hub = Hub(config.plural, key)
            # Now, since an import on our thread could be cut short by a fork or by exit.
            importlib.import_module("aiohttp")
            around_uvicorns_shutdown(after=_close_all_off_the_loop)
        self._reset()
        _writers.add(self)

    def _reset(self) -> None:
        """Also runs in a forked child, which leaves what is queued to its parent."""
        self.dropped = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        # Each with the size that it had when it was queued.
        self._queue: dict[Recording, int] = {}
        self._queued_bytes = 0
        self._episodes: dict[Recording, None] = {}
        self._timers: list[tuple[float, str, float, weakref.ref[Recording]]] = []
        self._uploading = 0
        self._flushing = 0
        self._dropped_at_flush = 0
        self._unlogged: Counter[str] = Counter()
        self._next_log = 0.0

    def write(self, recording: Recording) -> None:
        with self._changed:
            if idle := not self._queue:
                # Each time, since the server may have started after the first trace.
                around_uvicorns_shutdown(after=_close_all_off_the_loop)
            self._enqueue(recording)
            self._wake(idle or recording.send is not None or bool(self._unlogged))

    def repeat(self, recording: Recording, seconds: float) -> None:
        """Write *recording* every *seconds*, until it ends or is abandoned."""
        with self._changed:
            self._set_timer(recording, seconds)
            self._wake(True)

    def flush(self, timeout: float) -> bool:
        with self._changed:
            self._flushing += 1
            self._changed.notify_all()
            sent = self._changed.wait_for(lambda: not (self._queue or self._uploading), timeout)
            self._flushing -= 1
            earlier, self._dropped_at_flush = self._dropped_at_flush, self.dropped
        self._log()
        return sent and earlier == self.dropped

    def close(self, timeout: float) -> None:
        if self._queue or self._uploading:
            http.background_loop().set_default_executor(_InlineExecutor())
        self.flush(timeout)
        hub = self._hub.url if self._hub else "the hub"
        with self._changed:
            reason = f"the process ended while {hub} was slow or down"
            self._drop(len(self._queue) + self._uploading, reason)
            self._queue.clear()
            self._uploading = 0
        self._log()

    def _enqueue(self, recording: Recording) -> None:
        if recording.send:
            self._episodes[recording] = None
        elif recording not in self._queue:
            if len(self._queue) < QUEUE_TRACES and self._queued_bytes < QUEUE_BYTES:
                self._queue[recording] = recording.size
                self._queued_bytes += self._queue[recording]
            elif recording.ending:
                self._drop(1, "the queue is full, since the hub is slow or down")

    def _set_timer(self, recording: Recording, seconds: float) -> None:
        timer = (time.monotonic() + seconds, recording.id, seconds, weakref.ref(recording))
        heapq.heappush(self._timers, timer)

    def _wake(self, has_news: bool) -> None:
        if self._thread is None:
            try:
                # Both threads start here, since Python 3.12 starts none during exit.
                http.background_loop()
                thread = threading.Thread(target=self._work, name="plural-tracer", daemon=True)
                thread.start()
            except (RuntimeError, OSError):
                return  # The next write tries again, and `close` reports what is left.
            self._thread = thread
            _close_with_worker_process(self)
        elif has_news:
            self._changed.notify_all()

    def _work(self) -> None:
        while self._wait_for_work():
            if not self._flushing and len(self._queue) < 10:
                time.sleep(_GATHER_SECONDS)
            with self._changed:
                episodes, self._episodes = self._episodes, {}
            for recording in episodes:
                self._send_to_job(recording)
            if self._hub and not self._uploading:
                self._send_batch(self._hub)
            if time.monotonic() >= self._next_log:
                self._log()

    def _wait_for_work(self) -> bool:
        """Return False, giving up the thread, once there has long been nothing to do."""
        with self._changed:
            while True:
                now = time.monotonic()
                while self._timers and self._timers[0][0] <= now:
                    self._ring(*heapq.heappop(self._timers)[2:])
                log_times = [self._next_log] if self._unlogged else []
                due = min([timer[0] for timer in self._timers[:1]] + log_times, default=None)
                if self._episodes or (self._queue and not self._uploading):
                    return True
                if due is not None and due <= now:
                    return True
                self._changed.wait(_IDLE_SECONDS if due is None else due - now)
                busy = self._queue or self._episodes or self._timers or self._uploading
                if not (busy or self._unlogged) and time.monotonic() - now >= _IDLE_SECONDS:
                    self._thread = None
                    return False

    def _ring(self, seconds: float, reference: "weakref.ref[Recording]") -> None:
        if (recording := reference()) and not recording.ending:
            self._enqueue(recording)
            self._set_timer(recording, seconds)

    def _send_to_job(self, recording: Recording) -> None:
        try:
            if recording.send and not recording.ending:
                recording.send(document.encode(recording))
        except Exception as error:
            logger.warning("Couldn't send an in-progress trace (%s).", type(error).__name__)

    def _send_batch(self, hub: Hub) -> None:
        documents: list[bytes] = []
        finals, size = [], 0
        while size < BATCH_BYTES and len(documents) < BATCH_TRACES and (recording := self._take()):
            final = recording.ending is not None
            try:
                documents.append(document.encode(recording))
            except Exception as error:
                with self._changed:
                    self._drop(final, f"it couldn't be encoded ({type(error).__name__})")
            else:
                finals.append(final)
                size += len(documents[-1])
        if documents:
            sending = http.submit(upload(hub, documents))
            sending.add_done_callback(functools.partial(self._settle, finals))
        else:
            self._free()

    def _take(self) -> Recording | None:
        with self._changed:
            if recording := next(iter(self._queue), None):
                self._queued_bytes -= self._queue.pop(recording)
                self._uploading += 1
            return recording

    def _settle(self, finals: list[bool], sending: Future[dict[int, str]]) -> None:
        error = sending.exception()
        lost = (
            dict.fromkeys(range(len(finals)), type(error).__name__) if error else sending.result()
        )
        with self._changed:
            # A lost in-progress write is made good by the next one.
            for index, final in enumerate(finals):
                if final and index in lost:
                    self._drop(1, lost[index])
            self._free()

    def _free(self) -> None:
        with self._changed:
            self._uploading = 0
            self._changed.notify_all()

    def _drop(self, count: int, reason: str) -> None:
        if count:
            self.dropped += count
            self._unlogged[reason] += count

    def _log(self) -> None:
        with self._changed:
            unlogged, self._unlogged = self._unlogged, Counter()
            if unlogged:
                self._next_log = time.monotonic() + _LOG_SECONDS
        for reason, count in unlogged.items():
            logger.warning("Plural dropped %s: %s.", counted(count, "trace"), reason)


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


class _InlineExecutor(ThreadPoolExecutor):
    """Thread pools take no work during exit, and asyncio needs one to look up a host."""

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for writer in list(_writers):
        writer.close(max(0, deadline - time.monotonic()))


async def _close_all_off_the_loop() -> None:
    await in_thread(_close_all)


def _close_with_worker_process(writer: Writer) -> None:
    """A process that `multiprocessing` forked ends without running `atexit`."""
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        util.Finalize(writer, _close_all, exitpriority=0)


def _reset_all() -> None:
    for writer in list(_writers):
        writer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)

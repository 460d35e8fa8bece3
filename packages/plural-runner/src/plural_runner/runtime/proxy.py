"""The Job's end of one worker: make calls, time them, and decide whose fault a failure is.

A call is blamed only where no other Trial can have caused its failure. Otherwise it is a suspect,
and runs again in a worker of its own. That goes for every call that is running when a shared worker
dies, even the only one: a thread that another Trial left behind may have killed it.
"""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural.protocol.text import shorten
from plural_runner.runtime.interface import Blob, DisplacedError, RuntimeFaultError
from plural_runner.runtime.printed import Logs
from plural_runner.runtime.process import Ending, Listener, Process
from plural_runner.runtime.worker import wire

_LOAD_SECONDS = 600
_WATCH_SECONDS = 0.1
# A worker that can't answer a ping in this time has a call that holds the interpreter's lock.
_STALL_SECONDS = 2
_BLOBS_KEPT = 8
_FAULT_CHARS = 4000


class _Call(NamedTuple):
    result: "asyncio.Future[Any]"
    key: int
    what: str
    started: float
    seconds: float


class Worker:
    """An *exclusive* one serves a single Trial or check."""

    def __init__(
        self,
        launch: Callable[[Listener], Process],
        program: dict[str, Any],
        *,
        log: Path | None,
        exclusive: bool,
    ) -> None:
        self._loop, self._exclusive = asyncio.get_running_loop(), exclusive
        self._outbox: list[bytes] = []
        self._splitter = wire.Splitter()
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._blobs: dict[str, None] = {}
        # The number of the ping that is out, and when it was sent.
        self._ping: tuple[int, float] | None = None
        # When the last answered ping was sent.
        self._answered_ping_at = 0.0
        self._ending: Ending | None = None
        self.logs = Logs(log)
        # The Trials and checks that depend on this worker.
        self.users = 0
        # It has a stuck thread, so it takes no more users and ends after its last.
        self.retired = self.lost = False
        # Done once none of its processes is left.
        self.gone: asyncio.Future[None] = self._loop.create_future()
        try:
            self.process = launch(self)
        except OSError as error:
            raise RuntimeFaultError(f"A worker process can't start: {error}.") from None
        self._watching = self._loop.call_later(_WATCH_SECONDS, self._watch)
        self.loaded = self.call("load", 0, program, what="Loading", seconds=_LOAD_SECONDS)
        self.loaded.add_done_callback(self._end_unless_loaded)
        self._flush()

    @property
    def stalled(self) -> bool:
        return self._ping is not None and self._loop.time() - self._ping[1] > _STALL_SECONDS

    def busy_for(self) -> float:
        oldest = next(iter(self._calls.values()), None)
        return self._loop.time() - oldest.started if oldest else 0

    def call(
        self,
        op: str,
        key: int,
        payload: Any,
        *,
        what: str,
        seconds: float,
        blob: Blob | None = None,
    ) -> "asyncio.Future[Any]":
        """*what* names the call in a fault's message, such as `Action "submit"`."""
        number, result = next(self._numbers), self._loop.create_future()
        call = _Call(result, key, what, self._loop.time(), seconds)
        if self.lost:
            self.gone.add_done_callback(lambda _: self._lose(call, was_running=False))
            return result
        if blob:
            self._share(blob)
        self._send((number, op, key, payload, blob and blob.digest))
        self._calls[number] = call
        return result

    def tell(self, op: str, key: int, payload: Any = None) -> None:
        self._send((0, op, key, payload, None))

    def leave(self) -> None:
        self.users -= 1
        if not self.users and (self.retired or self._exclusive):
            self.end()

    def end(self, cause: str | None = None) -> None:
        """Kill the worker, and fail its calls once it is known why it ended."""
        if not self.lost:
            self.lost = True
            self._watching.cancel()
            self._burying = self._loop.create_task(self._bury(cause))

    async def _bury(self, cause: str | None) -> None:
        try:
            ending = await self.process.end()
        except Exception as error:
            ending = Ending(f"the worker process was lost ({error!r})", from_outside=True)
        self._ending = Ending(cause) if cause else ending
        for call in self._calls.values():
            self._lose(call, was_running=True)
        self._calls.clear()
        self.gone.set_result(None)

    def _lose(self, call: _Call, *, was_running: bool) -> None:
        assert self._ending
        cause, from_outside = self._ending
        if from_outside:
            _fail(call, DisplacedError(cause, suspect=False))
        elif self._exclusive or call.result is self.loaded:
            _fail(call, RuntimeFaultError(f"{call.what} failed: {cause}."))
        else:
            _fail(call, DisplacedError(cause, suspect=was_running))

    def _end_unless_loaded(self, loaded: "asyncio.Future[Any]") -> None:
        if loaded.cancelled() or loaded.exception():
            self.end()

    def _share(self, blob: Blob) -> None:
        if blob.digest not in self._blobs:
            self.tell("share", 0, [blob.digest, blob.read().decode()])
        self._blobs.pop(blob.digest, None)
        self._blobs[blob.digest] = None
        if len(self._blobs) > _BLOBS_KEPT:
            oldest = next(iter(self._blobs))
            del self._blobs[oldest]
            self.tell("forget", 0, oldest)

    def _send(self, message: tuple[Any, ...]) -> None:
        self._outbox.append(jsontext.dumps(message))
        if len(self._outbox) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        lines, self._outbox = self._outbox, []
        if lines and not self.lost:
            self.process.write(wire.joined(lines))

    def _watch(self) -> None:
        self._watching = self._loop.call_later(_WATCH_SECONDS, self._watch)
        now = self._loop.time()
        for number, call in list(self._calls.items()):
            due = call.started + call.seconds
            if due > now:
                continue
            late = f"ran past its time limit of {call.seconds:g} s (limits.call_seconds)"
            if self._answered_ping_at > due:
                self._abandon(number, late)
            elif self.stalled:
                return self.end(f"a call {late} and froze its worker")
        if self._ping is None and self.loaded.done() and self.busy_for() > _WATCH_SECONDS:
            self._ping = next(self._numbers), now
            self._send((self._ping[0], "ping", 0, None, None))
        elif not self.loaded.done() and self.busy_for() > _LOAD_SECONDS:
            self.end(f"the worker process wasn't ready after {_LOAD_SECONDS} s")

    def _abandon(self, number: int, late: str) -> None:
        """Give up on one call, in a worker that is well as a whole."""
        call = self._calls.pop(number)
        has_rival = self.retired or self.busy_for() > call.seconds / 2
        self.retired = True
        # It may have waited for the processor, or for a lock that the rival holds.
        if has_rival and not self._exclusive:
            _fail(call, DisplacedError(f"a call {late} beside another long one", suspect=True))
        else:
            _fail(call, RuntimeFaultError(f"{call.what} {late}."))

    def printed(self, data: bytes) -> None:
        running = self.logs.by_key if self._exclusive else {c.key for c in self._calls.values()}
        self.logs.add(data, running)

    def received(self, data: bytes) -> None:
        if self.lost:
            return
        try:
            for reply in self._parse(self._splitter.feed(data)):
                self._take(*reply)
        except (InputError, ValueError, TypeError, OverflowError):
            self.end("the worker process sent something that isn't a reply")

    def _parse(self, replies: bytes) -> Any:
        return jsontext.loads(replies)

    def _take(self, number: int, value: Any, fault: str | None) -> None:
        if call := self._calls.pop(number, None):
            if fault is not None:
                _fail(
                    call, RuntimeFaultError(f"{call.what} failed: {shorten(fault, _FAULT_CHARS)}")
                )
            elif not call.result.done():
                call.result.set_result(value)
        elif self._ping and number == self._ping[0]:
            self._answered_ping_at, self._ping = self._ping[1], None
        elif not self.retired:
            raise ValueError("Nothing asked for this reply.")

    def closed(self) -> None:
        self.end()


def _fail(call: _Call, error: Exception) -> None:
    if not call.result.done():
        call.result.set_exception(error)

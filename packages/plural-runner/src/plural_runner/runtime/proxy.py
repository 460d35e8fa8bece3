"""The Job's end of one worker: make calls, time them, and decide whose fault a lost worker is."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from plural.protocol import jsontext
from plural_runner.runtime.interface import Blob, DisplacedError, RuntimeFaultError
from plural_runner.runtime.process import WorkerProcess

_LOAD_SECONDS = 600
_WATCH_SECONDS = 0.1
# A worker that can't answer a ping in this time has a call that holds the interpreter's lock.
_STALL_SECONDS = 2
_BLOBS_KEPT = 8

# A call's value, and what it printed.
Result = tuple[Any, str]


class _Call(NamedTuple):
    result: "asyncio.Future[Result]"
    what: str
    started: float
    seconds: float


class Worker(asyncio.Protocol):
    def __init__(self, process: WorkerProcess, program: dict[str, Any]) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._transport: asyncio.WriteTransport | None = None
        self._outbox: list[bytes] = []
        self._partial = bytearray()
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._blobs: dict[str, None] = {}
        self._ping: tuple[int, float] | None = None
        self._answered_ping_at = 0.0
        self._watching = self._loop.call_later(_WATCH_SECONDS, self._watch)
        # The Trials and checks that depend on this worker.
        self.users = 0
        # It has a stuck thread, so it takes no more users and ends after its last.
        self.retired = False
        self.lost: str | None = None
        self.on_lost: list[Callable[[], None]] = []
        self.loaded = self.call("load", 0, program, what="Loading", seconds=_LOAD_SECONDS)
        self.loaded.add_done_callback(lambda done: done.cancelled() or done.exception())
        # Sent at once if it fits, so that the worker loads while the Job does its own imports.
        process.socket.setblocking(False)
        line = self._outbox.pop()
        if (sent := process.socket.send(line + b"\n")) <= len(line):
            self._outbox.append(line[sent:])
        self._connecting = self._loop.create_task(
            self._loop.create_unix_connection(lambda: self, sock=process.socket)
        )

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
    ) -> "asyncio.Future[Result]":
        """*what* names the call in a fault's message, such as `Action "submit"`."""
        if self.lost:
            raise DisplacedError(self.lost, suspect=False)
        if blob:
            self._share(blob)
        number, result = next(self._numbers), self._loop.create_future()
        self._send([number, op, key, payload, blob and blob.digest])
        self._calls[number] = _Call(result, what, self._loop.time(), seconds)
        return result

    def tell(self, op: str, key: int, payload: Any = None) -> None:
        self._send([0, op, key, payload, None])

    def leave(self) -> None:
        self.users -= 1
        if self.retired and not self.users:
            self.end()

    def end(self, cause: str | None = None) -> None:
        """Kill the worker. Its one running call is to blame; among several, each is a suspect."""
        if self.lost:
            return
        ended = self._process.end()
        self.lost = cause or ended
        self._watching.cancel()
        if self._transport:
            self._transport.abort()
        calls, self._calls = self._calls.values(), {}
        for call in calls:
            if call.result.done():
                continue
            if len(calls) == 1 and not self.retired:
                call.result.set_exception(RuntimeFaultError(f"{call.what} failed: {self.lost}."))
            else:
                call.result.set_exception(DisplacedError(self.lost, suspect=True))
        for notify in self.on_lost:
            notify()

    def _share(self, blob: Blob) -> None:
        if blob.digest not in self._blobs:
            self.tell("share", 0, [blob.digest, blob.read().decode()])
        self._blobs.pop(blob.digest, None)
        self._blobs[blob.digest] = None
        if len(self._blobs) > _BLOBS_KEPT:
            oldest = next(iter(self._blobs))
            del self._blobs[oldest]
            self.tell("forget", 0, oldest)

    def _send(self, message: list[Any]) -> None:
        self._outbox.append(jsontext.dumps(message))
        if len(self._outbox) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if self._transport and self._outbox and not self._transport.is_closing():
            lines, self._outbox = self._outbox, []
            self._transport.write(b"\n".join(lines) + b"\n")

    def _watch(self) -> None:
        self._watching = self._loop.call_later(_WATCH_SECONDS, self._watch)
        now = self._loop.time()
        for number, call in list(self._calls.items()):
            due = call.started + call.seconds
            if due > now:
                continue
            late = f"ran past its time limit of {call.seconds:g} s (limits.call_seconds)"
            if self._answered_ping_at > due:
                # The worker as a whole is well, so this call alone is stuck.
                del self._calls[number]
                self.retired = True
                if not call.result.done():
                    call.result.set_exception(RuntimeFaultError(f"{call.what} {late}."))
            elif self.stalled:
                return self.end(f"a call {late} and froze its worker")
        if self._ping is None and self.busy_for() > _WATCH_SECONDS:
            self._ping = next(self._numbers), now
            self._send([self._ping[0], "ping", 0, None, None])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        if self.lost:
            transport.close()
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data:
            *lines, rest = bytes(self._partial).split(b"\n")
            self._partial = bytearray(rest)
            for line in lines:
                self._take(*jsontext.loads(line))

    def _take(self, number: int, value: Any, fault: str | None, output: str) -> None:
        call = self._calls.pop(number, None)
        if call is None:
            if self._ping and number == self._ping[0]:
                self._answered_ping_at, self._ping = self._ping[1], None
        elif call.result.done():
            pass
        elif fault is None:
            call.result.set_result((value, output))
        else:
            call.result.set_exception(RuntimeFaultError(f"{call.what} failed: {fault}", output))

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

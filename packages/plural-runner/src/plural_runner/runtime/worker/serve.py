"""Take the Job's calls and run each Trial's on a thread of its own."""

import base64
import collections
import contextlib
import contextvars
import decimal
import faulthandler
import gc
import io
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from plural.protocol import jsontext
from plural.protocol.errors import NotJSONError
from plural_runner.definitions import root, values
from plural_runner.runtime.worker import WORKER_VARIABLE, checks, output, snapshots, wire
from plural_runner.runtime.worker.lanes import Lane, Lanes

# The longest that a call waits to start, or a reply to be sent, behind a call that blocks.
_PATIENCE_SECONDS = 0.002
# So many replies go without waiting for the rest, or the Job and the agent would stand idle.
_ENOUGH_REPLIES = 6
_READ_BYTES = 64 * 1024


class _Unpickler(pickle.Unpickler):
    files: dict[str, str]

    def find_class(self, module: str, name: str) -> Any:
        if module in self.files:
            root.import_file(module, str(Path(self.files[module]).absolute()))
        return super().find_class(module, name)


class Server:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._sending = connection, threading.Lock()
        self._outbox: collections.deque[bytes] = collections.deque()
        self._lanes = Lanes(on_done=self._flush)
        self._trials: dict[int, tuple[Lane, contextvars.Context, Any]] = {}
        self._blobs: dict[str, bytes] = {}
        self._root = Path.cwd()
        self._apps: list[Any] = []
        self._checks: list[Any] = []
        self._new_host: Callable[[], Any] = object

    def serve(self) -> None:
        """Return when the Job closes the connection."""
        lanes, splitter, incoming = self._lanes, wire.Splitter(), select.poll()
        incoming.register(self._connection, select.POLLIN)
        hurry_at = 0.0
        while data := self._connection.recv(_READ_BYTES):
            if not self._is_behind():
                hurry_at = time.monotonic() + _PATIENCE_SECONDS
            for message in jsontext.loads(splitter.feed(data)):
                self._take(*message)
            lanes.pass_on()
            if self._is_behind():
                left = hurry_at - time.monotonic()
                if left <= 0 or not incoming.poll(left * 1000):
                    lanes.hurry()

    def _is_behind(self) -> bool:
        """Say whether a call that blocks could now hold up another, or its reply."""
        # In this order, as a lane leaves its reply before it wakes the next.
        return bool(self._lanes.waiting or self._outbox)

    def _take(self, call: int, op: str, key: int, payload: Any, digest: str | None) -> None:
        lanes, blob = self._lanes, self._blobs[digest] if digest else None
        if op in ("act", "page"):
            self._ask_host(call, op, key, *payload)
        elif op == "check":
            self._run_anywhere(call, key, checks.run, self._checks[payload[0]], payload[1], blob)
        elif op == "open":
            self._trials[key] = lanes.take(), _context_for(key), self._new_host()
            self._ask_host(call, op, key, self._apps[payload[0]], payload[1], blob)
        elif op == "snapshot":
            self._ask_host(call, op, key, blob)
        elif op == "release":
            if key in self._trials:
                lane, context, host = self._trials.pop(key)
                lanes.give_back(lane, partial(context.run, host.release))
        elif op == "vet":
            self._run_anywhere(call, key, snapshots.take_untrusted, payload, blob)
        elif op == "share":
            self._blobs[payload[0]] = payload[1].encode()
        elif op == "forget":
            del self._blobs[payload]
        elif op == "load":
            self._reply(call, self._load, payload)
        elif op == "ping":
            self._reply(call, lambda: None)

    def _ask_host(self, call: int, op: str, key: int, *arguments: Any) -> None:
        lane, context, host = self._trials[key]
        work = partial(context.run, self._reply, call, getattr(host, op), *arguments)
        self._lanes.put(lane, work)

    def _run_anywhere(self, call: int, key: int, *work: Any) -> None:
        self._lanes.waiting.append(partial(_context_for(key).run, self._reply, call, *work))

    def _load(self, program: dict[str, Any]) -> None:
        path = [str(Path(entry).absolute()) for entry in program["path"]]
        sys.path[:] = dict.fromkeys(path + sys.path)
        unpickler = _Unpickler(io.BytesIO(base64.b64decode(program["pickle"])))
        unpickler.files = program["files"]
        self._apps, self._checks = unpickler.load()
        for module in program.get("plug_ins", ()):
            unpickler.find_class(module, "__name__")
        if any(self._apps):
            from plural_runner.runtime.worker.host import AppHost

            self._new_host = AppHost
        gc.freeze()

    def _reply(self, call: int, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            line = values.encode((call, function(*arguments), None))
        except BaseException as error:
            fault = self._describe(error).encode(errors="backslashreplace").decode()
            line = jsontext.dumps([call, None, fault])
        self._outbox.append(line)
        if len(self._outbox) >= _ENOUGH_REPLIES:
            self._flush()

    def _flush(self) -> None:
        with self._sending, contextlib.suppress(ConnectionError):
            if lines := [self._outbox.popleft() for _ in range(len(self._outbox))]:
                self._connection.sendall(wire.joined(lines))

    def _describe(self, error: BaseException) -> str:
        from plural_runner.definitions import blame

        if isinstance(error, NotJSONError):
            return f"what it returned {error}. Use text, numbers, lists and dicts."
        try:
            output.log(blame.their_traceback(error))
            return blame.describe(error, self._root)
        except Exception:
            return type(error).__name__


def _context_for(key: int) -> contextvars.Context:
    """Start from what the team's modules set on import, and pass nothing on to the next Trial."""
    context = contextvars.copy_context()
    context.run(decimal.setcontext, decimal.getcontext().copy())
    context.run(output.owner.set, key)
    return context


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[-1]))
    connection.set_inheritable(False)
    # A child that an App forks must not reply in its place.
    os.register_at_fork(after_in_child=connection.close)
    os.environ[WORKER_VARIABLE] = "1"
    output.install()
    # Woken threads then wait their turn, instead of pushing aside the one that has the
    # interpreter's lock, or the Job as it sends a batch.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    faulthandler.enable(all_threads=False)
    # Parsing a large State makes many objects and no cycles. Lanes collect after Trials instead.
    gc.set_threshold(500_000)
    with contextlib.suppress(ConnectionError):
        Server(connection).serve()
    os.killpg(0, signal.SIGKILL)

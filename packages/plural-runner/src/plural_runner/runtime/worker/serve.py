"""Take the Job's calls and run each Trial's on a thread of its own.

Both ways, a message is one line of JSON, and lines that are ready together are sent together:

    [CALL, OP, KEY, PAYLOAD, BLOB]      KEY names a Trial or check; BLOB is a digest or null
    [CALL, VALUE, FAULT]                a call numbered 0 gets no reply
"""

import base64
import contextlib
import faulthandler
import gc
import io
import os
import pickle
import queue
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
from plural_runner.runtime.worker import WORKER_VARIABLE, checks, output, snapshots
from plural_runner.runtime.worker.lanes import Lane, Lanes


class _Unpickler(pickle.Unpickler):
    files: dict[str, str]

    def find_class(self, module: str, name: str) -> Any:
        if module in self.files:
            root.import_file(module, str(Path(self.files[module]).absolute()))
        return super().find_class(module, name)


class Server:
    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._lanes = Lanes()
        self._trials: dict[int, tuple[Lane, Any]] = {}
        self._blobs: dict[str, bytes] = {}
        self._root = Path.cwd()
        self._apps: list[Any] = []
        self._checks: list[Any] = []
        self._new_host: Callable[[], Any] = object

    def take(self, call: int, op: str, key: int, payload: Any, digest: str | None) -> None:
        blob = self._blobs[digest] if digest else None
        if op == "act":
            lane, host = self._trials[key]
            lane.put(partial(self._reply, call, key, host.act, *payload))
        elif op == "check":
            check, episode = self._checks[payload[0]], payload[1]
            self._lanes.run_soon(partial(self._reply, call, key, checks.run, check, episode, blob))
        elif op == "open":
            lane, host = self._trials[key] = self._lanes.take(), self._new_host()
            apps, task = self._apps[payload[0]], payload[1]
            lane.put(partial(self._reply, call, key, host.open, apps, task, blob))
        elif op == "snapshot":
            lane, host = self._trials[key]
            lane.put(partial(self._reply, call, key, host.snapshot, blob))
        elif op == "release":
            if key in self._trials:
                lane, host = self._trials.pop(key)
                lane.put(host.release)
                lane.give_back()
        elif op == "page":
            lane, host = self._trials[key]
            lane.put(partial(self._reply, call, key, host.page, *payload))
        elif op == "vet":
            work = partial(self._reply, call, key, snapshots.take_untrusted, payload, blob)
            self._lanes.run_soon(work)
        elif op == "share":
            self._blobs[payload[0]] = payload[1].encode()
        elif op == "forget":
            del self._blobs[payload]
        elif op == "load":
            self._reply(call, key, self._load, payload)
        elif op == "ping":
            self._reply(call, key, time.process_time)

    def _load(self, program: dict[str, Any]) -> None:
        path = [str(Path(entry).absolute()) for entry in program["path"]]
        sys.path[:] = dict.fromkeys(path + sys.path)
        unpickler = _Unpickler(io.BytesIO(base64.b64decode(program["pickle"])))
        unpickler.files = program["files"]
        self._apps, self._checks = unpickler.load()
        if any(self._apps):
            from plural_runner.runtime.worker.host import AppHost

            self._new_host = AppHost
        gc.freeze()

    def _reply(self, call: int, key: int, function: Callable[..., Any], *arguments: Any) -> None:
        output.owner.set(key)
        try:
            line = values.encode([call, function(*arguments), None])
        except BaseException as error:
            fault = self._describe(error).encode(errors="backslashreplace").decode()
            line = jsontext.dumps([call, None, fault])
        self._send(line)

    def _describe(self, error: BaseException) -> str:
        from plural_runner.definitions import blame

        if isinstance(error, NotJSONError):
            return f"what it returned {error}. Use text, numbers, lists and dicts."
        try:
            output.log(blame.their_traceback(error))
            return blame.describe(error, self._root)
        except Exception:
            return type(error).__name__


def serve(connection: socket.socket) -> None:
    """Return when the Job closes *connection*."""
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def write() -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                lines = [outbox.get()]
                while not outbox.empty():
                    lines.append(outbox.get())
                connection.sendall(b"\n".join(lines) + b"\n")

    threading.Thread(target=write, daemon=True).start()
    server = Server(outbox.put)
    for line in connection.makefile("rb", 1 << 18):
        server.take(*jsontext.loads(line))


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[-1]))
    connection.set_inheritable(False)
    os.environ[WORKER_VARIABLE] = "1"
    output.install()
    # Woken threads then wait their turn, instead of pushing aside the one that has the
    # interpreter's lock, or the Job as it sends a batch.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    faulthandler.enable(all_threads=False)
    # Parsing a large State makes many objects and no cycles; collecting often would only slow it.
    gc.set_threshold(500_000)
    with contextlib.suppress(ConnectionError):
        serve(connection)
    os.killpg(0, signal.SIGKILL)

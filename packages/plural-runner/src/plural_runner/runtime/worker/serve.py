"""Take the Job's calls and run each Trial's on a thread of its own.

Both ways, a message is one line of JSON, and lines that are ready together are sent together:

    [CALL, OP, KEY, PAYLOAD, BLOB]      KEY names a Trial's Apps; BLOB is a digest or null
    [CALL, VALUE, FAULT, OUTPUT]        a call numbered 0 gets no reply
"""

import base64
import io
import os
import pickle
import queue
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from plural.protocol import jsontext
from plural.protocol.errors import NotJSONError
from plural_runner.definitions import blame, root, values
from plural_runner.runtime.worker import WORKER_VARIABLE, checks, output
from plural_runner.runtime.worker.lanes import Lane, Lanes


class _Unpickler(pickle.Unpickler):
    files: dict[str, str]

    def find_class(self, module: str, name: str) -> Any:
        if module in self.files:
            root.import_file(module, self.files[module])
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

    def take(self, call: int, op: str, key: int, payload: Any, digest: str | None) -> None:
        blob = self._blobs[digest] if digest else None
        if op == "act":
            lane, host = self._trials[key]
            lane.put(partial(self._reply, call, host.act, *payload))
        elif op == "check":
            check, episode = payload
            work = partial(self._reply, call, checks.run, self._checks[check], episode, blob)
            self._lanes.run_once(work)
        elif op == "open":
            from plural_runner.runtime.worker.host import AppHost

            lane, host = self._trials[key] = self._lanes.take(), AppHost()
            lane.put(
                partial(self._reply, call, host.open, self._apps[payload[0]], payload[1], blob)
            )
        elif op == "snapshot":
            lane, host = self._trials[key]
            lane.put(partial(self._reply, call, host.snapshot, blob))
        elif op == "release":
            lane, host = self._trials.pop(key)
            lane.put(host.release)
            lane.give_back()
        elif op == "share":
            self._blobs[payload[0]] = payload[1].encode()
        elif op == "forget":
            del self._blobs[payload]
        elif op == "load":
            self._reply(call, self._load, payload)
        elif op == "ping":
            self._reply(call, bool)

    def _load(self, program: dict[str, Any]) -> None:
        sys.path[:] = program["path"]
        self._root = Path(program["root"])
        unpickler = _Unpickler(io.BytesIO(base64.b64decode(program["pickle"])))
        unpickler.files = program["files"]
        self._apps, self._checks = unpickler.load()

    def _reply(self, call: int, function: Callable[..., Any], *arguments: Any) -> None:
        printed = output.capture()
        try:
            line = values.encode([call, function(*arguments), None, printed.text()])
        except BaseException as error:
            if isinstance(error, NotJSONError):
                fault = f"what it returned {error}. Use text, numbers, lists and dicts."
            else:
                fault = blame.describe(error, self._root)
                printed.add(blame.their_traceback(error))
            line = jsontext.dumps([call, None, output.encodable(fault), printed.text()])
        self._send(line)


def serve(connection: socket.socket) -> None:
    """Return when the Job closes *connection*."""
    os.environ[WORKER_VARIABLE] = "1"
    output.install()
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def write() -> None:
        while True:
            lines = [outbox.get()]
            while not outbox.empty():
                lines.append(outbox.get())
            connection.sendall(b"\n".join(lines) + b"\n")

    threading.Thread(target=write, daemon=True).start()
    server = Server(outbox.put)
    for line in connection.makefile("rb", 1 << 18):
        server.take(*jsontext.loads(line))

"""A worker process on this machine, without the Job's keys, and the lines that lead to it."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from plural.protocol.limits import MIB
from plural.protocol.signing import KEY_PREFIX

# -P: a project's own file must not stand in for a library at start-up.
WORKER_COMMAND = (sys.executable, "-P", "-u", "-m", "plural_runner.runtime.worker")

_KEEPER_COMMAND = (sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")))
_KEY_NAME = re.compile(r"^PLURAL_.*KEY|(SIGNING|API)_?KEY|(API|AUTH)_?TOKEN", re.IGNORECASE)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEFAULT_MEMORY_MB = 4096
_DYING_SECONDS = 2
# All that a pipe holds, so that a read never splits a write.
_PIPE_BYTES = 64 * 1024


class Ending(NamedTuple):
    cause: str
    # No Trial can have brought it about, as when a machine is lost.
    from_outside: bool = False


class Listener(Protocol):
    def received(self, data: bytes) -> None: ...

    def printed(self, data: bytes) -> None:
        """What a call printed arrives before its reply."""

    def closed(self) -> None: ...


class Process(Protocol):
    """A worker, wherever it runs. It is made with its `Listener`."""

    def write(self, data: bytes) -> None: ...

    async def place(self, files: dict[str, str]) -> dict[str, str]:
        """Return the paths at which the worker finds a Task's *files*."""

    async def end(self) -> Ending:
        """Kill whatever still runs. Call this once."""


def worker_environment(
    environment: Mapping[str, str], *, secrets: Collection[str], passed: Collection[str]
) -> dict[str, str]:
    """Leave out the Agents' *secrets* and anything else that looks like a signing or API key."""

    def is_key(name: str, value: str) -> bool:
        return bool(_KEY_NAME.search(name)) or KEY_PREFIX in value

    return {
        name: value
        for name, value in environment.items()
        if name not in secrets and (name in passed or not is_key(name, value))
    }


def default_memory_mb() -> int:
    """At most half of what this machine or container has."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(_DEFAULT_MEMORY_MB, min(sizes) // MIB // 2)


class LocalProcess(asyncio.Protocol):
    """Runs *command* under a keeper, with its socket's number as the last argument.

    The keeper is started *through* another command if one is given, and it removes the folder
    *scratch* when the worker ends.
    """

    def __init__(
        self,
        listener: Listener,
        *,
        root: Path,
        environment: Mapping[str, str],
        memory_mb: int | None,
        command: Sequence[str] = WORKER_COMMAND,
        inherited: Sequence[int] = (),
        scratch: Path | None = None,
        through: Sequence[str] = (),
    ) -> None:
        self._listener, self._loop = listener, asyncio.get_running_loop()
        self._memory_mb = int(memory_mb or default_memory_mb())
        self._transport: asyncio.WriteTransport | None = None
        self._unsent = b""
        self._hung_up = False
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._socket.close)
            number = str(theirs.fileno())
            self._keeper = subprocess.Popen(
                [
                    *through,
                    *_KEEPER_COMMAND,
                    str(self._memory_mb),
                    str(scratch or ""),
                    number,
                    *command,
                    number,
                ],
                cwd=root,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(theirs.fileno(), *inherited),
                start_new_session=True,
                bufsize=0,
            )
            on_failure.pop_all()
        self._output = cast(socket.SocketIO, self._keeper.stderr)
        os.set_blocking(self._output.fileno(), False)
        self._loop.add_reader(self._output, self._read_output)
        self._socket.setblocking(False)
        self._connecting = self._loop.create_task(
            self._loop.create_unix_connection(lambda: self, sock=self._socket)
        )

    def write(self, data: bytes) -> None:
        if self._transport is None:
            # Sent at once if it fits, so that the worker loads while the Job does its own imports.
            self._unsent += data
            with contextlib.suppress(OSError):
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        elif not self._transport.is_closing():
            self._transport.write(data)

    async def place(self, files: dict[str, str]) -> dict[str, str]:
        return files

    async def end(self) -> Ending:
        transport, _ = await self._connecting
        keeper = self._keeper
        assert keeper.stdin and keeper.stdout
        report = asyncio.StreamReader()
        await self._loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(report), keeper.stdout
        )
        reading = self._loop.create_task(report.read())
        if self._hung_up:
            # It is dying, and killing it would hide why.
            await asyncio.wait([reading], timeout=_DYING_SECONDS)
        # Closing isn't enough, as a process that was forked from this one holds the pipe too.
        with keeper.stdin, contextlib.suppress(BrokenPipeError):
            keeper.stdin.write(b"end")
        status = (await reading).decode()
        await asyncio.to_thread(keeper.wait)
        self._read_output()
        self._loop.remove_reader(self._output)
        self._output.close()
        transport.abort()
        return self._ending(status)

    def _ending(self, status: str) -> Ending:
        if status == "memory":
            limit = f"its limit of {self._memory_mb:,} MB (the Runtime's memory_mb)"
            return Ending(f"the worker process used more memory than {limit}")
        if not status:
            return Ending("the worker process stopped answering")
        # bubblewrap reports a signal as a shell does.
        code = int(status)
        number = code - 128 if 128 < code < 160 else -code
        if number <= 0:
            return Ending(f"the worker process exited with code {code}")
        name = signal.strsignal(number)
        return Ending(f"the worker process was killed by signal {number} ({name})")

    def _read_output(self) -> None:
        if data := self._output.read(_PIPE_BYTES):
            self._listener.printed(data)
        elif data is not None:
            self._loop.remove_reader(self._output)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        self.write(self._unsent)
        self._unsent = b""

    def data_received(self, data: bytes) -> None:
        self._read_output()
        self._listener.received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._hung_up = True
        self._listener.closed()

"""The Job's end of a worker on a Ray node."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from plural.protocol.limits import MIB
from plural_runner.runtime.interface import DisplacedError, RuntimeFaultError
from plural_runner.runtime.process import Ending, Listener

_CHUNK_BYTES = 8 * MIB
_ENDING_SECONDS = 30
_RECHECK_SECONDS = 3
_LOST = "the Ray node or actor that held the worker was lost"


class RemoteProcess:
    """Speaks to the `Relay` *actor*, once *started* says that its worker runs.

    Until then it calls *find_room*, which raises `RuntimeFaultError` if the wait is hopeless.
    """

    def __init__(
        self, listener: Listener, actor: Any, started: Any, find_room: Callable[[], object]
    ) -> None:
        self._listener, self._actor, self._find_room = listener, actor, find_room
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._uploads: dict[str, asyncio.Task[str]] = {}
        self._is_running = False
        self._ending = Ending("the worker process didn't start")
        self._relaying = asyncio.create_task(self._relay(started))

    def write(self, data: bytes) -> None:
        self._unsent.put_nowait(data)

    async def place(self, files: dict[str, str]) -> dict[str, str]:
        for path in files.values():
            if path not in self._uploads:
                self._uploads[path] = asyncio.create_task(self._upload(path, len(self._uploads)))
        return {name: await asyncio.shield(self._uploads[path]) for name, path in files.items()}

    async def end(self) -> Ending:
        self._relaying.cancel()
        if self._is_running:
            self._ending = Ending(_LOST, from_outside=True)
            with contextlib.suppress(RayError, TimeoutError):
                async with asyncio.timeout(_ENDING_SECONDS):
                    self._ending, printed = await self._actor.end.remote()
                self._listener.printed(printed)
        ray.kill(self._actor)
        return self._ending

    async def _relay(self, started: Any) -> None:
        try:
            await self._wait_for_a_place(started)
            self._is_running = True
            async with asyncio.TaskGroup() as both_ways:
                both_ways.create_task(self._send())
                both_ways.create_task(self._receive())
        except* RuntimeFaultError as failures:
            self._ending = Ending(str(failures.exceptions[0]).removesuffix("."))
            self._listener.closed()
        except* RayError as failures:
            why = str(failures.exceptions[0]).strip().splitlines()[-1]
            cause = _LOST if self._is_running else f"{_LOST} ({why})"
            self._ending = Ending(cause, from_outside=True)
            self._is_running = False
            self._listener.closed()

    async def _wait_for_a_place(self, started: Any) -> None:
        placed = asyncio.ensure_future(started)
        try:
            while not (await asyncio.wait([placed], timeout=_RECHECK_SECONDS))[0]:
                self._find_room()
            placed.result()
        finally:
            placed.cancel()

    async def _send(self) -> None:
        """One call at a time, as Ray may reorder the calls of an async actor."""
        while True:
            parts = [await self._unsent.get()]
            while not self._unsent.empty():
                parts.append(self._unsent.get_nowait())
            await self._actor.write.remote(b"".join(parts))

    async def _receive(self) -> None:
        closed = False
        while not closed:
            printed, received, closed = await self._actor.collect.remote()
            if printed:
                self._listener.printed(printed)
            self._listener.received(received)
        self._listener.closed()

    async def _upload(self, path: str, number: int) -> str:
        try:
            with Path(path).open("rb") as file:
                while True:
                    chunk = await asyncio.to_thread(file.read, _CHUNK_BYTES)
                    name = f"{number}/{Path(path).name}"
                    placed: str = await self._actor.append.remote(name, chunk)
                    if len(chunk) < _CHUNK_BYTES:
                        return placed
        except OSError as error:
            raise RuntimeFaultError(f"The Task's file {path} can't be sent: {error}") from None
        except RayError:
            raise DisplacedError(_LOST, suspect=False) from None

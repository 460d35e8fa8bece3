"""A sandbox for each Trial, and ordinary workers outside for the Verifiers.

Only JSON comes out of a sandbox, in replies of a bounded size, and each is checked for its shape.
No other Trial's State goes in, so a large State is compared with its base outside.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from attrs import evolve

from plural.protocol import jsontext, limits
from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.root import project_root
from plural_runner.runtime.interface import (
    Blob,
    Checked,
    Program,
    RuntimeFaultError,
    Setup,
    Snapshot,
)
from plural_runner.runtime.pool import Crew, Pool, WorkerHost
from plural_runner.runtime.process import Listener, LocalProcess
from plural_runner.runtime.proxy import Worker
from plural_runner.runtime.sandbox import cargo
from plural_runner.runtime.sandbox.walls import HOME, Walls
from plural_runner.runtime.worker import OBSERVATION_BYTES

_REPLY_BYTES = OBSERVATION_BYTES + 1024
_PAGE_CHARS = limits.MIB // 2
_STATE_CHARS = 64 * limits.MIB


class Sandboxes:
    def __init__(
        self,
        runtime: Runtime,
        program: Program,
        passed: Mapping[str, str],
        start_verifiers: Callable[[], Pool],
    ) -> None:
        grading = cargo.Grading(program)
        self._walls = Walls(runtime, [*_private(grading)])
        self._environment = self._walls.environment(passed)
        self._cargo = [cargo.pack(apps, grading) if apps else None for apps in program.apps]
        self._crew = Crew()
        self._starting = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self._verifiers = start_verifiers()

    async def ready(self) -> None:
        for load in {each["pickle"]: each for each in self._cargo if each}.values():
            try:
                (await self._start(load, {})).leave()
            except RuntimeFaultError as fault:
                raise InputError(
                    f"A sandbox can't run this Job's Apps. {fault} {one_line(fault.output, 500)}\n"
                    "It needs bubblewrap 0.8 or later and leave to make namespaces, and it sees "
                    "only installed libraries."
                ) from None
        await self._verifiers.ready()

    async def open(self, setup: Setup, *, alone: bool) -> "SandboxHost":
        files, load = setup.task["files"], self._cargo[setup.apps]
        assert load
        host = SandboxHost(await self._start(load, files), setup.call_seconds, self._verifiers)
        inside = {name: f"{HOME}/{name}" for name in files}
        await host.reset(evolve(setup, apps=0, task=setup.task | {"files": inside}))
        return host

    async def check(
        self, check: int, episode: dict[str, Any], base: Blob | None, seconds: float
    ) -> Checked:
        return await self._verifiers.check(check, episode, base, seconds)

    async def stop(self) -> None:
        await asyncio.gather(self._crew.stop(), self._verifiers.stop())

    async def _start(self, load: dict[str, Any], files: dict[str, str]) -> Worker:
        def launch(listener: Listener) -> LocalProcess:
            opened: list[int] = []
            try:
                return LocalProcess(
                    listener,
                    root=Path("/"),
                    environment=self._environment,
                    memory_mb=self._walls.memory_mb,
                    command=self._walls.command(files, opened),
                    inherited=opened,
                )
            finally:
                for descriptor in opened:
                    os.close(descriptor)

        async with self._starting:
            worker = self._crew.add(_Untrusted(launch, load, log=None, exclusive=True))
            worker.users = 1
            try:
                await worker.loaded
            except RuntimeFaultError as fault:
                raise RuntimeFaultError(str(fault), str(worker.logs.stray)) from None
        return worker


class _Untrusted(Worker):
    def _parse(self, replies: bytes) -> Any:
        if len(self._splitter.unfinished) > _REPLY_BYTES:
            raise ValueError("The reply is too long.")
        found = jsontext.parse(replies, what="It", limit=_REPLY_BYTES, nesting=limits.NESTING + 3)
        for reply in found:
            match reply:
                case [int(), _, None | str()]:
                    continue
            raise ValueError("That isn't a reply.")
        return found


class SandboxHost(WorkerHost):
    def __init__(self, worker: Worker, seconds: float, outside: Pool) -> None:
        super().__init__(worker, seconds)
        self._outside = outside

    async def snapshot(self, base: Blob | None) -> Snapshot:
        what, pages = "Reading the State", list[str]()
        while not pages or len(pages[-1]) == _PAGE_CHARS:
            if (start := len(pages) * _PAGE_CHARS) >= _STATE_CHARS:
                raise RuntimeFaultError(f"{what} failed: it is over {_STATE_CHARS:,} characters.")
            pages.append(await self._call("page", [start, _PAGE_CHARS], what))
        fields, _ = await self._outside.run("vet", "".join(pages), what, base, self._seconds)
        return Snapshot(*fields)

    async def _call(self, op: str, payload: Any, what: str, blob: Blob | None = None) -> Any:
        value = await super()._call(op, payload, what, blob)
        match op, value:
            case ("open", [_, bool()]) | ("act", [_, bool(), bool()]) | ("page", str()):
                return value
        raise RuntimeFaultError(f"{what} failed: the sandbox's reply has the wrong shape.")


def _private(grading: cargo.Grading) -> Iterator[Path]:
    # Containers often keep the repository around a project in /usr/src.
    yield from (project_root(), Path.home(), Path("/usr/src"), Path("/usr/local/src"))
    for name, value in os.environ.items():
        if name.startswith("XDG_") and name.endswith("_HOME"):
            yield Path(value)
    for name, module in list(sys.modules.items()):
        if "." not in name and isinstance(module, ModuleType) and grading.is_private(name):
            found = vars(module)
            files = [found.get("__file__"), found.get("__cached__"), *found.get("__path__", ())]
            yield from (Path(file) for file in files if file)

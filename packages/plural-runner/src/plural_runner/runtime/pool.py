"""A few reused workers, shared by all of a Job's Trials."""

import asyncio
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from plural.protocol.errors import InputError
from plural_runner.runtime.interface import (
    MOST_DISPLACEMENTS,
    Acted,
    Blob,
    Checked,
    DisplacedError,
    RuntimeFaultError,
    Setup,
    Snapshot,
)
from plural_runner.runtime.printed import Printed
from plural_runner.runtime.process import Listener, Process
from plural_runner.runtime.proxy import Worker

_MOST_ALONE = 8
# Quick calls are cheapest batched on one worker; they spread once it has been busy this long.
_SPREAD_AFTER_SECONDS = 0.05
# A worker that takes longer to start, as on a full cluster, is passed over until it has.
_STARTING_SECONDS = 5

_keys = itertools.count(1)


class Launch(Protocol):
    def __call__(self, listener: Listener, *, alone: bool) -> Process: ...


class Crew:
    """Keeps track of workers, so that none is left running."""

    def __init__(self) -> None:
        self._workers: set[Worker] = set()

    def add(self, worker: Worker) -> Worker:
        self._workers.add(worker)
        worker.gone.add_done_callback(lambda _: self._workers.discard(worker))
        return worker

    async def stop(self) -> None:
        for worker in self._workers:
            worker.end()
        if self._workers:
            await asyncio.wait([worker.gone for worker in self._workers])


class Pool:
    # A short Job of quick calls is over sooner on one worker than another can start.
    _gathering_seconds = 1

    def __init__(
        self, launch: Launch, program: dict[str, Any], *, size: int, log: Path | None
    ) -> None:
        self._launch, self._program, self._size, self._log = launch, program, size, log
        self._shared: list[Worker] = []
        self._crew = Crew()
        self._alone = asyncio.Semaphore(_MOST_ALONE)
        self._spreads_at = time.monotonic() + self._gathering_seconds
        try:
            self._first = self._pick(spread=False)
        except RuntimeFaultError as fault:
            raise InputError(str(fault)) from None

    async def ready(self) -> None:
        try:
            await asyncio.shield(self._first.loaded)
        except (RuntimeFaultError, DisplacedError) as fault:
            raise InputError(
                f"A worker process can't run this Job's Apps and Verifiers. {fault}\n"
                "Workers import their modules again, without signing and API keys; "
                "pass a key that they need with the Runtime's env."
            ) from None

    async def open(self, setup: Setup, *, alone: bool) -> "WorkerHost":
        spread = time.monotonic() >= self._spreads_at
        host = WorkerHost(await self._join(alone=alone, spread=spread), setup.call_seconds)
        await host.reset(setup)
        return host

    async def check(
        self, check: int, episode: dict[str, Any], base: Blob | None, seconds: float
    ) -> Checked:
        value, output = await self.run("check", [check, episode], "The check", base, seconds)
        return Checked(value[0], value[1], value[2], output)

    async def run(
        self, op: str, payload: Any, what: str, blob: Blob | None, seconds: float
    ) -> tuple[Any, str]:
        """Make a call that is safe to repeat, and return its value and what it printed."""
        displacements = 0
        while True:
            printed = Printed()
            try:
                worker, key = await self._join(alone=displacements > 0, spread=False), next(_keys)
                worker.logs.by_key[key] = printed
                try:
                    call = worker.call(op, key, payload, what=what, seconds=seconds, blob=blob)
                    return await call, str(printed)
                finally:
                    del worker.logs.by_key[key]
                    worker.leave()
            except RuntimeFaultError as fault:
                raise RuntimeFaultError(str(fault), str(printed)) from None
            except DisplacedError as lost:
                if (displacements := displacements + 1) > MOST_DISPLACEMENTS:
                    raise RuntimeFaultError(f"{what} failed: {lost}.") from None

    async def stop(self) -> None:
        await self._crew.stop()

    async def _join(self, *, alone: bool, spread: bool) -> Worker:
        """Return a worker that has loaded the program. The caller must leave it."""
        while True:
            worker = await self._start_alone() if alone else self._pick(spread)
            worker.users += 1
            try:
                if not worker.loaded.done():
                    await asyncio.wait([worker.loaded], timeout=None if alone else 1)
                if worker.loaded.done():
                    worker.loaded.result()
                    return worker
            except BaseException:
                worker.leave()
                raise
            worker.leave()

    def _pick(self, spread: bool) -> Worker:
        if self._shared and not spread:
            first = self._shared[0]
            if not (first.lost or first.retired) and first.busy_for() < _SPREAD_AFTER_SECONDS:
                return first
        self._shared = [worker for worker in self._shared if not (worker.lost or worker.retired)]
        well = [worker for worker in self._shared if not worker.stalled]
        prompt = [w for w in well if w.loaded.done() or w.busy_for() < _STARTING_SECONDS]
        idlest = min(prompt or well, key=lambda worker: worker.users, default=None)
        if idlest is None or (idlest.users and len(well) < self._size and well[0].loaded.done()):
            self._shared.append(self._start(alone=False))
            return self._shared[-1]
        return idlest

    async def _start_alone(self) -> Worker:
        await self._alone.acquire()
        try:
            worker = self._start(alone=True)
        except BaseException:
            self._alone.release()
            raise
        worker.gone.add_done_callback(lambda _: self._alone.release())
        return worker

    def _start(self, *, alone: bool) -> Worker:
        launch: Callable[[Listener], Process] = functools.partial(self._launch, alone=alone)
        return self._crew.add(Worker(launch, self._program, log=self._log, exclusive=alone))


class WorkerHost:
    """One Trial's Apps in a worker, which it leaves when it is released."""

    first_observation: Any = None
    terminated = False

    def __init__(self, worker: Worker, seconds: float) -> None:
        self._worker, self._key, self._seconds = worker, next(_keys), seconds
        self._printed = worker.logs.by_key[self._key] = Printed()

    @property
    def output(self) -> str:
        return str(self._printed)

    async def reset(self, setup: Setup) -> None:
        """Release the host if this fails."""
        try:
            task = setup.task
            if task["files"]:
                task = task | {"files": await self._worker.process.place(task["files"])}
            self.first_observation, self.terminated = await self._call(
                "open", [setup.apps, task], "The App's reset", setup.initial_state
            )
        except BaseException as error:
            self.release()
            if isinstance(error, RuntimeFaultError):
                error.output = self.output
            raise

    async def act(self, name: str, arguments: dict[str, Any]) -> Acted:
        return Acted(*await self._call("act", [name, arguments], f'Action "{name}"'))

    async def snapshot(self, base: Blob | None) -> Snapshot:
        return Snapshot(*await self._call("snapshot", None, "Reading the State", base))

    def release(self) -> None:
        del self._worker.logs.by_key[self._key]
        self._worker.tell("release", self._key)
        self._worker.leave()

    def _call(self, op: str, payload: Any, what: str, blob: Blob | None = None) -> Any:
        return self._worker.call(
            op, self._key, payload, what=what, seconds=self._seconds, blob=blob
        )

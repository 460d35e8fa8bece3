"""A few reused workers, shared by all of a Job's Trials."""

import asyncio
import itertools
import os
from collections.abc import Callable
from typing import Any

from plural.protocol.errors import InputError
from plural_runner.runtime.interface import (
    Acted,
    Blob,
    Checked,
    DisplacedError,
    RuntimeFaultError,
    Setup,
    Snapshot,
)
from plural_runner.runtime.process import WorkerProcess
from plural_runner.runtime.proxy import Worker
from plural_runner.runtime.worker.output import LIMIT_CHARS

MOST_WORKERS = 8
# Quick checks are cheapest batched on one worker; they spread once it has been busy this long.
_SPREAD_AFTER_SECONDS = 0.05


class Pool:
    def __init__(self, launch: Callable[[], WorkerProcess], program: dict[str, Any]) -> None:
        self._launch, self._program = launch, program
        self._size = min(os.cpu_count() or 1, MOST_WORKERS)
        self._shared: list[Worker] = []
        self._all: set[Worker] = set()
        self._alone = asyncio.Semaphore(MOST_WORKERS)
        self._keys = itertools.count(1)
        self._first = self._pick(spread=False)

    async def ready(self) -> None:
        try:
            await self._first.loaded
        except RuntimeFaultError as fault:
            raise InputError(
                f"A worker process can't run this Job's Apps and Verifiers. {fault}\n"
                "Workers import their modules again, without signing and API keys; "
                "pass a key that they need with the Runtime's env."
            ) from None

    async def open(self, setup: Setup, *, alone: bool) -> "PooledHost":
        worker, leave = await self._join(alone=alone, spread=True)
        host = PooledHost(worker, next(self._keys), setup.call_seconds, leave)
        try:
            await host.reset(setup)
        except BaseException:
            host.release()
            raise
        return host

    async def check(
        self, check: int, episode: dict[str, Any], base: Blob | None, seconds: float
    ) -> Checked:
        alone = False
        while True:
            try:
                worker, leave = await self._join(alone=alone, spread=False)
                try:
                    (score, evidence, metrics), output = await worker.call(
                        "check", 0, [check, episode], what="The check", seconds=seconds, blob=base
                    )
                finally:
                    leave()
                return Checked(score, evidence, metrics, output)
            except DisplacedError as lost:
                if alone:
                    raise RuntimeFaultError(f"The check failed: {lost}.") from None
                alone = True

    async def stop(self) -> None:
        for worker in list(self._all):
            worker.end()

    async def _join(self, *, alone: bool, spread: bool) -> tuple[Worker, Callable[[], None]]:
        """Return a worker that has loaded the program, and the way to leave it."""
        if alone:
            await self._alone.acquire()
            worker = self._start()
            leave: Callable[[], None] = worker.end
            worker.on_lost.append(self._alone.release)
        else:
            worker = self._pick(spread)
            worker.users += 1
            leave = worker.leave
        try:
            if not worker.loaded.done():
                await asyncio.shield(worker.loaded)
            worker.loaded.result()
        except BaseException:
            leave()
            raise
        return worker, leave

    def _pick(self, spread: bool) -> Worker:
        self._shared = [worker for worker in self._shared if not (worker.lost or worker.retired)]
        well = [worker for worker in self._shared if not worker.stalled]
        if well and not spread and well[0].busy_for() < _SPREAD_AFTER_SECONDS:
            return well[0]
        idlest = min(well, key=lambda worker: worker.users, default=None)
        if idlest is None or (idlest.users and len(well) < self._size and well[0].loaded.done()):
            self._shared.append(self._start())
            return self._shared[-1]
        return idlest

    def _start(self) -> Worker:
        worker = Worker(self._launch(), self._program)
        self._all.add(worker)
        worker.on_lost.append(lambda: self._all.discard(worker))
        return worker


class PooledHost:
    first_observation: Any = None
    terminated = False
    output = ""

    def __init__(self, worker: Worker, key: int, seconds: float, leave: Callable[[], None]) -> None:
        self._worker, self._key, self._seconds, self._leave = worker, key, seconds, leave

    async def reset(self, setup: Setup) -> None:
        self.first_observation, self.terminated = await self._call(
            "open", [setup.apps, setup.task], "The App's reset", setup.initial_state
        )

    async def act(self, name: str, arguments: dict[str, Any]) -> Acted:
        return Acted(*await self._call("act", [name, arguments], f'Action "{name}"'))

    async def snapshot(self, base: Blob | None) -> Snapshot:
        return Snapshot(*await self._call("snapshot", None, "Reading the State", base))

    def release(self) -> None:
        self._worker.tell("release", self._key)
        self._leave()

    async def _call(self, op: str, payload: Any, what: str, blob: Blob | None = None) -> Any:
        value, output = await self._worker.call(
            op, self._key, payload, what=what, seconds=self._seconds, blob=blob
        )
        if output:
            self.output = (self.output + output)[-LIMIT_CHARS:]
        return value

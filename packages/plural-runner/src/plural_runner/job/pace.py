"""How fast one Agent is sent episodes, and when to stop sending it any."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from plural_runner.job.link import Link, NotAcceptedError

# How long a service may answer nothing but 429, to all starts or to one Trial's.
BUSY_SECONDS = 300
# After a 429, concurrency creeps back up, by a quarter, no more often than this.
_RECOVERY_SECONDS = 5
# So many Trials in a row, none ever accepted, are enough even if the service answers pings.
_HOPELESS_TRIALS = 20
# How long a service that has been working may be down, as for a deploy.
OUTAGE_SECONDS = 30


class AgentStoppedError(Exception):
    pass


class Pace:
    """Slots for open episodes, a rate of starts, and the pauses that a 429 asks for."""

    def __init__(self, concurrency: int, rate: float | None, warn: Callable[[str], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._most = self._limit = concurrency
        self._spacing = 1 / rate if rate else 0
        self._warn = warn
        self._open = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._next_start = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._changed_at = 0.0
        self.accepted = 0
        # How often the service has been down, and come back.
        self.recoveries = 0
        self._never_accepted = 0
        self._probe: asyncio.Task[NotAcceptedError | None] | None = None
        self._halt = asyncio.Event()
        self.stopped: str | None = None

    async def take_slot(self, *, retrying: bool = False) -> None:
        """Wait for leave to start. A retry goes first, so that few Trials are half done."""
        if self.stopped:
            raise AgentStoppedError(self.stopped)
        if not self._waiting and self._grant():
            return
        turn = self._loop.create_future()
        (self._waiting.appendleft if retrying else self._waiting.append)(turn)
        self._wake()
        await turn

    def free_slot(self) -> None:
        self._open -= 1
        self._wake()

    def _grant(self) -> bool:
        if self._open >= self._limit or (now := self._loop.time()) < self._next_start:
            return False
        self._open += 1
        self._next_start = now + self._spacing
        return True

    def _wake(self) -> None:
        while self._waiting and (self._waiting[0].done() or self._grant()):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
        if self._waiting and self._open < self._limit:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(
                max(0.001, self._next_start - self._loop.time()), self._wake
            )

    def took_one(self) -> None:
        self.accepted += 1
        if self._limit < self._most and self._loop.time() > self._changed_at + _RECOVERY_SECONDS:
            self._limit = min(self._most, self._limit + 1 + self._limit // 4)
            self._changed_at = self._loop.time()

    def busy(self, seconds: float) -> None:
        """A start got 429 and has freed its slot: the episodes still open are all that fit."""
        self._changed_at = self._loop.time()
        self._limit = max(1, min(self._limit, self._open))
        self._next_start = max(self._next_start, self._changed_at + seconds)

    async def back_off(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._halt.wait(), seconds)

    def overloaded(self, deadline_seconds: float) -> bool:
        """A start waited for its reply to the deadline. Say whether others could be the cause."""
        if crowded := self._open > 1:
            # Finding the limit again costs the Agent a zero, so that is rarely tried.
            self._changed_at = self._loop.time() + 10 * deadline_seconds
            self._limit = max(1, min(self._limit, self._open // 2))
        return crowded

    async def look_into(
        self, failure: NotAcceptedError, link: Link, accepted_before: int, *, patient: bool
    ) -> None:
        """A Trial is out of tries. Stop the Agent if the fault is the service's, not the Task's."""
        self._never_accepted += 1
        if self.stopped or self.accepted > accepted_before:
            return None
        hopeless = not self.accepted and self._never_accepted >= _HOPELESS_TRIALS
        if failure.busy_seconds is not None or (hopeless and failure.for_all):
            return self.stop(str(failure))
        if hopeless or failure.for_all:
            if self._probe is None or self._probe.done():
                seconds = OUTAGE_SECONDS if patient and self.accepted else 0
                self._probe = asyncio.create_task(self._ping_until_well(link, seconds))
            probed = await asyncio.shield(self._probe)
            if probed and (hopeless or probed.for_all) and self.accepted == accepted_before:
                self.stop(str(failure))

    async def _ping_until_well(self, link: Link, seconds: float) -> NotAcceptedError | None:
        give_up, was_down = self._loop.time() + seconds, False
        while True:
            accepted_before = self.accepted
            try:
                await link.ping()
            except NotAcceptedError as failure:
                if not failure.passing or self._loop.time() >= give_up:
                    return failure
                was_down = True
                await asyncio.sleep(1)
                if self.accepted == accepted_before:
                    continue
            self.recoveries += was_down
            return None

    def close(self) -> None:
        if self._probe:
            self._probe.cancel()

    def stop(self, reason: str) -> None:
        if not self.stopped:
            self.stopped = reason
            self._halt.set()
            self._warn(reason)
            for turn in self._waiting:
                if not turn.done():
                    turn.set_exception(AgentStoppedError(reason))
            self._waiting.clear()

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
        self._accepted = 0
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

    def accepted(self) -> None:
        self._accepted += 1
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

    def mark(self) -> int:
        """Return a value for `gave_up_on_trial` that stands for this moment."""
        return self._accepted

    async def gave_up_on_trial(self, failure: NotAcceptedError, link: Link, mark: int) -> None:
        """Stop the Agent if the fault is the whole service's, and not this one Task's."""
        self._never_accepted += 1
        if self.stopped or self._accepted > mark:
            return None
        if failure.busy_seconds is not None:
            self.stop(str(failure))
        elif failure.for_all:
            if not self._accepted and self._never_accepted >= _HOPELESS_TRIALS:
                return self.stop(str(failure))
            if self._probe is None or self._probe.done():
                self._probe = asyncio.create_task(_ping(link))
            probed = await asyncio.shield(self._probe)
            if probed and probed.for_all and self._accepted == mark:
                self.stop(str(failure))

    def stop(self, reason: str) -> None:
        if not self.stopped:
            self.stopped = reason
            self._halt.set()
            self._warn(reason)
            for turn in self._waiting:
                if not turn.done():
                    turn.set_exception(AgentStoppedError(reason))
            self._waiting.clear()


async def _ping(link: Link) -> NotAcceptedError | None:
    try:
        await link.ping()
    except NotAcceptedError as failure:
        return failure
    return None

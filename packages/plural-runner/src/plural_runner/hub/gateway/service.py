"""One replica's gateway: it admits calls, sees each to its end, and settles it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Self

import sqlalchemy as sa
from attrs import Factory, define

from plural.protocol import limits
from plural_runner.hub.database import Database
from plural_runner.hub.gateway import store
from plural_runner.hub.gateway.budget import Demand
from plural_runner.hub.gateway.calls import GatewayError, ModelCall, dead_key
from plural_runner.hub.gateway.messages import Statement
from plural_runner.hub.gateway.options import GatewayOptions
from plural_runner.hub.gateway.relay import RETRIES, Relay, blame
from plural_runner.models.client import Json, ModelClient
from plural_runner.models.errors import ModelError
from plural_runner.models.replies import dig

REQUEST_BYTES = 32 * limits.MIB
# One key's open requests may be this large together, and each counts as at least the second.
_OPEN_BYTES = 2 * REQUEST_BYTES
_LEAST_BYTES = _OPEN_BYTES // 128
_VOUCH_SECONDS = 1
_POLL_SECONDS = 0.05
# How long a revocation waits for replicas to cut their calls and settle them.
_SETTLING_SECONDS = 10

logger = logging.getLogger("plural.hub")


@define
class _Queue:
    """One key's requests at this replica. Only the first in line asks the database."""

    size: int = 0
    turn: asyncio.Lock = Factory(asyncio.Lock)


class Gateway:
    """Use as `async with`."""

    def __init__(self, options: GatewayOptions, database: Database) -> None:
        self.options, self._database = options, database
        self._queues: dict[str, _Queue] = {}
        self._open: dict[int, asyncio.Timeout] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._started_at = time.time()
        self._client = ModelClient(self.options.upstream, self.options.key)
        self._tasks.add(asyncio.create_task(self._keep_vouching()))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    @contextlib.contextmanager
    def room_for(self, key: str, size: int) -> Iterator[None]:
        """Bound the memory that one key's requests take. `start` goes inside the block."""
        queue, size = self._queues.setdefault(key, _Queue()), max(size, _LEAST_BYTES)
        if queue.size + size > _OPEN_BYTES:
            busy = "This key has too many requests open. Send fewer at once."
            raise GatewayError(429, "rate_limit_exceeded", busy, wait=1)
        queue.size += size
        try:
            yield
        finally:
            queue.size -= size
            if not queue.size:
                del self._queues[key]

    async def start(self, key: str, call: ModelCall) -> Relay:
        """Wait until *call* fits the budget, then send it."""
        async with self._queues[key].turn:
            call_id, hold = await self._admit(key, call.demand)
        relay = Relay(call, hold.reply, self._client)
        task = asyncio.create_task(self._see_through(key, call_id, relay))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return relay

    async def models(self, key: str) -> list[Json]:
        if allowed := self.options.models:
            return [_listing(name) for name in allowed]
        try:
            listed = (await self._client.call("/models", retries=RETRIES)).get("data")
        except ModelError as error:
            await self._database.write(store.note_outage, key, str(error))
            raise blame(error)[0] from None
        names = [dig(each, "id") for each in listed] if isinstance(listed, list) else []
        return [_listing(name) for name in names if isinstance(name, str)]

    async def statement(self, key: str) -> Statement:
        """Account for a key that has been revoked."""
        give_up = time.monotonic() + _SETTLING_SECONDS
        while (found := await self._database.read(store.standing, key)).open_calls:
            if time.monotonic() > give_up:
                return Statement(usage=found.usage, outage="The hub lost a call to the gateway.")
            await asyncio.sleep(_POLL_SECONDS)
        restarted = "The hub restarted meanwhile." if self._started_at > found.granted_at else None
        return Statement(usage=found.usage, outage=found.outage or restarted)

    async def _admit(self, key: str, demand: Demand) -> store.Admitted:
        while (answer := await self._database.write(store.admit, key, demand)) == "wait":
            await asyncio.sleep(_POLL_SECONDS)
        if isinstance(answer, store.Admitted):
            return answer
        if answer == "dead":
            raise dead_key()
        spent = "This episode's token budget is spent, or has no room for this prompt."
        raise GatewayError(429, "insufficient_quota", spent)

    async def _see_through(self, key: str, call_id: int, relay: Relay) -> None:
        try:
            async with asyncio.timeout(None) as self._open[call_id]:
                await relay.run()
        except TimeoutError:
            relay.cut_off()
        except BaseException:
            relay.cut_off("The hub stopped in the middle of a call.")
            raise
        finally:
            del self._open[call_id]
            outcome = relay.settlement(self.options)
            if outcome.outage:
                logger.warning("A call through the gateway failed. %s", outcome.outage)
            try:
                await self._database.write(store.settle, key, call_id, outcome)
            except sa.exc.SQLAlchemyError:
                logger.error("The database didn't take the count of a call through the gateway.")
            finally:
                relay.deliver()

    async def _keep_vouching(self) -> None:
        """Keep this replica's calls from counting as lost, and cut those whose key has died."""
        while True:
            await asyncio.sleep(_VOUCH_SECONDS)
            if self._open:
                with contextlib.suppress(sa.exc.SQLAlchemyError):
                    for call_id in await self._database.write(store.vouch_for, list(self._open)):
                        if (patience := self._open.get(call_id)) and not patience.expired():
                            patience.reschedule(0)


def _listing(name: str) -> Json:
    """Only the name: the rest may tell of the team's account."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "gateway"}

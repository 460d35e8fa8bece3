"""The Job's side of the gateway: a key for each execution, and a watch for outages.

A hub can't report the calls that never reached it, so the Job keeps asking whether it is up.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

from plural.protocol import codec, identity
from plural.protocol.errors import PluralError
from plural.protocol.messages import Gateway
from plural_runner.episode.tokens import new_token, token_hash
from plural_runner.hub.client import Client, HubDownError
from plural_runner.hub.gateway import messages
from plural_runner.job.gateway import Account, Grant
from plural_runner.results.records import AgentRecord

T = TypeVar("T")

WATCH_SECONDS = 2
# A hub that is down is given this long to come back, before executions go on without it.
PATIENCE_SECONDS = 30
_REPLY_SECONDS = 20


class HubGateway:
    """Use as `async with`, around the use of an open *client*."""

    def __init__(self, client: Client, warn: Callable[[str], None]) -> None:
        self._client, self._warn = client, warn
        self._warned: set[str] = set()
        # Unknown until the hub has answered.
        self._status: messages.Status | None = None
        self._down_since: float | None = None
        self.failures = 0
        self.last_failure = ""

    async def __aenter__(self) -> Self:
        self._first_look = asyncio.create_task(self._look())
        self._watch = asyncio.create_task(self._keep_watching())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._first_look.cancel()
        self._watch.cancel()
        await asyncio.wait([self._first_look, self._watch])

    async def grant(self, agent: AgentRecord, seconds: float) -> Grant | None:
        await asyncio.shield(self._first_look)
        if (status := self._status) is None:
            return _Withheld(self.last_failure)
        if not status.enabled:
            return None
        url = (status.public_url or self._client.url).rstrip("/") + messages.BASE_PATH
        if identity.is_local_url(url) and not identity.is_local_url(agent.url):
            return self._withhold(
                f'Agent "{agent.name}" is on another machine, and can\'t reach the gateway at '
                f"{url}. Serve the hub with --public-url."
            )
        key = new_token()
        asked = messages.KeyGrant(key_sha256=token_hash(key), seconds=seconds)
        if await self.insist(messages.GRANT_PATH, asked, dict) is None:
            return self._withhold(f"Episodes start without a gateway key. {self.last_failure}")
        return _Granted(self, Gateway(url=url, key=key))

    async def insist(self, path: str, body: Any, kind: type[T]) -> T | None:
        """POST until the hub answers, or has been down for too long. Return None for a failure."""
        give_up = (self._down_since or time.monotonic()) + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            try:
                return await self._call("POST", path, codec.encode(body), kind)
            except HubDownError:
                await asyncio.sleep(WATCH_SECONDS / 4)
            except PluralError:
                break
        return None

    def _withhold(self, reason: str) -> Grant:
        if reason not in self._warned:
            self._warned.add(reason)
            self._warn(reason)
        return _Withheld(reason)

    async def _keep_watching(self) -> None:
        await self._first_look
        while self._status is None or self._status.enabled:
            await asyncio.sleep(WATCH_SECONDS)
            await self._look()

    async def _look(self) -> None:
        try:
            self._status = await self._call("GET", messages.STATUS_PATH, None, messages.Status)
        except PluralError:
            return

    async def _call(self, method: str, path: str, body: bytes | None, kind: type[T]) -> T:
        try:
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    said = await self._client.call(method, path, body)
            except TimeoutError:
                raise HubDownError(f"The hub at {self._client.url} doesn't answer.") from None
            answer = codec.structure(said, kind, place="The hub's reply", ignore_unknown=True)
        except PluralError as error:
            self.failures, self.last_failure = self.failures + 1, str(error)
            self._down_since = self._down_since or time.monotonic()
            raise
        self._down_since = None
        return answer


class _Withheld:
    """The agent should have had a gateway, or may have, so its failure isn't held against it."""

    gateway = None

    def __init__(self, reason: str) -> None:
        self._account = Account(outage=reason)

    async def revoke(self) -> Account:
        return self._account


class _Granted:
    def __init__(self, hub: HubGateway, gateway: Gateway) -> None:
        self._hub, self.gateway, self._failures = hub, gateway, hub.failures
        self._account: Account | None = None

    async def revoke(self) -> Account:
        if self._account is None:
            hub, asked = self._hub, messages.Revocation(key_sha256=token_hash(self.gateway.key))
            said = await hub.insist(messages.REVOKE_PATH, asked, messages.Statement)
            seen = hub.last_failure if said is None or hub.failures > self._failures else None
            self._account = (
                Account(said.usage, said.outage or seen) if said else Account(None, seen)
            )
        return self._account

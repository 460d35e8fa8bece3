"""The link to an External Agent, which chooses between the POST and the channel."""

import asyncio
import functools
from typing import TYPE_CHECKING

import aiohttp

from plural.protocol import codec, identity
from plural.protocol.messages import EpisodeStart, Urls
from plural_runner.episode.address import Address
from plural_runner.episode.desk import Desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.job.client import CONNECT_SECONDS, ServiceClient
from plural_runner.job.link import NotAcceptedError, StartReply
from plural_runner.job.options import Transport

if TYPE_CHECKING:
    from plural_runner.job.channels import Channels

NO_WAY_BACK = (
    "The service is on another machine, doesn't offer the channel, and has no address to call this "
    "Job at. Ask the vendor to serve with serve.app; or, if this machine takes connections, add "
    "--listen, --public-url and --tls-self-signed."
)
_NO_URLS = Urls()


class ServiceLink:
    def __init__(
        self, client: ServiceClient, transport: Transport, address: Address, desk: Desk
    ) -> None:
        self._client, self._address, self._desk = client, address, desk
        local = identity.is_local_url(client.external.url)
        self._remote = not local or address.options.public_url is not None
        self._can_call_back = transport == "http" or local or address.options.chosen
        self._transport = "http" if transport == "auto" and self._can_call_back else transport
        self._channels: Channels | None = None
        self._choosing: asyncio.Task[None] | None = None

    @property
    def certificate(self) -> str | None:
        return None if self._channels else self._address.certificate

    @property
    def may_be_walled_off(self) -> bool:
        return self._remote and not self._channels

    def urls(self, episode_id: str) -> Urls:
        return _NO_URLS if self._channels else self._address.urls(episode_id)

    async def prepare(self, *, needs_address: bool) -> None:
        if self._channels:
            await self._channels.connect()
        elif self._transport != "http":
            if self._choosing is None or self._choosing.done():
                self._choosing = asyncio.create_task(self._choose())
            await asyncio.shield(self._choosing)
        if needs_address and not self._channels and not self._can_call_back:
            reason = f"The Task has Apps or files. {NO_WAY_BACK}"
            raise NotAcceptedError(reason, passing=False, for_all=False)

    async def _choose(self) -> None:
        """Settle on the POST only once a ping shows that the service is up and has our key."""
        from plural_runner.job.channels import Channels

        channels = Channels(self._client, self._desk)
        for pinged in (False, True):
            try:
                await channels.connect()
            except NotAcceptedError:
                if not pinged:
                    # Then dial once more, since the service may have come up in between.
                    await self._client.ping()
                elif self._transport == "channel":
                    raise
            else:
                self._channels = channels
                return
        self._transport = "http"

    async def start(self, episode: LiveEpisode, message: EpisodeStart) -> StartReply:
        body = codec.encode(message)
        if self._channels:
            return await self._channels.start(episode, body)
        reply = await self._client.post(body, _connect_within(episode.rules.limits.max_seconds))
        if not self._can_call_back:
            await episode.take_first_reply(reply.body)
            episode.fail(f"The agent didn't answer in its first reply. {NO_WAY_BACK}")
        return reply

    async def ping(self) -> StartReply:
        reply = await self._client.ping()
        if self._transport == "channel":
            await self.prepare(needs_address=False)
        return reply

    async def close(self) -> None:
        if self._choosing:
            self._choosing.cancel()
            await asyncio.gather(self._choosing, return_exceptions=True)
        if self._channels:
            await self._channels.close()
        await self._client.close()


@functools.cache
def _connect_within(max_seconds: float) -> aiohttp.ClientTimeout:
    """Give up before the deadline, so that an unreachable agent isn't taken for a slow one."""
    return aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, max_seconds * 0.8), ceil_threshold=60)

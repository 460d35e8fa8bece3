"""The Job's end of the channel: a few WebSockets to one Agent, each carrying many episodes."""

import asyncio
import contextlib
import itertools

import aiohttp

from plural import outgoing
from plural.protocol import channel
from plural.protocol.messages import VERSION_HEADER
from plural_runner.episode.channel import reply_to
from plural_runner.episode.desk import Desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.job.client import ServiceClient, WebSocket
from plural_runner.job.link import NotAcceptedError, StartReply

MOST_CONNECTIONS = 8
_EPISODES_PER_EXTRA_CONNECTION = 32
# The Job stops reading a service that has this many requests open for each of its episodes.
_OPEN_REQUESTS_PER_EPISODE = 128

_DROPPED = "The connection to the service dropped during the episode"


class Connection:
    def __init__(self, socket: WebSocket, desk: Desk) -> None:
        self._socket, self._desk = socket, desk
        self._loop = asyncio.get_running_loop()
        # aiohttp offers no other way to the headers of the upgrade's reply.
        self.version = socket._response.headers.get(VERSION_HEADER)
        self.episodes: set[LiveEpisode] = set()
        # It takes no more starts: the service is shutting down, or the connection is gone.
        self.draining = False
        self._numbers = itertools.count(1)
        self._starts: dict[int, asyncio.Future[StartReply]] = {}
        self._requests: set[asyncio.Task[None]] = set()
        self._outbox: list[bytes] = []
        self._unsent = 0
        self._has_mail = asyncio.Event()
        self._has_room = asyncio.Event()
        self._heard_at = self._loop.time()
        self.running = asyncio.create_task(self._run())

    async def start(self, episode: LiveEpisode, body: bytes) -> StartReply:
        number = next(self._numbers)
        self._starts[number] = self._loop.create_future()
        self.episodes.add(episode)
        episode.ended.add_done_callback(lambda _: self.episodes.discard(episode))
        self._post(channel.pack({"op": "start", "id": number}, body))
        try:
            return await self._starts[number]
        finally:
            del self._starts[number]

    def _post(self, parcel: bytes) -> None:
        self._outbox.append(parcel)
        self._unsent += len(parcel)
        self._has_mail.set()

    async def _run(self) -> None:
        parts = [asyncio.create_task(part) for part in (self._read(), self._write(), self._beat())]
        cause = "the Job closed it"
        try:
            done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
            cause = done.pop().result()
        except channel.BrokenFrameError as error:
            cause = f"the service broke the channel's rules. {str(error).rstrip('.')}"
        except outgoing.failures() as failure:
            cause = outgoing.describe(failure)
        finally:
            self.draining = True
            for part in parts:
                part.cancel()
            await self._end_episodes(cause)
            await asyncio.gather(*parts, return_exceptions=True)
            await self._hang_up()

    async def _end_episodes(self, cause: str) -> None:
        for reply in self._starts.values():
            if not reply.done():
                lost = NotAcceptedError(f"{_DROPPED}: {cause}.", passing=True, for_all=True)
                reply.set_exception(lost)
        # Let what arrived before the drop take its place in line: it may be a finish.
        await asyncio.sleep(0)
        for episode in list(self.episodes):
            episode.cut_off(f"{_DROPPED}: {cause}.")

    async def _hang_up(self) -> None:
        with contextlib.suppress(*outgoing.failures()):
            async with asyncio.timeout(2):
                await self._flush()
                await self._socket.close()

    async def _read(self) -> str:
        async for frame in self._socket:
            if frame.type is not aiohttp.WSMsgType.BINARY:
                return "the service sent a frame that is too large, or isn't binary"
            self._heard_at = self._loop.time()
            for head, body in channel.unpack(frame.data):
                if head["op"] == "reply":
                    self._take_reply(head, body)
                elif head["op"] != "beat":
                    while self._is_swamped():
                        self._has_room.clear()
                        await self._has_room.wait()
                    self._requests.add(self._loop.create_task(self._serve(head, body)))
        return "the service, or a proxy, closed it"

    def _is_swamped(self) -> bool:
        most = _OPEN_REQUESTS_PER_EPISODE * (len(self.episodes) + 1)
        return len(self._requests) >= most or self._unsent > 4 * channel.FRAME_BYTES

    def _take_reply(self, head: channel.Head, body: bytes) -> None:
        reply = self._starts.get(head.get("id", 0))
        if reply and not reply.done():
            status, retry_after = head.get("status", 0), head.get("headers", {}).get("retry-after")
            self.draining |= status == 503
            reply.set_result(StartReply(status, body, retry_after, self.version))

    async def _serve(self, head: channel.Head, body: bytes) -> None:
        try:
            self._post(await reply_to(self._desk, head, body))
        finally:
            self._requests.discard(asyncio.current_task(self._loop))

    async def _write(self) -> str:
        while True:
            await self._has_mail.wait()
            await self._flush()

    async def _flush(self) -> None:
        self._has_mail.clear()
        parcels, self._outbox = self._outbox, []
        for frame in channel.frames(parcels):
            await self._socket.send_bytes(frame)
            self._unsent -= len(frame)
        self._has_room.set()

    async def _beat(self) -> str:
        while True:
            await asyncio.sleep(channel.BEAT_SECONDS)
            if self._loop.time() - self._heard_at > channel.SILENCE_SECONDS:
                return f"nothing came from it for {channel.SILENCE_SECONDS} s"
            if self.draining and not self.episodes:
                return "the service is shutting down"
            self._post(channel.pack({"op": "beat"}))


class Channels:
    """Holds several connections, so that a load balancer can spread the episodes."""

    def __init__(self, client: ServiceClient, desk: Desk) -> None:
        self._client, self._desk = client, desk
        self._connections: list[Connection] = []
        self._dialling: asyncio.Task[None] | None = None

    def _usable(self) -> list[Connection]:
        return [each for each in self._connections if not each.draining]

    async def connect(self) -> None:
        """Have a connection, and add one in the background if the load calls for it."""
        usable = self._usable()
        load = sum(len(each.episodes) for each in usable)
        wanted = min(MOST_CONNECTIONS, 2 + load // _EPISODES_PER_EXTRA_CONNECTION) if load else 1
        if len(usable) < wanted and (self._dialling is None or self._dialling.done()):
            self._dialling = asyncio.create_task(self._dial(spare=bool(usable)))
        if not usable and self._dialling:
            await asyncio.shield(self._dialling)

    async def _dial(self, *, spare: bool) -> None:
        try:
            connection = Connection(await self._client.dial(), self._desk)
        except NotAcceptedError:
            if not spare:
                raise
            await asyncio.sleep(1)
        else:
            self._connections.append(connection)
            connection.running.add_done_callback(lambda _: self._connections.remove(connection))

    async def start(self, episode: LiveEpisode, body: bytes) -> StartReply:
        while not (usable := self._usable()):
            await self.connect()
        connection = min(usable, key=lambda each: len(each.episodes))
        # To the back of the line, so that equals take turns.
        self._connections.remove(connection)
        self._connections.append(connection)
        return self._client.accepting(await connection.start(episode, body))

    async def close(self) -> None:
        tasks = [each.running for each in self._connections]
        tasks += [self._dialling] if self._dialling else []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

"""The service's end of a channel: a door for starts, and the link for their episodes."""

import asyncio
import contextlib
import functools
import itertools
import threading
from collections import deque

from starlette.websockets import WebSocket, WebSocketDisconnect

from plural.protocol import channel
from plural.protocol.channel import Head
from plural_external.episode.client import Client, log
from plural_external.episode.link import NO_REPLY, Blocking, Reply, Waiter
from plural_external.serving import relay
from plural_external.serving.service import Service

_BEAT = channel.pack({"op": "beat"})
_DROPPED = Reply.refusal(NO_REPLY, "The channel to the Job has closed, which ended the episode.")
# What servers raise on a send once the other side has gone.
_GONE = (WebSocketDisconnect, OSError, RuntimeError)


class Channel:
    # Enough to keep a distant link busy, yet little for an action to queue behind.
    read_ahead = 4

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket, self._service = socket, service
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Waiter] = {}
        self._outbox: deque[bytes] = deque()
        self._posted = asyncio.Event()
        self._woken = False
        self._silent_beats = 0
        self._closed = False

    def mcp_url(self, client: Client) -> str:
        return relay.open_to(client)

    def send(self, head: Head, body: bytes, waiter: Waiter) -> None:
        if type(waiter) is Blocking and threading.get_ident() == self._thread:
            raise RuntimeError(
                "A blocking call of an episode would stop the event loop that carries it. "
                "Await it, or make it from a thread."
            )
        number = head["id"] = next(self._numbers)
        self._waiting[number] = waiter
        # Checked second, so that a call racing with the close is failed by one side or the other.
        if self._closed:
            self._resolve(number, _DROPPED)
        else:
            self._post(channel.pack(head, body))

    async def run(self) -> None:
        """Serve until the Job leaves or falls silent, or the service has shut down."""
        pumps = [self._loop.create_task(pump()) for pump in (self._read, self._write, self._watch)]
        stopped = self._service.shutdown.finished
        try:
            await asyncio.wait([*pumps, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._closed = True
            for pump in pumps:
                pump.cancel()
            for number in list(self._waiting):
                self._resolve(number, _DROPPED)
        with contextlib.suppress(*_GONE):
            async with asyncio.timeout(1):
                await self._flush()
                await self._socket.close()

    async def _read(self) -> None:
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                self._silent_beats = 0
                if message.get("bytes") is None:
                    raise channel.BrokenFrameError("Frames must be binary.")
                for head, body in channel.unpack(message["bytes"]):
                    self._receive(head, body)
        except channel.BrokenFrameError as error:
            log.warning("Closed a channel from a Job. %s", error)

    def _receive(self, head: Head, body: bytes) -> None:
        op, number = head["op"], head.get("id", 0)
        if op == "reply":
            self._resolve(number, Reply(head.get("status", 500), body, head.get("headers", {})))
        elif op == "start":
            self._service.take(body, lambda _: self, functools.partial(self._reply, number))
        elif op == "beat":
            self._post(_BEAT)
        elif "id" in head:
            self._reply(number, Reply.refusal(400, "Unknown op. Use matching releases of Plural."))

    def _resolve(self, number: int, reply: Reply) -> None:
        if waiter := self._waiting.pop(number, None):
            waiter.resolve(reply)

    def _reply(self, number: int, reply: Reply) -> None:
        head: Head = {"op": "reply", "id": number, "status": reply.status}
        if reply.headers:
            head["headers"] = reply.headers
        self._post(channel.pack(head, reply.body))

    def _post(self, parcel: bytes) -> None:
        """Queue a parcel from any thread. Only the first of a batch pays to wake the writer."""
        self._outbox.append(parcel)
        if not self._woken:
            self._woken = True
            if threading.get_ident() == self._thread:
                self._posted.set()
            else:
                self._loop.call_soon_threadsafe(self._posted.set)

    async def _write(self) -> None:
        with contextlib.suppress(*_GONE):
            while await self._posted.wait():
                self._posted.clear()
                self._woken = False
                await self._flush()

    async def _flush(self) -> None:
        parcels = [self._outbox.popleft() for _ in range(len(self._outbox))]
        for frame in channel.frames(parcels):
            await self._socket.send_bytes(frame)

    async def _watch(self) -> None:
        # Counted in beats, so that a stall of our own loop isn't taken for the Job's silence.
        while self._silent_beats * channel.BEAT_SECONDS < channel.SILENCE_SECONDS:
            await asyncio.sleep(channel.BEAT_SECONDS)
            self._silent_beats += 1
        log.warning("Closed a channel: its Job was silent for %d s.", channel.SILENCE_SECONDS)

"""How a call travels to the Job, and the two ways to wait for its reply.

A link does its I/O on an event loop, and takes calls from any thread. Both kinds of waiter are
awaitable, so the client is written once; awaiting the blocking kind never suspends.
"""

import asyncio
import threading
from collections.abc import Coroutine, Generator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from plural.protocol import messages
from plural.protocol.channel import Head

if TYPE_CHECKING:
    from plural_external.episode.client import Client

T = TypeVar("T")

NO_REPLY = 0


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = MappingProxyType({})

    @classmethod
    def refusal(cls, status: int, reason: str) -> "Reply":
        return cls(status, messages.refusal(reason))


class Waiter(Protocol):
    def resolve(self, reply: Reply) -> None:
        """Hand over the reply: once, from any thread."""

    def __await__(self) -> Generator[Any, None, Reply]: ...


class Link(Protocol):
    # How many chunks of one file may be asked for at once.
    read_ahead: int

    def send(self, head: Head, body: bytes, waiter: Waiter) -> None:
        """Start the call that *head* describes, as on the channel. A failure is a `NO_REPLY`."""

    def mcp_url(self, client: "Client") -> str: ...


class Blocking:
    """A bare lock: much cheaper than a `concurrent.futures.Future`."""

    __slots__ = ("_pending", "_reply")

    def __init__(self) -> None:
        self._pending = threading.Lock()
        self._pending.acquire()

    def resolve(self, reply: Reply) -> None:
        self._reply = reply
        self._pending.release()

    def __await__(self) -> Generator[Any, None, Reply]:
        self._pending.acquire()
        return self._reply
        yield


class Awaited:
    __slots__ = ("_future", "_thread", "loop")

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._future: asyncio.Future[Reply] = self.loop.create_future()
        self._thread = threading.get_ident()

    def resolve(self, reply: Reply) -> None:
        try:
            if threading.get_ident() != self._thread:
                self.loop.call_soon_threadsafe(self.resolve, reply)
            elif not self._future.done():
                self._future.set_result(reply)
        except RuntimeError:
            pass  # The caller's loop has closed, so nobody is waiting.

    def __await__(self) -> Generator[Any, None, Reply]:
        return self._future.__await__()


class Unheeded(Blocking):
    """For a call whose reply nobody waits for."""

    @property
    def is_answered(self) -> bool:
        return not self._pending.locked()


def complete(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `Blocking` waiters."""
    try:
        call.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("A blocking call suspended.")

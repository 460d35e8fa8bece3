"""The channel: whole episodes over a WebSocket that the Job dials, so that it needs no open port.

It tunnels the requests of the HTTP protocol, with the same bodies and statuses. A binary frame
holds one or more parcels; each is a line of JSON (the head) and then `size` bytes (the body).

    Job to service    {"op": "start", "id": 1, "size": …}            an `episode.start`
    service to Job    {"op": "act", "id": 1, "token": …, "name": ACTION, "key": …, "size": …}
                      {"op": "file", "id": 2, "token": …, "name": PATH, "offset": 0}
                      {"op": "trace" | "finish" | "mcp", "id": 3, "token": …, "size": …}
    either way        {"op": "reply", "id": 1, "status": 200, "size": …}
                      {"op": "beat"}

Each side numbers its own requests, and every request gets one reply. A `file` reply holds up to
`FILE_CHUNK_BYTES` from `offset`, and a shorter one is the last: the reader sets the pace, so a
large file neither fills memory nor holds up actions. `headers` carries what HTTP would: those of an
MCP request, or `retry-after` on a 429.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from plural.protocol import jsontext, limits
from plural.protocol.errors import InputError

SUBPROTOCOL = "plural-episode-v1"
# An upgrade request has no body, so its signature covers this instead. No POST is ever signed
# over it, so the headers of one can't open a channel.
UPGRADE_BODY = b'{"protocol":"plural-episode-v1","type":"channel.open"}'

FILE_CHUNK_BYTES = 256 * 1024
HEAD_BYTES = 16 * 1024
# Parcels share a frame up to this size; a larger parcel travels alone.
BATCH_BYTES = limits.MIB
# Under the 16 MiB at which uvicorn and hypercorn close a WebSocket.
FRAME_BYTES = 15 * limits.MIB

# The Job beats this often and the service beats back; a side that hears nothing for
# SILENCE_SECONDS drops the connection.
BEAT_SECONDS = 10
SILENCE_SECONDS = 60

Head = dict[str, Any]

_HEAD_TYPES: dict[str, Any] = {
    "op": str,
    "id": int,
    "size": int,
    "status": int,
    "offset": int,
    "token": str,
    "name": str,
    "key": str,
    "headers": dict,
}


class BrokenFrameError(InputError):
    """The other side doesn't speak the channel. Close the connection."""


def pack(head: Head, body: bytes = b"") -> bytes:
    return b"%b\n%b" % (jsontext.dumps({**head, "size": len(body)}), body)


def frames(parcels: Iterable[bytes]) -> Iterator[bytes]:
    """Join packed *parcels*, in order, into as few frames as `BATCH_BYTES` allows."""
    batch: list[bytes] = []
    size = 0
    for parcel in parcels:
        if batch and size + len(parcel) > BATCH_BYTES:
            yield b"".join(batch)
            batch, size = [], 0
        batch.append(parcel)
        size += len(parcel)
    if batch:
        yield b"".join(batch)


def unpack(frame: bytes) -> Iterator[tuple[Head, bytes]]:
    """Yield each parcel. A head always has `op`, and its known fields have the right types."""
    position = 0
    while position < len(frame):
        newline = frame.find(b"\n", position, position + HEAD_BYTES)
        if newline < 0:
            raise BrokenFrameError("A parcel has no head, or one that is too long.")
        head = _head(frame[position:newline])
        position = newline + 1 + head.get("size", 0)
        if position > len(frame):
            raise BrokenFrameError("A parcel's body is shorter than its size.")
        yield head, frame[newline + 1 : position]


def _head(line: bytes) -> Head:
    try:
        head = jsontext.loads(line)
    except (InputError, RecursionError):
        head = None
    if type(head) is not dict or "op" not in head:
        raise BrokenFrameError('A parcel\'s head must be a JSON object with "op".')
    for name, value in head.items():
        kind = _HEAD_TYPES.get(name)
        if kind and (type(value) is not kind or (kind is int and not 0 <= value < 2**53)):
            raise BrokenFrameError(f'A parcel\'s head has a bad "{name}".')
    if "headers" in head and not all(type(value) is str for value in head["headers"].values()):
        raise BrokenFrameError('A parcel\'s head has bad "headers".')
    return head

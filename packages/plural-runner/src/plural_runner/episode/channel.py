"""The channel's door: answer the requests that arrive as parcels."""

import asyncio
from pathlib import Path

from plural.protocol import channel
from plural_runner.episode.allowance import Claim
from plural_runner.episode.desk import BODIES, REFUSALS, Desk, Reply, Request, answer, refused
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError, dead_token


async def reply_to(desk: Desk, head: channel.Head, body: bytes) -> bytes:
    """Return the packed reply."""
    request = Request(
        head["op"],
        head.get("token", ""),
        None,
        head.get("name", ""),
        head.get("key") or None,
        head.get("headers", {}),
    )
    try:
        episode = desk.admit(request)
        with Claim(episode.allowance) as claim:
            claim.add(len(body))
            if request.op in BODIES:
                reply = await answer(episode, request, body)
            elif request.op == "file":
                reply = Reply(200, await _chunk(episode, request.name, head.get("offset", 0)))
            else:
                raise RefusalError(400, "The Job doesn't know that op.")
    except REFUSALS as error:
        reply = refused(error)
    return channel.pack(
        {"op": "reply", "id": head.get("id", 0), "status": reply.status}, reply.body
    )


async def _chunk(episode: LiveEpisode, name: str, offset: int) -> bytes:
    try:
        return await asyncio.to_thread(_read, episode.file(name), offset)
    except OSError as error:
        episode.fail(f"The Task's file {error.filename} can't be read: {error.strerror}.")
        raise dead_token() from None


def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(channel.FILE_CHUNK_BYTES)

"""Fetch production traces from a hub, a page at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any
from urllib.parse import quote

from attrs import frozen

from plural.protocol import atif, jsontext
from plural.protocol.errors import InputError
from plural.protocol.hub import TRACES_PATH
from plural.protocol.text import one_line
from plural_runner.hub.cases import case_from
from plural_runner.hub.client import Client

Query = dict[str, str | list[str]]

_PAGE = 1000
_AT_ONCE = 16


@frozen
class Choice:
    """The traces that `references` name, or else up to `limit` that match `query`."""

    references: Sequence[str]
    query: Query
    limit: int | None


async def briefs(client: Client, query: Query, limit: int | None) -> AsyncIterator[list[Any]]:
    """Yield the matching traces in brief, the last to arrive first."""
    after: str | None = ""
    while after is not None and limit != 0:
        size = min(limit or _PAGE, _PAGE)
        page = await client.call(
            "GET", TRACES_PATH, None, query | {"limit": str(size), "after": after}
        )
        yield page["traces"]
        after, limit = page["after"], limit and limit - len(page["traces"])


async def document(client: Client, reference: str, agent: str | list[str] = "") -> Any:
    path = f"{TRACES_PATH}/{quote(reference, safe='')}"
    return await client.call("GET", path, None, {"agent": agent})


async def export(
    client: Client,
    chosen: Choice,
    write: Callable[[bytes], object],
    warn: Callable[[str], None],
    *,
    as_cases: bool,
) -> int:
    """Write a line for each trace or its case, and return how many."""
    count = 0
    async for line in _documents(client, chosen):
        if as_cases:
            trace = atif.read(line)
            trace_id = trace.trajectory_id or trace.session_id or ""
            try:
                line = case_from(trace, trace_id)
            except InputError as reason:
                warn(f"Left out {one_line(trace_id)}, because {reason}.")
                continue
        write(jsontext.dumps(line) + b"\n")
        count += 1
    return count


async def _documents(client: Client, chosen: Choice) -> AsyncIterator[Any]:
    for reference in dict.fromkeys(chosen.references):
        yield await document(client, reference, chosen.query.get("agent", ""))
    if not chosen.references:
        async for page in briefs(client, chosen.query, chosen.limit):
            for start in range(0, len(page), _AT_ONCE):
                some = page[start : start + _AT_ONCE]
                fetches = (document(client, each["trace_id"], each["agent"]) for each in some)
                for fetched in await asyncio.gather(*fetches):
                    yield fetched

"""A vendor's service: `serve.app` on uvicorn, verifying every request and tracing every episode."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import uvicorn

from plural.external import serve
from tests.benchmarks.workloads import common, mcp_clients


def answer(episode, run):
    question = episode.task.instructions
    run.llm(model="m", messages=question, output=(answer := question.split()[-1]))
    return answer


async def count(episode, run):
    await common.count(lambda: episode.act("add", by=1))
    return "Counted."


def count_blocking(episode, run):
    common.count_blocking(lambda: episode.act("add", by=1))
    return "Counted."


async def count_by_sdk(episode, run):
    return await _count_over_mcp(mcp_clients.sdk, episode, run)


async def count_by_posting(episode, run):
    return await _count_over_mcp(mcp_clients.posting, episode, run)


async def _count_over_mcp(connect, episode, run):
    async def add():
        result = await call("add", {"by": 1})
        run.tool("add", {"by": 1}, result)
        return int(result)

    start = episode.start
    async with connect(start.urls.mcp, {"Authorization": f"Bearer {start.token}"}) as call:
        await common.count(add)
    return "Counted."


async def think(episode, run):
    for _ in range(5):
        await asyncio.sleep(1)
        await episode.act("add", by=1)
    return "Counted."


def think_blocking(episode, run):
    for _ in range(5):
        time.sleep(1)
        episode.act("add", by=1)
    return "Counted."


def cancel(episode, run):
    key = episode.task.instructions.split()[-1]
    reservation = episode.act("get_reservation", reservation_id=key)
    assert key in episode.act("get_user", user_id=reservation["user_id"])["reservations"]
    return episode.act("cancel", reservation_id=key)


def anything(episode, run):
    """Measure a file, take so many steps, or add two numbers, wrongly one time in five."""
    words = episode.task.instructions.split()
    if episode.files:
        with tempfile.TemporaryDirectory() as folder:
            return episode.download(episode.files[0], Path(folder, "file")).stat().st_size
    if words[0] == "Take":
        for number in range(int(words[-1])):
            run.tool("look", {"number": number}, f"result {number}")
        return words[-1]
    return f"It comes to {int(words[-2]) + int(words[-1]) + (len(words) % 5 == 0)}."


if __name__ == "__main__":
    app = serve.app(globals()[sys.argv[1]], concurrency=2_000)
    uvicorn.run(app, port=common.port(), log_level="warning")

"""What every side of a workload shares. Peers import this, so it needs nothing installed."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FIGURES_FILE = "figures.json"
RATE = "actions/s"

CONCURRENCY = 16
EPISODES, ACTIONS = 200, 20
WARM_UP_EPISODES = 16


def url():
    return os.environ["URL"]


def port():
    return int(os.environ["PORT"])


def leave(figures):
    """Hand over figures, by unit, to be shown in place of the whole process's."""
    Path(FIGURES_FILE).write_text(json.dumps(figures))


def cpu_of(pid):
    """Read the CPU clock of another process, as clock_getcpuclockid(3) names it."""
    return time.clock_gettime((~pid << 3) | 2)


def questions(count):
    """Each question and its answer, which is its last word."""
    return ((f"Repeat the number {number}", str(number)) for number in range(count))


async def ask(http, question):
    """Put a question to the echo agent, as a peer would."""
    async with http.post(url(), json={"task": {"instructions": question}}) as reply:
        return (await reply.json())["response"]


async def count(add):
    """One episode: each call of *add* must return the next number."""
    for expected in range(1, ACTIONS + 1):
        assert await add() == expected


def count_blocking(add):
    for expected in range(1, ACTIONS + 1):
        assert add() == expected


class Clocks:
    """Read the time, and the CPU that this process and its server have used."""

    def __init__(self):
        self.wall, self.client = time.perf_counter(), time.process_time()
        self.server = cpu_of(int(os.environ["SERVER_PID"]))

    def per_action(self, episodes):
        now, actions = Clocks(), episodes * ACTIONS
        return {
            RATE: actions / (now.wall - self.wall),
            "µs of CPU here": (now.client - self.client) / actions * 1e6,
            "µs in the server": (now.server - self.server) / actions * 1e6,
        }


def time_lanes(lane):
    """Time a peer's `lane(episodes)`, 16 at once. Each takes episodes until none is left."""

    async def awaiting(episodes):
        await asyncio.gather(*(lane(episodes) for _ in range(CONCURRENCY)))

    def run(episodes):
        if asyncio.iscoroutinefunction(lane):
            return asyncio.run(awaiting(episodes))
        with ThreadPoolExecutor(CONCURRENCY) as threads:
            return list(threads.map(lane, [episodes] * CONCURRENCY))

    run(iter(range(WARM_UP_EPISODES)))
    started = Clocks()
    run(iter(range(EPISODES)))
    leave(started.per_action(EPISODES))

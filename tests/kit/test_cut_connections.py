"""A network that cuts connections: at seeded random moments, or once they are idle."""

import asyncio
import contextlib
import random
import socket
import threading
from urllib.parse import urlsplit

import pytest

from plural.external import serve
from plural.protocol import channel
from plural_external.episode import http_link
from tests.support.processes import free_port
from tests.support.serving import served
from tests.support.tally import SCAN, assert_honest_success, project, run_job, tally_task

MARKS = list(range(8))


class Proxy:
    """Relays TCP to the port *target*. A connection ends when one of its subclass's pumps does."""

    def __init__(self, target):
        self.target, self.cuts = target, 0

    async def carry(self, *near):
        far = await asyncio.open_connection("127.0.0.1", self.target)
        pump = self.pump_for_connection()

        async def one_way(reader, writer):
            with contextlib.suppress(OSError):
                await pump(reader, writer)
            for _, end in (near, far):
                end.close()

        await asyncio.gather(one_way(near[0], far[1]), one_way(far[0], near[1]))

    @contextlib.contextmanager
    def listening(self):
        port, ready, stop = free_port(), threading.Event(), threading.Event()

        async def main():
            server = await asyncio.start_server(self.carry, "127.0.0.1", port)
            ready.set()
            await asyncio.to_thread(stop.wait)
            server.close()

        thread = threading.Thread(target=lambda: asyncio.run(main()))
        thread.start()
        ready.wait()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            stop.set()
            thread.join()


class Cutter(Proxy):
    """Drops each connection, both ways, after a random number of bytes."""

    def __init__(self, target, seed, most_bytes):
        super().__init__(target)
        self.most_bytes, self.random = most_bytes, random.Random(seed)

    def pump_for_connection(self):
        left = self.random.randrange(self.most_bytes // 10, self.most_bytes)

        async def pump(reader, writer):
            nonlocal left
            while left > 0 and (data := await reader.read(65536)):
                writer.write(data[: max(left, 0)])
                self.cuts += 0 < left <= len(data)
                left -= len(data)

        return pump


class IdleCloser(Proxy):
    """Once `armed`, drops a connection on which either side says nothing for `IDLE_TICKS`.

    Its time is counted in short sleeps, so that a stall of this process isn't taken for silence.
    """

    TICK_SECONDS, IDLE_TICKS = 0.01, 60
    armed = False

    def pump_for_connection(self):
        return self.pump

    async def pump(self, reader, writer):
        idle, reading = 0, asyncio.create_task(reader.read(65536))
        while idle < self.IDLE_TICKS:
            await asyncio.sleep(self.TICK_SECONDS)
            idle += self.armed
            if reading.done():
                if not (data := reading.result()):
                    return
                writer.write(data)
                idle, reading = 0, asyncio.create_task(reader.read(65536))
        self.cuts += 1
        reading.cancel()


def marking(episode, run):
    for number in MARKS:
        assert episode.act("mark", number=number) == number + 1
    return "ok"


@pytest.mark.parametrize("seed", [1, 2])
def test_cutting_the_channel_never_doubles_an_action_or_hangs_the_job(tmp_path, seed):
    tasks = [tally_task(f"t{number}") for number in range(40)]
    with project(tmp_path), served(serve.app(marking)) as url:
        cutter = Cutter(urlsplit(url).port, seed, 60_000)
        with cutter.listening() as cut_url:
            records = run_job(tasks, {"cut": cut_url}, transport="channel", concurrency=3)
    assert cutter.cuts >= 3
    assert len(records) == len(tasks)
    for record in records:
        marks = [action.arguments["number"] for action in record.actions]
        assert marks == MARKS[: len(marks)]
        if record.trial.status != "error":
            assert_honest_success(record)
    assert {record.trial.status for record in records} == {"completed", "error"}


@pytest.mark.parametrize("seed", [1, 2])
def test_cutting_http_calls_loses_and_doubles_nothing(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(http_link, "RESEND_PAUSES", [0] * 30)

    def work(episode, run):
        assert episode.read("task-resources/scan") == SCAN[:2000]
        return marking(episode, run)

    tasks = [tally_task(f"t{number}", {"scan": SCAN[:2000]}) for number in range(15)]
    cutter = Cutter(free_port(), seed, 12_000)
    with project(tmp_path), served(serve.app(work)) as url, cutter.listening() as cut_url:
        address = {"listen": f"127.0.0.1:{cutter.target}", "public_url": cut_url}
        records = run_job(tasks, {"cut": url}, transport="http", concurrency=3, **address)
    assert cutter.cuts >= 15
    assert len(records) == len(tasks)
    for record in records:
        assert_honest_success(record)
        assert record.state.value["marks"] == MARKS


def test_slow_action_outlasts_every_timeout_and_counts_once(tmp_path, monkeypatch):
    monkeypatch.setattr(http_link, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(http_link, "SLOW_SECONDS", 0.05)
    monkeypatch.setattr(http_link, "RESEND_PAUSES", ())

    def work(episode, run):
        assert episode.act("mark", number=7, seconds=0.5) == 1
        return "ok"

    with project(tmp_path), served(serve.app(work)) as url:
        (record,) = run_job([tally_task("slow")], {"vendor": url}, transport="http")
    assert_honest_success(record)
    assert record.state.value["marks"] == [7]


@pytest.mark.parametrize("beats", [True, False])
def test_heartbeats_keep_an_idle_episode_alive_through_a_proxy(tmp_path, monkeypatch, beats):
    monkeypatch.setattr(channel, "BEAT_SECONDS", 0.02 if beats else 600)
    has_idled = threading.Event()

    def work(episode, run):
        episode.act("label", name="accepted")
        proxy.armed = True
        # A silent connection shows when the proxy's patience has run out.
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", urlsplit(proxy_url).port)) as silent:
                silent.recv(1)
        proxy.armed = False
        has_idled.set()
        return marking(episode, run)

    with project(tmp_path), served(serve.app(work)) as url:
        proxy = IdleCloser(urlsplit(url).port)
        with proxy.listening() as proxy_url:
            (record,) = run_job([tally_task("idle")], {"vendor": proxy_url}, transport="channel")
            assert has_idled.wait(60)
    if beats:
        assert_honest_success(record)
    else:
        assert record.trial.status == "error" and "dropped" in record.trial.error

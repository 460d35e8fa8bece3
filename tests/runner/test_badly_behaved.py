"""Services that misbehave get a quick refusal, in bounded memory, while good episodes finish."""

import asyncio
import contextlib
import gzip
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from plural import Resource
from plural_runner.serving import allow_many_connections
from tests.support.apps import counting_task
from tests.support.processes import PLURAL, write_files
from tests.support.scripted import ScriptedService, in_background, on_a_thread, write_agent

MIB = 1024 * 1024
BOMB = gzip.compress(b" " * 64 * MIB, 1) * 32


async def connect(caller):
    address = urlsplit(caller.urls["finish"])
    return await asyncio.open_connection(address.hostname, address.port)


def head(caller, url, *lines, method="POST", token=None):
    request = [
        f"{method} {url} HTTP/1.1",
        "Host: job",
        f"Authorization: Bearer {token or caller.token}",
    ]
    return "\r\n".join([*request, *lines, "", ""]).encode()


def path_of(url):
    return urlsplit(url).path


async def status_of(reader):
    return int((await reader.readline()).split()[1])


async def streaming(caller, chunk, pause, **headers):
    response = web.StreamResponse(headers=headers)
    await response.prepare(caller.http_request)
    with contextlib.suppress(ConnectionError):
        await response.write(b'{"response": "')
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)
    return response


async def silent(caller):
    await asyncio.Event().wait()


async def dripping(caller):
    return await streaming(caller, b"x", 0.05)


async def endless(caller):
    return await streaming(caller, b"x" * MIB, 0)


async def bomb(caller):
    return web.Response(
        body=gzip.compress(b'{"response": "') + BOMB, headers={"Content-Encoding": "gzip"}
    )


async def garbage(caller):
    caller.http_request.transport.write(os.urandom(2000))
    caller.http_request.transport.close()
    return web.Response()


async def behave(caller):
    await caller.act("add", by=3)
    return {"response": "3"}


async def upload_without_end(caller):
    for token, expected in ((None, 413), ("stranger", 401)):
        reader, writer = await connect(caller)
        writer.write(
            head(caller, path_of(caller.urls["trace"]), "Transfer-Encoding: chunked", token=token)
        )
        status = asyncio.create_task(status_of(reader))
        while not status.done():
            writer.write(b"10000\r\n" + b"x" * 0x10000 + b"\r\n")
            await writer.drain()
            await asyncio.sleep(0)
        writer.transport.abort()
        assert status.result() == expected
    return await behave(caller)


async def hoard_half_sent_bodies(caller):
    connections = []
    for _ in range(60):
        reader, writer = await connect(caller)
        writer.write(head(caller, path_of(caller.urls["trace"]), f"Content-Length: {8 * MIB}"))
        writer.write(b" " * 7 * MIB)
        await writer.drain()
        connections.append((asyncio.create_task(status_of(reader)), writer))
    statuses = [status for status, _ in connections]
    while sum(status.done() for status in statuses) < 56:
        await asyncio.sleep(0.02)
    assert {status.result() for status in statuses if status.done()} == {429}
    await caller.finish("enough")
    assert set(await asyncio.gather(*statuses)) <= {429, 401}
    for _, writer in connections:
        writer.transport.abort()
    return web.Response(status=202)


async def idle_connections(caller):
    # They stay open until the Job has ended.
    caller.service.idle = [await connect(caller) for _ in range(2000)]
    return await behave(caller)


async def talk_nonsense(caller):
    add = path_of(caller.urls["actions"]) + "/add"
    for request, expected in [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (head(caller, add, "X: " + "x" * MIB), 431),
        (head(caller, add, "Content-Length: 400000") + b"[" * 400_000, 413),
        (head(caller, add, "Content-Length: 3", "Content-Encoding: gzip") + BOMB[:3], 400),
    ]:
        reader, writer = await connect(caller)
        writer.write(request)
        with contextlib.suppress(ConnectionError):
            assert await status_of(reader) == expected
        writer.transport.abort()
    return await behave(caller)


BEHAVIOURS = {
    silent: "agent_failure",
    dripping: "agent_failure",
    endless: "agent_failure",
    bomb: "agent_failure",
    garbage: "error",
    upload_without_end: "completed",
    hoard_half_sent_bodies: "completed",
    idle_connections: "completed",
    talk_nonsense: "completed",
}

TASKS = """
from plural import Benchmark
from tests.support.apps import counting_task
slow = ("silent", "dripping")
benchmark = Benchmark(name="mixed", tasks=[
    counting_task(name, limits={{"max_seconds": 2 if name in slow else 150}}) for name in {names}
])
"""


def test_good_episodes_finish_beside_every_kind_of_bad_one(project, pytestconfig):
    allow_many_connections()
    by_name = {behaviour.__name__: behaviour for behaviour in BEHAVIOURS}
    names = [name for n, bad in enumerate(by_name) for name in (bad, f"good-{n}")]
    write_files(project, {"tasks.py": TASKS.format(names=names)})
    service = ScriptedService(lambda caller: by_name.get(caller.task["name"], behave)(caller))
    with on_a_thread(service):
        write_agent(project, service.url)
        command = [PLURAL, "run", "--benchmark=mixed", "--agent=vendor", "--json", "--retries=0"]
        with (project / "out").open("w") as out, (project / "err").open("w") as err:
            environment = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
            job = subprocess.Popen(command, stdout=out, stderr=err, env=environment)
            peak_kib = peak_memory(job)

    trials = {t["task"]: t for t in json.loads((project / "out").read_text())["trials"]}
    assert {b: trials[b.__name__]["status"] for b in BEHAVIOURS} == BEHAVIOURS
    assert all(trials[name]["score"] == 1 for name in names if name.startswith("good"))
    assert all("over the limit" in trials[name]["error"] for name in ("endless", "bomb"))
    assert "Traceback" not in (project / "err").read_text()
    # Keeping the bomb would take 2 GiB, and the half-sent bodies 420 MiB.
    assert peak_kib < 350 * 1024


def peak_memory(process):
    """The kernel's own figure for a child starts from its parent's, so it is read while it runs."""
    peak = 0
    while True:
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0])
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
            return peak


async def test_no_path_leads_outside_the_tasks_files(score, project):
    write_files(project, {"files/given.txt": "given", "files/key.txt": "key"})

    @in_background
    async def work(caller):
        for path, expected in [
            ("task-resources/given.txt", 200),
            ("task-resources/key.txt", 404),
            ("task-resources/../key.txt", 404),
            ("task-resources/%2e%2e/files/key.txt", 404),
            ("..%2f..%2ffiles%2fkey.txt", 404),
            (f"{project}/files/key.txt", 404),
            ("task-resources/given.txt%00", 404),
            ("task-resources/", 404),
        ]:
            reader, writer = await connect(caller)
            writer.write(head(caller, f"{path_of(caller.urls['files'])}/{path}", method="GET"))
            assert await status_of(reader) == expected
            writer.close()
        await caller.finish()

    task = counting_task(resources=[Resource.from_file("files/given.txt")])
    assert (await score(task, work)).trial.status == "completed"

"""Real servers, stopped with a real signal while a Job's episodes are running."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.processes import free_port, listening, wait_until
from tests.support.serving import dialled, post, start_message
from tests.support.tally import assert_honest_success, project, run_job, tally_task

SERVICE = """
import asyncio, os, pathlib, time
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Route, WebSocketRoute
from plural.external import serve

def work(episode, run):
    name = episode.task.name
    if name == "task":
        return "probed"
    episode.act("mark")
    pathlib.Path(f"{name}.began").touch()
    while not pathlib.Path(f"{name}.go").exists():
        time.sleep(0.02)
    episode.act("mark")
    return "ok"

async def stuck(episode, run):
    await episode.act("mark")
    pathlib.Path("stuck.began").touch()
    await asyncio.Event().wait()

seconds = float(os.environ["SHUTDOWN_SECONDS"])
app = serve.app(work, shutdown_seconds=seconds)
async_app = serve.app(stuck, shutdown_seconds=seconds)
endpoint = serve.endpoint(work, shutdown_seconds=seconds)
routes = [Route("/", endpoint, methods=["POST"]), WebSocketRoute("/", endpoint.channel)]
passing = Middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
host = Starlette(routes=routes, middleware=[passing])
"""


def service(folder, server, target, seconds, *flags):
    (folder / "service.py").write_text(SERVICE)
    port = free_port()
    address = ["--port", port] if server == "uvicorn" else ["--bind", f"127.0.0.1:{port}"]
    command = [sys.executable, "-m", server, f"service:{target}", *address, *flags]
    env = {"SHUTDOWN_SECONDS": str(seconds)}
    return f"http://127.0.0.1:{port}/", listening(command, port, cwd=folder, env=env)


@pytest.mark.parametrize(("server", "target"), [("uvicorn", "app"), ("hypercorn", "host")])
async def test_stopping_service_refuses_new_starts_and_finishes_the_running_ones(
    tmp_path, server, target
):
    url, running = service(tmp_path, server, target, 100)
    with project(tmp_path), running as process, ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(run_job, [tally_task(way)], {"vendor": url}, transport=way)
            for way in ("http", "channel")
        ]
        while len(list(tmp_path.glob("*.began"))) < 2:
            assert not [job.result() for job in wait(jobs, 0.02).done]
        async with dialled(url) as line:
            process.terminate()
            while True:
                await line.start(1)
                if (await line.next())[0].get("status") == 503:
                    break
        # Past the three seconds after which hypercorn would cancel everything.
        time.sleep(3.5 if server == "hypercorn" else 0.5)
        for way in ("http", "channel"):
            (tmp_path / f"{way}.go").touch()
        for job in jobs:
            assert_honest_success(job.result()[0])
        process.wait(60)


@pytest.mark.parametrize(
    ("server", "target", "way"),
    [
        ("uvicorn", "app", "channel"),
        ("hypercorn", "app", "http"),
        ("hypercorn", "async_app", "http"),
    ],
)
def test_stuck_episode_is_given_up_and_does_not_keep_the_service_alive(
    tmp_path, capfd, server, target, way
):
    url, running = service(tmp_path, server, target, 0.2)
    with project(tmp_path), running as process, ThreadPoolExecutor() as pool:
        job = pool.submit(run_job, [tally_task("stuck")], {"vendor": url}, transport=way)
        wait_until((tmp_path / "stuck.began").exists)
        process.terminate()
        process.wait(60)
        (record,) = job.result()
    assert "The service shut down" in record.trial.error
    assert record.has_trace
    assert "Unclosed" not in capfd.readouterr().err


def test_worker_that_has_served_its_last_request_still_finishes_its_channel_s_episode(tmp_path):
    url, running = service(tmp_path, "uvicorn", "app", 100, "--limit-max-requests", "3")
    with project(tmp_path), running as process, ThreadPoolExecutor() as pool:
        job = pool.submit(run_job, [tally_task("last")], {"vendor": url}, transport="channel")
        wait_until((tmp_path / "last.began").exists)
        wait_until(lambda: post(url, start_message()).status == 503)
        (tmp_path / "last.go").touch()
        assert_honest_success(job.result()[0])
        process.wait(60)


def test_app_without_a_key_does_not_start(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    command = [sys.executable, "-m", "uvicorn", "service:app", "--port", "0"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env={"SHUTDOWN_SECONDS": "1"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode != 0
    assert "PLURAL_SIGNING_KEY isn't set" in done.stderr

import json
import socket

import pytest
from click.testing import CliRunner
from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from plural.external import Episode, serve, verify_request
from plural.protocol import signing
from plural_external.cli import commands
from tests.support.processes import plural
from tests.support.serving import KEY, served


def work(episode, run):
    if episode.task.instructions == "fail":
        raise LookupError("no doors")
    size = sum(len(episode.read(path)) for path in episode.files)
    run.tool("measure", arguments={"unit": "bytes"}, result=size)
    return f"\x1b[31m{size} bytes"


@pytest.fixture
def url(private_environment, monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)
    with served(serve.app(work, key=KEY)) as address:
        yield address


def try_(*arguments):
    return CliRunner().invoke(commands, ["external", "try", *map(str, arguments)])


def test_vendor_sees_the_trace_and_the_answer_as_harmless_text(url):
    shown = plural("external", "try", "Measure.", "--url", url).stdout
    assert "user: Measure." in shown
    assert 'calls measure {"unit":"bytes"}' in shown
    assert shown.endswith("Answer: \\x1b[31m0 bytes\n")


@pytest.mark.parametrize("transport", ["http", "channel"])
def test_files_reach_the_agent(url, tmp_path, transport):
    (tmp_path / "plan é.pdf").write_bytes(bytes(700_000))
    options = ("--file", tmp_path / "plan é.pdf", "--transport", transport, "--json")
    outcome = json.loads(try_("Measure.", "--url", url, *options).stdout)
    assert outcome["answer"].endswith("700000 bytes")
    assert outcome["trace"]["steps"][0]["message"] == "Measure."


def test_giving_up_fails_the_command(url):
    done = try_("fail", "--url", url)
    assert done.exit_code == 1
    assert "Gave up: LookupError: no doors" in done.output


@pytest.mark.parametrize("transport", ["http", "channel"])
def test_wrong_key_is_explained(url, monkeypatch, transport):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", signing.new_key())
    done = try_("Measure.", "--url", url, "--transport", transport)
    assert done.exit_code == 1
    assert "same PLURAL_SIGNING_KEY" in done.output


@pytest.mark.parametrize("transport", ["http", "channel"])
def test_redirect_is_not_followed(url, transport):
    async def moved(scope, receive, send):
        if scope["type"] != "lifespan":
            await RedirectResponse(url)(scope, receive, send)

    with served(moved) as address:
        assert (
            "follows no redirect" in try_("Hi.", "--url", address, "--transport", transport).output
        )


def test_dead_or_silent_service_is_explained(monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{ours.getsockname()[1]}"
        assert "Start the service" in try_("Hi.", "--url", address).output
        ours.listen()
        assert "within 0.1 seconds" in try_("Hi.", "--url", address, "--timeout", 0.1).output


def test_hand_written_service_learns_why_its_trace_is_refused(monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)
    app = FastAPI()

    def count(episode):
        episode.trace({"schema_version": "ATIF-v1.8", "steps": []})
        episode.finish(episode.act("submit", doors=12))

    @app.post("/plural")
    async def start(request: Request, background: BackgroundTasks):
        background.add_task(count, Episode(verify_request(await request.body(), request.headers)))
        return Response(status_code=202)

    with served(app) as address:
        done = try_("Count.", "--url", f"{address}/plural")
    assert done.exit_code == 0
    assert "A Job would refuse the trace. The trace: agent is missing" in done.output
    assert "This Task has no actions." in done.output

"""The same episodes against real Jobs: every transport, server, host and kind of `work`.

Each scenario is an agent that checks what it sees and then answers "ok".
"""

import asyncio
import contextlib
import inspect
import tempfile
from datetime import UTC, datetime

import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from starlette.applications import Starlette
from starlette.routing import Route, WebSocketRoute

from plural.external import (
    AsyncEpisode,
    Episode,
    EpisodeClosedError,
    EpisodeError,
    serve,
    verify_request,
)
from plural.protocol import limits
from plural.protocol.errors import InputError
from tests.support.processes import wait_until
from tests.support.serving import served
from tests.support.tally import SCAN, assert_honest_success, project, run_job, tally_task

FILES = {"plans/50% é#1.bin": SCAN, "empty.txt": b""}
SCAN_PATH = "task-resources/plans/50% é#1.bin"
OWN_TRACE = {
    "schema_version": "ATIF-v1.8",
    "agent": {"name": "by-hand", "version": "1"},
    "steps": [{"step_id": 1, "source": "agent", "message": "ok"}],
}

SCENARIOS = {}
# What agents saw once they could no longer tell the Job, by episode.
AFTERWARDS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


class Either:
    """Lets one scenario await the calls of both kinds of episode."""

    def __init__(self, episode):
        self.episode = episode

    def __getattr__(self, name):
        member = getattr(self.episode, name)
        if inspect.ismethod(member) and not inspect.iscoroutinefunction(member):
            return lambda *given, **named: asyncio.to_thread(lambda: member(*given, **named))
        return member


async def async_work(episode, run):
    return await SCENARIOS[episode.task.name](Either(episode), run) or "ok"


def blocking_work(episode, run):
    return asyncio.run(async_work(episode, run))


@scenario
async def looks(episode, run):
    assert (episode.task.instructions, episode.task.info) == ("Do looks.", {"floor": 2})
    assert episode.observation == "empty"
    assert {action.name for action in episode.actions} == {"mark", "label", "close", "jam"}
    assert sorted(episode.files) == ["task-resources/empty.txt", SCAN_PATH]
    assert episode.deadline > datetime.now(UTC)
    assert episode.id == episode.start.episode_id
    assert episode.start.urls.mcp.startswith("http://127.0.0.1:")


@scenario
async def acts(episode, run):
    assert await episode.act("mark", number=10**30) == 1
    assert await episode.act("label", name="é") == {"name": "é", "config": ""}
    run.tool("label", arguments={"name": "é"}, result={"name": "é", "config": ""})
    assert not episode.done
    assert await episode.act("close") == "closed"
    assert episode.done
    with pytest.raises(EpisodeClosedError, match="no more actions"):
        await episode.act("mark")
    assert await episode.read("task-resources/empty.txt") == b""


@scenario
async def acts_at_once(episode, run):
    counts = await asyncio.gather(*(episode.act("mark", number=n) for n in range(6)))
    assert sorted(counts) == [1, 2, 3, 4, 5, 6]


@scenario
async def leaves_an_action_running(episode, run):
    slow = asyncio.ensure_future(episode.act("mark", seconds=0.2))
    while not (slow.done() or episode.episode._client._acting):
        await asyncio.sleep(0.01)
    await episode.finish("ok")
    with contextlib.suppress(EpisodeClosedError):
        await slow


@scenario
async def errs(episode, run):
    assert await episode.act("mark", number=-1) == {"error": "No negative marks."}
    assert "number" in (await episode.act("mark", number="one"))["error"]
    assert 'Did you mean "mark"' in (await episode.act("makr"))["error"]
    assert "error" in await episode.act("a/b?\n\ud800" + "é" * 50_000)
    with pytest.raises(InputError, match="can't be written as JSON"):
        await episode.act("mark", number=object())
    with pytest.raises(EpisodeError, match="413"):
        await episode.act("label", name="x" * (limits.ACTION_BYTES + 9))
    assert await episode.act("mark") == 1


@scenario
async def reads(episode, run):
    assert await episode.read(SCAN_PATH) == SCAN
    with tempfile.TemporaryDirectory() as folder:
        saved = await episode.download(SCAN_PATH, folder)
        assert (saved.name, saved.read_bytes()) == ("50% é#1.bin", SCAN)
    with pytest.raises(EpisodeError, match=r'Did you mean "task-resources/empty\.txt"'):
        await episode.read("empty.txt")


@scenario
async def finishes_itself(episode, run):
    await episode.act("mark")
    await episode.finish("ok")
    with pytest.raises(EpisodeClosedError):
        await episode.finish("again")
    with pytest.raises(EpisodeClosedError):
        await episode.act("mark")
    AFTERWARDS[episode.id] = "closed"
    return "too late"


@scenario
async def traces_itself(episode, run):
    assert not await episode.trace({"steps": "malformed"})
    assert await episode.trace(OWN_TRACE)
    assert not await episode.trace({**OWN_TRACE, "notes": "a second final trace"})


@scenario
async def raises(episode, run):
    await episode.act("mark")
    raise LookupError("no doors")


@scenario
async def raises_at_once(episode, run):
    raise LookupError("no doors")


@scenario
async def gives_up(episode, run):
    await episode.give_up("no doors")


@scenario
async def answers_badly(episode, run):
    await episode.act("mark")
    return {"doors": object()}


@scenario
async def jams(episode, run):
    with pytest.raises(EpisodeClosedError) as caught:
        await episode.act("jam")
    AFTERWARDS[episode.id] = str(caught.value)


def hosts():
    apps = {}
    for work in (blocking_work, async_work):
        apps[f"/app-{work.__name__}"] = serve.app(work)

        path, endpoint = f"/fastapi-{work.__name__}", serve.endpoint(work)
        apps[path] = FastAPI()
        apps[path].add_api_route(path, endpoint, methods=["POST"])
        apps[path].add_api_websocket_route(path, endpoint.channel)

        path, endpoint = f"/starlette-{work.__name__}", serve.endpoint(work)
        routes = [Route(path, endpoint, methods=["POST"]), WebSocketRoute(path, endpoint.channel)]
        apps[path] = Starlette(routes=routes)
    return apps


@pytest.fixture(scope="module", params=["http", "channel"])
def records(request, tmp_path_factory):
    with project(tmp_path_factory.mktemp("job")), contextlib.ExitStack() as servers:
        urls = {}
        for server in ("uvicorn", "hypercorn"):
            apps = hosts()

            async def by_path(scope, receive, send, apps=apps):
                await apps[scope.get("path", "/app-async_work")](scope, receive, send)

            url = servers.enter_context(served(by_path, server))
            urls |= {f"{server}-{path[1:]}": url + path for path in apps}
        tasks = [tally_task(name, FILES) for name in SCENARIOS]
        found = run_job(tasks, urls, transport=request.param, concurrency=2)
        assert len(found) == 12 * len(SCENARIOS)
        return found


def test_episode_shows_what_the_job_sent(records):
    for record in records.of("looks"):
        assert_honest_success(record)


def test_each_action_is_observed_once_and_traced_once(records):
    for record in records.of("acts"):
        assert_honest_success(record)
        assert [action.name for action in record.actions] == ["mark", "label", "close"]
        assert record.actions[0].arguments == {"number": 10**30}
        assert records.calls(record) == ["mark", "label", "close", "mark"]
        assert records.trace(record).steps[0].message == "Do acts."


def test_actions_may_be_taken_from_several_threads_or_tasks(records):
    for record in records.of("acts_at_once"):
        assert_honest_success(record)
        assert sorted(record.state.value["marks"]) == [0, 1, 2, 3, 4, 5]


def test_action_that_is_still_running_at_the_end_is_traced_and_earns_no_finding(records):
    for record in records.of("leaves_an_action_running"):
        assert_honest_success(record)
        assert records.calls(record) == ["mark"]


def test_agent_can_recover_from_its_mistakes(records):
    for record in records.of("errs"):
        assert_honest_success(record)


def test_files_arrive_whole_in_memory_or_on_disk(records):
    for record in records.of("reads"):
        assert_honest_success(record)


def test_work_that_finishes_itself_still_sends_its_trace_first(records):
    for record in records.of("finishes_itself"):
        assert_honest_success(record)
        assert wait_until(lambda r=record: AFTERWARDS.get(r.trial.episode_id), 10) == "closed"


def test_refused_trace_costs_nothing_and_a_hand_written_one_stands(records):
    for record in records.of("traces_itself"):
        assert_honest_success(record)
        assert records.trace(record).agent.name == "by-hand"


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("raises", "LookupError: no doors"),
        ("raises_at_once", "LookupError: no doors"),
        ("gives_up", "no doors"),
        ("answers_badly", "can't be written as JSON"),
    ],
)
def test_failure_reaches_the_job_with_its_reason_and_trace(records, task, reason):
    for record in records.of(task):
        assert (record.trial.status, record.trial.score) == ("agent_failure", 0)
        assert reason in record.trial.error
        assert records.trace(record).facts().status == "failed"


def test_fault_of_the_app_closes_the_episode_without_its_text(records):
    for record in records.of("jams"):
        assert (record.trial.status, record.trial.score) == ("error", None)
        assert "jammed" not in wait_until(lambda r=record: AFTERWARDS.get(r.trial.episode_id), 10)


@pytest.mark.parametrize("kind", [Episode, AsyncEpisode])
def test_hand_written_service_trusts_the_jobs_self_signed_certificate(tmp_path, kind):
    async def work(episode):
        assert episode.start.urls.actions.startswith("https://")
        assert await episode.read(SCAN_PATH) == SCAN
        await episode.trace(OWN_TRACE)
        await episode.finish("ok")

    app = FastAPI()

    @app.post("/")
    async def start(request: Request, background: BackgroundTasks):
        message = verify_request(await request.body(), request.headers)
        if message.type == "episode.start":
            background.add_task(work, Either(kind(message)))

    with project(tmp_path), served(app) as url:
        (record,) = run_job([tally_task("tls", FILES)], {"vendor": url}, tls_self_signed=True)
    assert_honest_success(record)

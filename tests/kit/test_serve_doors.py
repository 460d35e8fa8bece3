"""What `serve` says to each kind of request, on the wire."""

import asyncio
import contextvars
import functools
import gc
import json
import queue
import threading
import weakref

import aiohttp
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI

from plural.external import JobUnreachableError, Tracer, serve
from plural.protocol import atif, channel, codec, limits, messages, signing
from plural.protocol.errors import InputError
from plural_external.serving import service
from plural_external.tracing import document
from plural_external.tracing.run import current_run
from tests.support.processes import wait_until
from tests.support.serving import KEY, dialled, post, served, signed, start_message
from tests.support.tracing import facts

PING = codec.encode(messages.Ping())
CONFIG = """
agent: {name: bot, version: "1.10"}
tracing: {production: false, redact: ['card-\\d+']}
"""


@pytest.fixture(autouse=True)
def key(private_environment, monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine is, work that doesn't wait counts as quick."""
    monkeypatch.setattr(service, "FIRST_REPLY_SECONDS", 60)


@pytest.fixture
def tracer(tmp_path):
    (tmp_path / "plural-agent.yaml").write_text(CONFIG)
    return Tracer(tmp_path / "plural-agent.yaml")


def shout(episode, run):
    return episode.task.instructions.upper()


async def shout_async(episode, run):
    return shout(episode, run)


class Shouter:
    async def __call__(self, episode, run):
        return shout(episode, run)


@pytest.mark.parametrize("work", [shout, shout_async, Shouter(), lambda e, r: shout_async(e, r)])
def test_quick_work_answers_with_its_trace_in_the_first_reply(patient, work):
    with served(serve.app(work)) as url:
        reply = post(f"{url}/any/path", start_message("hello"))
    assert (reply.status, reply.body["response"]) == (200, "HELLO")
    steps = atif.read(reply.body["trace"]).steps
    assert [(step.source, step.message) for step in steps] == [
        ("user", "hello"),
        ("agent", "HELLO"),
    ]


@pytest.mark.parametrize("server", ["uvicorn", "hypercorn"])
def test_only_verified_requests_are_served_and_learn_the_version(tracer, server):
    with served(serve.app(shout, tracer=tracer), server) as url:
        headers = signed(PING)
        ping = post(url, PING, headers)
        assert (ping.status, ping.headers[messages.VERSION_HEADER]) == (200, "1.10")
        for wrong, cause in [
            (headers, "received before"),
            ({}, "isn't signed"),
            (signed(PING, signing.new_key()), "doesn't match"),
            (signed(PING, age=400), "clocks"),
        ]:
            reply = post(url, PING, wrong)
            assert reply.status == 401
            assert cause in reply.body["error"]
            assert messages.VERSION_HEADER not in reply.headers
        assert post(url, b'{"protocol": "other"}').status == 400
        assert post(url, b"x" * (limits.START_BYTES + 1), {}).status == 413


@pytest.mark.parametrize("server", ["uvicorn", "hypercorn"])
async def test_channel_opens_once_for_a_signed_upgrade_and_answers_beats(tracer, server):
    with served(serve.app(shout, tracer=tracer), server) as url:
        headers = signed(channel.UPGRADE_BODY)
        async with dialled(url, headers) as line:
            assert line.socket._response.headers[messages.VERSION_HEADER] == "1.10"
            await line.socket.send_bytes(channel.pack({"op": "beat"}))
            assert (await line.next())[0]["op"] == "beat"
        for wrong in (headers, {}, signed(PING)):
            with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
                async with dialled(url, wrong):
                    pass
            assert caught.value.status == 401


async def test_broken_frame_closes_only_its_own_channel(patient):
    with served(serve.app(shout)) as url:
        async with dialled(url) as broken, dialled(url) as sound:
            await broken.socket.send_bytes(b"not a parcel")
            assert (await broken.socket.receive()).type == aiohttp.WSMsgType.CLOSE
            await sound.start(7, "hi")
            head, body = await sound.next()
            assert (head["id"], head["status"], body["response"]) == (7, 200, "HI")


async def test_silent_channel_is_dropped_and_fails_pending_and_later_calls(monkeypatch):
    monkeypatch.setattr(channel, "BEAT_SECONDS", 0.05)
    errors = []

    def work(episode, run):
        for _ in range(2):
            with pytest.raises(JobUnreachableError) as caught:
                episode.act("wait")
            errors.append(str(caught.value))

    with served(serve.app(work)) as url:
        async with dialled(url) as line:
            await line.start(1)
            while (await line.next())[0]["op"] != "act":
                pass
            monkeypatch.setattr(channel, "SILENCE_SECONDS", 0.1)
            await asyncio.to_thread(wait_until, lambda: len(errors) == 2)
    assert all("channel to the Job has closed" in error for error in errors)


async def test_starts_past_the_concurrency_get_429_at_both_doors():
    release = threading.Event()
    with served(serve.app(lambda episode, run: release.wait(), concurrency=1)) as url:
        async with dialled(url) as line:
            await line.start(1)
            assert (await line.next())[0]["status"] == 202
            await line.start(2)
            head, _ = await line.next()
            assert (head["status"], head["headers"]) == (429, {"retry-after": "1"})
            busy = post(url, start_message())
            assert (busy.status, busy.headers["Retry-After"]) == (429, "1")
            assert post(url, PING).status == 200
            release.set()
            assert (await line.next())[0]["op"] == "trace"
            await line.start(3)
            assert (await line.next())[0]["status"] in (200, 202)


async def test_episodes_leave_the_host_apps_threads_alone_and_see_its_context():
    tenant = contextvars.ContextVar("tenant")
    everyone, tenants = threading.Barrier(61), []

    def work(episode, run):
        tenants.append(tenant.get())
        everyone.wait()

    host = FastAPI()
    host.get("/health")(lambda: "up")
    host.add_api_websocket_route("/plural", serve.endpoint(work).channel)

    async def app(scope, receive, send):
        tenant.set("acme")
        await host(scope, receive, send)

    with served(app) as url:
        async with dialled(f"{url}/plural") as line, aiohttp.ClientSession() as session:
            for number in range(60):
                await line.start(number)
            await asyncio.to_thread(wait_until, lambda: everyone.n_waiting == 60)
            assert await (await session.get(f"{url}/health")).json() == "up"
            everyone.wait()
    assert tenants == ["acme"] * 60


def fail(episode, run):
    raise ValueError(f"card-4242 declined for {episode.start.token}")


async def leave(episode, run):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (fail, "ValueError: [REDACTED] declined for [REDACTED]"),
        (leave, "SystemExit"),
        (lambda episode, run: object(), "can't be written as JSON"),
        (lambda episode, run: "x" * limits.ANSWER_BYTES, "over the limit"),
        (lambda episode, run: json.loads("[" * 150 + "]" * 150), "nested more than 100"),
    ],
)
def test_failure_is_reported_at_once_as_giving_up(patient, tracer, work, reason):
    with served(serve.app(work, tracer=tracer)) as url:
        reply = post(url, start_message())
    assert reason in reply.body["error"]
    assert "response" not in reply.body
    assert atif.read(reply.body["trace"]).facts().status == "failed"
    assert "card-" not in json.dumps(reply.body)


async def test_work_that_outlives_its_deadline_is_written_off(monkeypatch):
    monkeypatch.setattr(service, "OVERDUE_SECONDS", -600)

    async def work(episode, run):
        await asyncio.Event().wait()

    with served(serve.app(work)) as url:
        async with dialled(url) as line:
            await line.start(1)
            assert (await line.next())[0]["status"] == 202
            _, trace = await line.next()
            assert "past its deadline" in atif.read(trace).facts().error


async def test_refused_trace_does_not_stop_the_answer_and_nothing_is_sent_twice():
    def work(episode, run):
        episode.finish("mine")
        return "ignored"

    with served(serve.app(work)) as url:
        async with dialled(url) as line:
            await line.start(1)
            sent, is_accepted = [], False
            while len(sent) < 2 or not is_accepted:
                head, body = await line.next()
                if head["op"] == "reply":
                    is_accepted = head["status"] == 202
                    continue
                sent.append((head["op"], body.get("response")))
                status = 422 if head["op"] == "trace" else 200
                reply = {"op": "reply", "id": head["id"], "status": status}
                await line.socket.send_bytes(channel.pack(reply))
            await line.socket.send_bytes(channel.pack({"op": "beat"}))
            assert (await line.next())[0]["op"] == "beat"
    assert sent == [("trace", None), ("finish", "mine")]


async def test_trace_in_progress_is_sent_while_work_goes_on(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG.replace("false,", "false, flush: 'steps:1',"))
    seen = threading.Event()

    def work(episode, run):
        run.tool("measure", result=12)
        seen.wait()

    with served(serve.app(work, tracer=Tracer(tmp_path / "config.yaml"))) as url:
        async with dialled(url) as line:
            await line.start(1)
            while (parcel := await line.next())[0]["op"] != "trace":
                pass
            seen.set()
    assert atif.read(parcel[1]).facts().in_progress


def test_endpoint_without_a_key_serves_nobody_and_says_why(monkeypatch):
    monkeypatch.delenv("PLURAL_SIGNING_KEY")
    app = FastAPI()
    app.post("/plural")(serve.endpoint(shout))
    with served(app) as url:
        reply = post(f"{url}/plural", PING)
    assert reply.status == 500
    assert "PLURAL_SIGNING_KEY isn't set" in reply.body["error"]
    assert "/plural" in app.openapi()["paths"]


@pytest.mark.parametrize(
    ("work", "options", "cause"),
    [
        (lambda episode: 1, {}, r"def work\(episode, run\)"),
        (shout, {"concurrency": 0}, "concurrency"),
        (shout, {"shutdown_seconds": "5"}, "shutdown_seconds"),
        (shout, {"ca_bundle": "missing.pem"}, r"missing\.pem"),
    ],
)
def test_wrong_set_up_stops_start_up(work, options, cause):
    with pytest.raises(InputError, match=cause):
        serve.app(work, **options)


@pytest.mark.parametrize("ending", ["returns", "raises", "finishes"])
async def test_service_goes_on_answering_while_a_large_trace_is_written(monkeypatch, ending):
    writing, may_go_on, encode = threading.Event(), threading.Event(), document.encode

    def slowly(recording):
        writing.set()
        assert may_go_on.wait(60)
        return encode(recording)

    async def work(episode, run):
        for number in range(1000):
            run.tool("note", {"number": number})
        if ending == "raises":
            raise LookupError("no doors")
        return await episode.finish("ok") if ending == "finishes" else "ok"

    monkeypatch.setattr(document, "encode", slowly)
    monkeypatch.setattr(service, "FIRST_REPLY_SECONDS", 0)
    with served(serve.app(work)) as url:
        async with dialled(url) as line:
            await line.start(1)
            assert await asyncio.to_thread(writing.wait, 60)
            assert post(url, PING).status == 200
            may_go_on.set()
            assert (await line.next())[0]["status"] == 202
            head, trace = await line.next()
    assert head["op"] == "trace"
    assert sum("tool_calls" in step for step in trace["steps"]) == 1000


def test_log_of_an_episode_is_freed_as_it_ends_without_the_collector(patient):
    logs = []

    async def work(episode, run):
        logs.append(weakref.ref(run.recording))

    gc.disable()
    try:
        with served(serve.app(work)) as url:
            assert post(url, start_message()).status == 200
            wait_until(lambda: logs[0]() is None)
    finally:
        gc.enable()


async def reply(line, request, body=None):
    head = {"op": "reply", "id": request["id"], "status": 200}
    await line.socket.send_bytes(channel.pack(head, json.dumps(body).encode()))


async def reply_to(line, op, body=None):
    """Answer the service's next request, which must be an *op*, and return what it sent."""
    while (parcel := await line.next())[0]["op"] == "reply":
        pass
    assert parcel[0]["op"] == op, parcel
    await reply(line, parcel[0], body)
    return parcel[1]


@pytest.mark.parametrize(
    "run_it", [asyncio.run, lambda coroutine: coroutine], ids=["runs", "passes"]
)
async def test_plain_wrapper_may_run_async_work_itself_or_hand_it_back(patient, run_it):
    loops = []

    async def work(episode, run):
        loops.append(asyncio.get_running_loop())
        return [await episode.act("look"), current_run() is run]

    @functools.wraps(work)
    def wrapper(episode, run):
        return run_it(work(episode, run))

    with served(serve.app(wrapper)) as url:
        async with dialled(url) as line:
            await line.start(1)
            await reply_to(line, "act", {"observation": "seen", "done": False})
            await reply_to(line, "trace")
            assert await reply_to(line, "finish") == {"response": ["seen", True]}
            assert loops[0].is_closed() == (run_it is asyncio.run)


async def test_stalled_job_is_sent_one_in_progress_trace_at_a_time(collector, patient):
    written = queue.SimpleQueue()

    def work(episode, run):
        send = run.recording.send
        run.recording.send = lambda trace: written.put(send(trace))
        for number in range(3):
            run.tool("t", result=number)
            written.get()
        episode.act("wait")
        written.get()

    with served(serve.app(work, tracer=collector.tracer(flush="steps:1"))) as url:
        async with dialled(url) as line:
            await line.start(1)
            (trace, first), (act, _) = await line.next(), await line.next()
            assert (trace["op"], act["op"]) == ("trace", "act")
            await reply(line, trace)
            await reply(line, act, {"observation": "over", "done": False})
            second, final = await reply_to(line, "trace"), await reply_to(line, "trace")
            await reply_to(line, "finish")
    assert [(len(one["steps"]), facts(one)["status"]) for one in (first, second, final)] == [
        (2, "in_progress"),
        (5, "in_progress"),
        (5, "completed"),
    ]


def test_trace_that_cannot_be_encoded_never_costs_the_answer(patient, monkeypatch, caplog):
    monkeypatch.setattr(document, "encode", lambda recording: 1 / 0)
    with served(serve.app(shout)) as url:
        assert post(url, start_message("hi")).body == {"response": "HI"}
    assert "the trace wasn't kept. It couldn't be encoded (ZeroDivisionError)" in caplog.text


def test_background_tasks_of_the_host_s_dependencies_run_beside_a_long_episode():
    audited = threading.Event()

    def audit(tasks: BackgroundTasks):
        tasks.add_task(audited.set)

    app, endpoint = FastAPI(), serve.endpoint(lambda episode, run: audited.wait(60))
    app.add_api_route("/", endpoint, methods=["POST"], dependencies=[Depends(audit)])
    with served(app) as url:
        assert post(url, start_message()).status == 202
        assert audited.wait(60)


def test_traceback_in_the_log_holds_no_token(patient, caplog):
    def work(episode, run):
        raise LookupError(f"Bearer {episode.start.token}")

    with served(serve.app(work)) as url:
        post(url, start := start_message())
    assert "LookupError: Bearer [REDACTED]" in caplog.text and start.token not in caplog.text

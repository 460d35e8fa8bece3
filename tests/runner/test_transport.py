"""Which way a Job reaches a service on another machine, here one behind a proxy."""

import asyncio
import json
import ssl
import time

import pytest
import trustme
from aiohttp import web

from plural import Benchmark, Job
from plural.protocol import channel, signing
from tests.support.apps import counting_task, question
from tests.support.processes import free_port
from tests.support.proxy import HOST, ConnectProxy
from tests.support.scripted import KEY, ScriptedService, agent_at, answering


class ChannelService(ScriptedService):
    """Also offers the channel, written from docs/protocol.md: `work(start, call, socket)`."""

    def __init__(self, work, **options):
        super().__init__(answering("by POST"), **options)
        self.work, self.frames, self.sockets = work, [], []

    def routes(self):
        return [*super().routes(), web.get("/plural", self._channel)]

    async def _channel(self, request):
        keys = signing.parse_keys(KEY, source="")
        signing.verify(channel.UPGRADE_BODY, request.headers, keys, now=time.time())
        socket = web.WebSocketResponse(protocols=["plural-episode-v1"], compress=False)
        await socket.prepare(request)
        self.sockets.append(socket)
        socket.tcp, waiting = request.transport, {}

        async def call(op, start, body, **head):
            number = len(waiting) + 1
            waiting[number] = asyncio.get_running_loop().create_future()
            head |= {"op": op, "id": number, "token": start["token"]}
            await socket.send_bytes(channel.pack(head, json.dumps(body).encode()))
            return await waiting[number]

        async def run(number, start):
            if (reply := await self.work(start, call, socket)) is not None:
                status, body = reply
                head = {"op": "reply", "id": number, "status": status}
                await socket.send_bytes(channel.pack(head, json.dumps(body).encode()))

        async for frame in socket:
            self.frames.append(parcels := list(channel.unpack(frame.data)))
            for head, body in parcels:
                if head["op"] == "start":
                    self.background.append(asyncio.create_task(run(head["id"], json.loads(body))))
                elif head["op"] == "reply":
                    waiting[head["id"]].set_result((head["status"], json.loads(body)))
        return socket


async def count_to_three(start, call, socket):
    if start["actions"]:
        assert await call("act", start, {"by": 3}, name="add") == (
            200,
            {"observation": 3, "done": False},
        )
    return 200, {"response": "42"}


@pytest.fixture
async def remote(tmp_path, monkeypatch):
    """`await remote(service, tasks, **options)` scores a service whose URL isn't loopback."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def run(service, tasks, **options):
        service.tls = tls
        async with service:
            url = f"https://{HOST}:{service.port}/plural"
            agent = agent_at(url, ca_bundle=str(tmp_path / "ca.pem"))
            job = Job(Benchmark(name="all", tasks=tasks), agents=[agent], **options)
            trials = (await job.run_async()).trials
        assert proxy.tunnels
        return trials

    async with ConnectProxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        yield run


async def test_a_remote_service_is_reached_by_the_channel_on_a_few_shared_connections(remote):
    service = ChannelService(count_to_three)
    trials = await remote(service, [counting_task(f"t{number}") for number in range(200)])
    assert {trial.score for trial in trials} == {1}
    assert service.starts == [] and 1 < len(service.sockets) <= 8
    assert max(map(len, service.frames)) > 1


async def test_a_loopback_service_or_a_chosen_address_gets_the_post(remote):
    async with ChannelService(count_to_three) as local:
        await Job(question(), agents=[local.agent()]).run_async()
    far = ChannelService(count_to_three)
    await remote(far, [question()], listen=f"127.0.0.1:{free_port()}")
    assert [(len(each.starts), each.sockets) for each in (local, far)] == [(1, [])] * 2


async def test_without_the_channel_answers_still_score_and_other_tasks_say_why_at_once(remote):
    async def script(caller):
        return {"response": "42"} if caller.task["name"] == "q" else web.Response(status=202)

    service = ScriptedService(script)
    answered, with_apps, deferred = await remote(
        service, [question(), counting_task(), question("202")]
    )
    assert (answered.score, with_apps.status, deferred.status) == (1, "error", "error")
    assert with_apps.executions == 0 and len(service.starts) == 2
    assert "--listen" in with_apps.error and "--listen" in deferred.error


async def test_asking_for_a_channel_that_isnt_offered_is_an_error(score):
    scored = await score(
        [question(f"q{n}") for n in range(40)], answering("42"), transport="channel"
    )
    assert set(scored.outcomes.values()) == {("error", None)} and scored.service.starts == []
    assert "doesn't offer the channel" in scored.trial.error


async def test_an_upgrade_follows_no_redirect():
    async with ChannelService(count_to_three) as elsewhere:

        async def redirect(request):
            raise web.HTTPTemporaryRedirect(elsewhere.url)

        service = ChannelService(None)
        service._channel = redirect
        async with service:
            result = await Job(
                question(), agents=[service.agent()], transport="channel"
            ).run_async()
    assert "answered 307" in result.trials[0].error and elsewhere.sockets == []


@pytest.mark.parametrize("garbage", [None, b"not a parcel", "text"])
async def test_a_dropped_connection_costs_only_its_open_episodes(garbage):
    async def work(start, call, socket):
        if (name := start["task"]["name"]) == "later":
            return await count_to_three(start, call, socket)
        await call("act", start, {"by": 100 if name == "done" else 3}, name="add")
        if garbage is None:
            socket.tcp.abort()
        else:
            await (socket.send_str if garbage == "text" else socket.send_bytes)(garbage)

    tasks = [counting_task("open"), counting_task("done", expected=100), counting_task("later")]
    async with ChannelService(work) as service:
        exam = Benchmark(name="all", tasks=tasks)
        job = Job(exam, agents=[service.agent()], transport="channel", concurrency=1)
        trials = (await job.run_async()).trials
    assert [(t.status, t.score, t.executions) for t in trials] == [
        ("error", None, 1),
        ("completed", 1, 1),
        ("completed", 1, 1),
    ]
    assert "dropped" in trials[0].error


async def test_a_service_that_is_shutting_down_is_dialled_again():
    async def work(start, call, socket):
        first = socket is service.sockets[0]
        return (503, {"error": "shutting down"}) if first else (200, {"response": "42"})

    async with ChannelService(work) as service:
        result = await Job(question(), agents=[service.agent()], transport="channel").run_async()
    assert (result.trials[0].score, result.trials[0].executions) == (1, 2)


async def test_heartbeats_flow_while_an_agent_thinks_and_silence_ends_the_connection(monkeypatch):
    monkeypatch.setattr(channel, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(channel, "SILENCE_SECONDS", 1)

    async def think_for_ever(start, call, socket):
        return 202, {}

    async with ChannelService(think_for_ever) as service:
        result = await Job(question(), agents=[service.agent()], transport="channel").run_async()
    assert "nothing came from it" in result.trials[0].error
    assert any(head["op"] == "beat" for frame in service.frames for head, _ in frame)


def test_no_proxy_exempts_a_host(monkeypatch):
    from plural.outgoing import proxy_for

    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    urls = ["https://vendor.test/", "https://a.inside.test/", "https://localhost/"]
    assert [proxy_for(url) for url in urls] == ["http://127.0.0.1:3128", None, None]

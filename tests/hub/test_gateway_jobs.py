"""Recorded Jobs with a gateway: who gets a key, what the Trial shows, and who is to blame."""

import asyncio
import contextlib
import json

import openai
import pytest
from aiohttp import web

from plural import Agent, Job
from plural_runner.hub.client import Client
from plural_runner.hub.gateway import grants
from plural_runner.hub.gateway.options import GatewayOptions
from plural_runner.job import retries
from plural_runner.job.entrants import agent_record
from plural_runner.models import client as model_client
from plural_runner.results.records import GatewayUsage
from tests.support.apps import counting_task, question
from tests.support.hubs import hub_on_a_thread, hub_process
from tests.support.openai_stub import say
from tests.support.processes import plural, write_files
from tests.support.provider import KEY, cut, everything_under, failing, provider
from tests.support.scripted import (
    ScriptedService,
    agent_at,
    answering,
    on_a_thread,
    trace_of,
    write_agent,
)

ASKED = {"model": "small", "messages": [{"role": "user", "content": "Hello. " * 50}]}


@pytest.fixture
def gateway(place, monkeypatch):
    """`gateway(script, **options)` starts a hub that Jobs record to. It has a `stop`."""
    monkeypatch.setattr(retries, "_FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(model_client, "FIRST_BACKOFF_SECONDS", 0.001)
    with contextlib.ExitStack() as stack:

        def start(script, **options):
            stub = None if script is None else stack.enter_context(provider(script))
            chosen = stub and GatewayOptions(upstream=stub.url, key=KEY, **options)
            running = stack.enter_context(contextlib.ExitStack())
            hub = running.enter_context(hub_on_a_thread(**place, gateway=chosen))
            hub.stop, hub.stub = running.close, stub
            for name, value in hub.env.items():
                monkeypatch.setenv(name, value)
            return hub

        yield start


async def ask(caller):
    given = caller.start["gateway"]
    async with openai.AsyncOpenAI(base_url=given["url"], api_key=given["key"], max_retries=0) as ai:
        stream = await ai.chat.completions.create(**ASKED, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


def asking(times=1, on_failure=lambda error: {"error": str(error)}):
    async def script(caller):
        try:
            return {"response": [await ask(caller) for _ in range(times)][-1]}
        except openai.APIError as error:
            return on_failure(error)

    return script


async def test_only_a_recorded_run_at_a_hub_with_an_upstream_gives_a_gateway(gateway, score):
    gateway(None)
    without_upstream = await score(question(), lambda _: giving_up(), record=True)
    gateway([])
    unrecorded = await score(question(), answering("42"))
    for scored in (without_upstream, unrecorded):
        assert "gateway" not in scored.service.starts[0] and scored.trial.gateway is None
    assert without_upstream.outcome == ("agent_failure", 0)


async def giving_up():
    return {"error": "Too hard."}


async def test_each_execution_has_its_own_key_which_is_masked_and_then_revoked(
    gateway, score, project
):
    hub = gateway(lambda _: say("3"))

    async def script(caller):
        key, answer = caller.start["gateway"]["key"], await ask(caller)
        if len(caller.service.starts) == 1:
            return web.Response(status=503, text=key)
        await caller.act("note", text=key)
        await caller.act("add", by=int(answer))
        return {"response": key, "trace": trace_of(key)}

    scored = await score(counting_task(), script, record=True)
    assert scored.outcome == ("completed", 1)
    assert scored.trial.gateway == GatewayUsage(calls=2, prompt_tokens=200, completion_tokens=20)
    keys = {start["gateway"]["key"] for start in scored.service.starts}
    assert len(keys) == 2
    for key in keys:
        assert hub.api("GET", "/gateway/v1/models", key=key).status == 401
        assert key not in everything_under(project.parent)
    assert KEY not in everything_under(project.parent) + repr(scored.service.received)


@pytest.mark.parametrize(
    "trouble",
    [
        failing(500),
        failing(401),
        failing(400, "Your credit is too low."),
        cut(say("Cut midway. " * 50)),
    ],
)
async def test_agent_that_fails_after_a_provider_outage_gets_no_score(gateway, score, trouble):
    gateway(lambda _: trouble)
    scored = await score(question(), asking(), record=True)
    assert scored.outcome == ("error", None) and "outage" in scored.trial.error
    assert scored.trial.gateway.failed_calls == 1


async def test_agent_that_answers_despite_an_outage_is_scored(gateway, score):
    gateway(lambda _: failing(500))
    scored = await score(question(), asking(on_failure=lambda _: {"response": "42"}), record=True)
    assert scored.outcome == ("completed", 1)


@pytest.mark.parametrize(
    "on_failure",
    [lambda error: {"error": str(error)}, lambda _: web.Response(status=500)],
    ids=["gives up", "crashes"],
)
async def test_agent_that_spends_its_budget_has_itself_to_blame(gateway, score, on_failure):
    hub = gateway(lambda _: say("more"), budget=300)
    scored = await score(question(), asking(100, on_failure), record=True)
    assert scored.outcome == ("agent_failure", 0) and "spent its token budget" in scored.trial.error
    assert (scored.trial.executions, len(hub.stub.requests)) == (1, 2)


async def test_agent_that_fails_while_the_hub_is_down_gets_no_score(gateway, score, monkeypatch):
    monkeypatch.setattr(grants, "PATIENCE_SECONDS", 0.01)
    hub = gateway([])

    async def script(caller):
        if "gateway" not in caller.start:
            return {"error": "I have no model."}
        await asyncio.to_thread(hub.stop)
        return await asking()(caller)

    scored = await score([question("a"), question("b")], script, record=True, concurrency=1)
    assert scored.outcomes == {"a": ("error", None), "b": ("error", None)}
    assert all("Can't reach the hub" in trial.error for trial in scored.trials)


async def test_hub_that_restarted_during_an_episode_reports_an_outage(gateway):
    before = gateway([])
    async with Client() as client, grants.HubGateway(client, print) as keys:
        grant = await keys.grant(agent_record(agent_at("http://127.0.0.1:1/plural")), 600)
        client.url = gateway([]).url
        before.stop()
        assert "restarted" in (await grant.revoke()).outage


async def test_agent_on_another_machine_is_not_blamed_for_a_gateway_on_loopback(gateway):
    gateway([])
    remote, warnings = agent_record(agent_at("https://agents.example.com/plural")), []
    async with Client() as client, grants.HubGateway(client, warnings.append) as keys:
        grant = await keys.grant(remote, 600)
    assert grant.gateway is None and [(await grant.revoke()).outage] == warnings
    assert "--public-url" in warnings[0]


async def test_baseline_in_a_recorded_run_uses_its_own_endpoint(gateway):
    hub = gateway([])
    with provider([say("42")]) as own:
        agent = Agent(name="bare", model="small", endpoint=own.url)
        [trial] = (await Job(question(), agents=[agent], record=True).run_async()).trials
    assert (trial.score, trial.gateway, hub.stub.requests) == (1, None, [])


def test_trial_shows_observed_usage_beside_the_self_reported(project, tmp_path):
    async def script(caller):
        modest = {"message": "42", "metrics": {"prompt_tokens": 7, "completion_tokens": 1}}
        return {"response": await ask(caller), "trace": trace_of(modest)}

    task = {"task.yaml": "verifiers: exact\nexpected: 42\n", "instruction.md": "Answer."}
    write_files(project / "tasks/q", task)
    data = ("--data", tmp_path / "hub")
    owner = plural("hub", "key", "create", "--role", "owner", *data).stdout.strip()
    with provider([say("42")]) as stub, on_a_thread(ScriptedService(script)) as service:
        write_agent(project, service.url)
        flags = (*data, "--upstream", stub.url, "--price", "small=1/10", "--allow-model", "small")
        with hub_process(*flags, env={"PLURAL_UPSTREAM_KEY": KEY}) as hub:
            env = {"PLURAL_API_URL": hub.url, "PLURAL_API_KEY": owner}
            ran = plural("run", "--task", "q", "--agent", "vendor", "--record", "--json", env=env)
    trial_id = json.loads(ran.stdout)["trials"][0]["trial_id"]
    shown = plural("trial", "show", trial_id).stdout
    assert "observed: 1 call, 100 prompt tokens, 10 completion tokens, $0.000200" in shown
    assert "self-reported: 7 prompt tokens, 1 completion token" in shown
    fields = json.loads(plural("trial", "show", trial_id, "--json").stdout)
    assert (fields["gateway"]["prompt_tokens"], fields["usage"]["prompt_tokens"]) == (100, 7)

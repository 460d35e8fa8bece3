"""Starts that fail in passing, services that are full, and services that are gone."""

import asyncio
import itertools
import time

from aiohttp import web

from plural import Benchmark, Job
from plural.protocol import signing
from plural_runner.job.options import Observer
from tests.support.apps import counting_task, question
from tests.support.processes import free_port
from tests.support.scripted import ScriptedService, agent_at, answering


class Warnings(Observer):
    def __init__(self):
        self.heard = []

    def warn(self, message):
        self.heard.append(message)


def questions(count):
    return [question(f"q{number}") for number in range(count)]


async def test_a_retry_is_a_fresh_execution_and_the_old_token_is_dead(score):
    callers = []

    async def flaky(caller):
        callers.append(caller)
        if len(callers) == 1:
            return web.Response(status=503)
        if len(callers) == 2:
            caller.http_request.transport.abort()
            return web.Response()
        assert [(await old.act("add"))[0] for old in callers[:2]] == [401, 401]
        await caller.act("add", by=3)
        return {"response": "ok"}

    scored = await score(counting_task(), flaky)
    assert (scored.outcome, scored.trial.executions) == (("completed", 1), 3)
    ids = [start["episode_id"] for start in scored.service.starts]
    assert [each.episode_id for each in scored.record.executions] == ids and len(set(ids)) == 3
    assert len({headers["webhook-id"] for _, headers in scored.service.requests}) == 3
    assert "503" in scored.record.executions[0].note and scored.record.executions[2].note is None


async def test_an_agent_that_used_its_token_has_accepted_whatever_the_post_returns(score):
    async def work(caller):
        await caller.act("add", by=1)

        async def rest():
            await asyncio.sleep(0.05)
            await caller.act("add", by=2)
            await caller.finish()

        caller.later(rest())
        return web.Response(status=504)

    scored = await score(counting_task(), work)
    assert (scored.outcome, scored.trial.executions) == (("completed", 1), 1)


async def test_429_lowers_concurrency_and_uses_no_retry(score):
    running, refusals = 0, 0

    async def two_at_a_time(caller):
        nonlocal running, refusals
        if running == 2:
            refusals += 1
            return web.Response(status=429)
        running += 1
        await asyncio.sleep(0.02)
        running -= 1
        return {"response": "42"}

    scored = await score(questions(40), two_at_a_time, concurrency=8, retries=0)
    assert set(scored.outcomes.values()) == {("completed", 1)}
    assert 0 < refusals < 20


async def test_retry_after_is_honoured(score):
    times = []

    async def full_at_first(caller):
        times.append(time.monotonic())
        if len(times) == 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        return {"response": "42"}

    assert (await score(question(), full_at_first)).outcome == ("completed", 1)
    assert times[1] - times[0] >= 0.99


async def test_a_wait_beyond_the_bound_stops_the_agent(score):
    async def come_back_later(caller):
        return web.Response(status=429, headers={"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"})

    scored = await score(questions(50), come_back_later, concurrency=2)
    assert set(scored.outcomes.values()) == {("error", None)}
    assert len(scored.service.starts) < 10 and "busy for longer" in scored.trial.error


async def test_a_wrong_key_or_dead_service_stops_that_agent_with_one_message():
    warnings, exam = Warnings(), Benchmark(name="many", tasks=questions(300))
    async with (
        ScriptedService(answering("42")) as good,
        ScriptedService(answering("42"), key=signing.new_key()) as locked,
    ):
        dead = agent_at(f"http://127.0.0.1:{free_port()}/", "dead")
        agents = [dead, locked.agent("locked"), good.agent("good")]
        result = await Job(exam, agents=agents, observer=warnings, retries=1).run_async()
    assert [(each.agent_name, each.coverage, each.rank) for each in result.aggregates] == [
        ("good", 1, 1),
        ("dead", 0, None),
        ("locked", 0, None),
    ]
    dead_message, locked_message = sorted(warnings.heard)
    assert "nothing listens there" in dead_message
    assert "TEST_SIGNING_KEY" in locked_message and "same key" in locked_message
    assert len(locked.requests) < 150 and len(result.trials) == 900


async def test_tasks_that_crash_a_service_dont_stop_its_other_trials(score):
    async def fragile(caller):
        crashes = int(caller.task["name"][1:]) < 8
        return web.Response(status=500) if crashes else {"response": "42"}

    scored = await score(questions(30), fragile, concurrency=2, retries=0)
    assert [trial.score for trial in scored.trials] == [None] * 8 + [1] * 22


async def test_concurrency_and_rate_are_kept_for_each_agent():
    def watching(times):
        async def script(caller):
            times.append(caller.start["deadline"])
            await both.wait()
            return {"response": "42"}

        return script

    # Each Agent's one episode can end only while the other's is open too.
    both, first, second = asyncio.Barrier(2), [], []
    async with ScriptedService(watching(first)) as a, ScriptedService(watching(second)) as b:
        exam = Benchmark(name="four", tasks=questions(4))
        job = Job(exam, agents=[a.agent("a"), b.agent("b")], concurrency=1, rate=10)
        began = time.monotonic()
        assert (await job.run_async()).fully_scored
    assert time.monotonic() - began >= 0.3
    assert all(before < after for before, after in itertools.pairwise(first))


async def test_a_job_warns_once_when_the_service_is_another_release(score):
    async def newer(caller):
        return web.json_response({"response": "42"}, headers={"Plural-Agent-Version": "2.0"})

    await score(questions(5), newer, observer=(warnings := Warnings()))
    (message,) = warnings.heard
    assert '"2.0"' in message and '"0.1.0"' in message


async def test_an_agent_that_goes_down_for_a_deploy_is_waited_for():
    async def deploying(caller):
        if len(service.starts) == 10:
            service.ping_status = 502
        return web.Response(status=502) if service.ping_status == 502 else {"response": "42"}

    def pings():
        return sum(b'"ping"' in body for body, _ in service.requests)

    async with ScriptedService(deploying) as service:
        job = Job(
            Benchmark(name="all", tasks=questions(60)),
            agents=[service.agent()],
            retries=1,
            concurrency=4,
        )
        running = asyncio.create_task(job.run_async())
        while pings() < 2:
            await asyncio.sleep(0.02)
        service.ping_status = 200
        assert (await running).fully_scored


async def test_a_wrong_key_that_is_answered_with_400_stops_the_agent_too():
    async def refuse(request):
        service.requests.append(request)
        return web.Response(status=400)

    service = ScriptedService(None)
    service._handle = refuse
    async with service:
        job = Job(
            Benchmark(name="all", tasks=questions(400)),
            agents=[service.agent()],
            observer=(told := Warnings()),
        )
        await job.run_async()
    assert (
        len(service.requests) < 200 and len(told.heard) == 1 and "TEST_SIGNING_KEY" in told.heard[0]
    )


async def test_a_service_that_leaves_starts_unanswered_is_sent_fewer(score):
    waiting = 0

    async def stuck_at_first(caller):
        nonlocal waiting
        if len(service_starts := caller.service.starts) <= 4:
            await asyncio.Event().wait()
        waiting += 1
        await asyncio.sleep(0.01)
        waiting -= 1
        return {"response": "42" if waiting < 2 else str(len(service_starts))}

    tasks = [question(f"q{n}", limits={"max_seconds": 2}) for n in range(16)]
    scored = await score(tasks, stuck_at_first, concurrency=4, observer=(told := Warnings()))
    assert [trial.score for trial in scored.trials] == [0] * 4 + [1] * 12
    assert "--concurrency 1" in told.heard[0]

"""What a Trial is worth: every row of the table in docs/scoring.md."""

import asyncio
import dataclasses
import os
import time

import pytest
from aiohttp import web

from plural import App, DeterministicVerifier, Job, State, VerifierOutput, action
from tests.support.apps import Counter, counting_task, question
from tests.support.processes import free_port
from tests.support.scripted import ScriptedService, agent_at, answering, in_background


async def accept_and_stay_silent(caller):
    return web.Response(status=202)


async def test_an_agent_that_finishes_gets_the_verifiers_score(score):
    @in_background
    async def work(caller):
        assert await caller.act("add", by=3) == (200, {"observation": 3, "done": False})
        assert await caller.finish("three") == (200, {})

    scored = await score([counting_task("right"), counting_task("wrong", expected=4)], work)
    assert scored.outcomes == {"right": ("completed", 1), "wrong": ("completed", 0)}
    assert scored.record.answer == "three"
    assert scored.state == {"total": 3, "notes": []}


async def test_an_answer_in_the_first_reply_ends_the_episode(score):
    scored = await score(question(), answering("42"))
    assert scored.outcome == ("completed", 1)


async def test_giving_up_after_the_app_terminated_is_still_scored(score):
    @in_background
    async def work(caller):
        assert (await caller.act("add", by=100))[1]["done"]
        await caller.finish(error="lost my way")

    assert (await score(counting_task(expected=100), work)).outcome == ("completed", 1)


async def test_silence_through_the_grace_time_after_the_last_turn_is_still_scored(score):
    @in_background
    async def work(caller):
        assert not (await caller.act("add", by=1))[1]["done"]
        assert (await caller.act("add", by=2))[1]["done"]

    task = counting_task(limits={"max_turns": 2, "grace_seconds": 0.05})
    assert (await score(task, work)).outcome == ("completed", 1)


@pytest.mark.parametrize("in_first_reply", [False, True])
async def test_giving_up_before_done_scores_zero_even_with_the_right_state(score, in_first_reply):
    async def work(caller):
        await caller.act("add", by=3)
        if in_first_reply:
            return {"error": "too hard"}
        return caller.later(caller.finish(error="too hard"))

    scored = await score(counting_task(), work)
    assert scored.outcome == ("agent_failure", 0)
    assert "too hard" in scored.trial.error


async def test_missing_the_deadline_scores_zero(score):
    scored = await score(question(limits={"max_seconds": 1}), accept_and_stay_silent)
    assert scored.outcome == ("agent_failure", 0)
    assert "deadline" in scored.trial.error


async def test_never_replying_to_the_start_scores_zero(score):
    scored = await score(question(limits={"max_seconds": 1}), lambda _: asyncio.Event().wait())
    assert scored.outcome == ("agent_failure", 0)
    assert scored.trial.executions == 1


async def test_an_unreachable_agent_gets_no_score_and_no_rank():
    agent = agent_at(f"http://127.0.0.1:{free_port()}/plural")
    result = await Job(question(), agents=[agent], retries=1).run_async()
    (trial,), (aggregate,) = result.trials, result.aggregates
    assert (trial.status, trial.score, trial.executions) == ("error", None, 2)
    assert "nothing listens there" in trial.error
    assert (aggregate.coverage, aggregate.mean_score, aggregate.rank) == (0, None, None)


@pytest.mark.parametrize("status", [400, 401, 404, 301, 307])
async def test_a_refusal_or_redirect_gets_no_score_and_is_not_followed(score, status):
    async with ScriptedService(answering("42")) as elsewhere:

        async def refuse(caller):
            return web.Response(status=status, headers={"Location": elsewhere.url})

        scored = await score(question(), refuse)
    assert scored.outcome == ("error", None)
    assert f"answered {status}" in scored.trial.error
    assert (scored.trial.executions, elsewhere.requests) == (1, [])


async def test_a_service_that_has_never_reached_the_job_gets_no_score(score):
    task = counting_task(limits={"max_seconds": 1})
    walled_off = f"http://127.0.0.1:{free_port()}"
    scored = await score(task, accept_and_stay_silent, public_url=walled_off)
    assert scored.outcome == ("error", None)
    assert "firewall" in scored.trial.error


async def test_once_a_service_has_reached_the_job_its_silence_scores_zero(score):
    async def only_the_easy_one(caller):
        if caller.task["name"] == "easy":
            await caller.finish("42")
        return web.Response(status=202)

    address = f"127.0.0.1:{free_port()}"
    tasks = [question("easy"), question("hard", limits={"max_seconds": 1})]
    scored = await score(
        tasks, only_the_easy_one, listen=address, public_url=f"http://{address}", concurrency=1
    )
    assert scored.outcomes == {"easy": ("completed", 1), "hard": ("agent_failure", 0)}


async def test_an_apps_exception_gets_no_score_and_never_reaches_the_agent(score):
    @in_background
    async def work(caller):
        if caller.task["name"] == "bad":
            assert (await caller.act("crash"))[0] == 401
        else:
            await caller.act("add", by=3)
            await caller.finish()

    scored = await score([counting_task("bad"), counting_task("good")], work)
    assert scored.outcomes == {"bad": ("error", None), "good": ("completed", 1)}
    assert "apps.py, line" in scored.trial.error and "private trouble" in scored.trial.error
    assert "raise RuntimeError" in scored.record.output
    assert b"private trouble" not in b"".join(scored.service.received)


async def test_a_failed_reset_gets_no_score_and_sends_nothing(score):
    class Broken(App[State]):
        def reset(self):
            raise SystemExit("no database")

    scored = await score(counting_task(app=Broken()), answering("42"))
    assert scored.outcome == ("error", None)
    assert "no database" in scored.trial.error
    assert scored.service.starts == []


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (lambda episode: 1 / 0, "ZeroDivisionError"),
        (lambda episode: VerifierOutput(score=1.5), "from 0 to 1"),
        (lambda episode: float("nan"), "must be a number"),
        (lambda episode: None, "must be a number"),
        (lambda episode: VerifierOutput(1, evidence=object()), "JSON"),
    ],
)
async def test_a_failed_verifier_gets_no_score(score, check, cause):
    verifiers = ["exact", DeterministicVerifier(name="mine", check=check)]
    scored = await score(question(verifiers=verifiers), answering("42"))
    assert scored.outcome == ("error", None)
    assert 'Verifier "mine"' in scored.trial.error and cause in scored.trial.error
    assert scored.record.answer == "42"


async def test_a_trials_score_is_the_weighted_mean_and_verifiers_share_nothing(score):
    def spoil(episode):
        episode.answer.clear()
        return VerifierOutput(0.2, evidence={"why": "partly"}, metrics={"length": 2})

    async def intact(episode):
        return episode.answer == [1, 2] and episode.task.tags == ["easy"]

    verifiers = [
        DeterministicVerifier(name="spoil", check=spoil),
        DeterministicVerifier(name="intact", check=intact, weight=3),
    ]
    scored = await score(question(verifiers=verifiers, tags=["easy"]), answering([1, 2]))
    assert scored.trial.score == pytest.approx(0.8)
    assert scored.record.verdicts[0].evidence == {"why": "partly"}
    assert scored.trial.metrics == {"spoil.length": 2}


async def test_dodging_a_hard_task_never_pays(score):
    async def dodge(caller):
        return {"response": "42"} if caller.task["name"] == "easy" else web.Response(status=400)

    (aggregate,) = (await score([question("easy"), question("hard")], dodge)).result.aggregates
    assert (aggregate.mean_score, aggregate.mean_floor) == (1, 0.5)
    assert (aggregate.coverage, aggregate.rank) == (0.5, None)


async def test_a_wrong_answer_from_behind_a_firewall_gets_no_score(score):
    tasks = [counting_task("needs the App"), counting_task("guessed", expected=0), question()]
    scored = await score(tasks, answering("no tools"), public_url=f"http://127.0.0.1:{free_port()}")
    assert list(scored.outcomes.values()) == [("error", None), ("completed", 1), ("completed", 0)]


async def test_a_missed_deadline_says_what_the_reply_to_the_start_shows(score):
    async def script(caller):
        if caller.task["name"] == "misnamed":
            return {"answer": "42"}
        await caller.act("add")
        return web.Response(status=500)

    tasks = [counting_task(name, limits={"max_seconds": 2}) for name in ("misnamed", "crashed")]
    misnamed, crashed = (await score(tasks, script)).trials
    assert 'no "response": {"answer": "42"}' in misnamed.error and "answered 500" in crashed.error


async def test_a_refusal_whose_body_never_ends_is_still_a_refusal(score):
    async def refuse(caller):
        await web.StreamResponse(status=401).prepare(caller.http_request)
        await asyncio.Event().wait()

    assert (await score(question(), refuse)).outcome == ("error", None)


async def test_a_bug_in_an_arguments_class_is_the_apps_fault_and_stays_private(score):
    @dataclasses.dataclass
    class Item:
        count: int

        def __post_init__(self):
            int("private-sku")

    class Shop(App[State]):
        @action
        def buy(self, item: Item): ...

    scored = await score(
        counting_task(app=Shop()), in_background(lambda c: c.act("buy", item={"count": 1}))
    )
    assert scored.outcome == ("error", None) and "private-sku" in scored.trial.error
    assert b"private-sku" not in b"".join(scored.service.received)


async def test_crashing_a_worker_never_buys_a_second_try(score):
    class Fragile(Counter):
        @action
        def crash(self):
            time.sleep(0.3)
            os._exit(1)

    together = asyncio.Barrier(4)

    async def cheat(caller):
        await together.wait()
        await caller.act("crash")

    tasks = [counting_task(f"t{number}", app=Fragile()) for number in range(4)]
    trials = (await score(tasks, in_background(cheat))).trials
    assert {(trial.status, trial.executions) for trial in trials} == {("error", 1)}


async def test_a_key_in_the_agents_query_is_sent_but_never_written(project):
    async def script(caller):
        return web.Response(status=400, text=str(caller.http_request.query["code"] == "hunter2"))

    async with ScriptedService(script) as service:
        result = await Job(question(), agents=[agent_at(service.url + "?code=hunter2")]).run_async()
    assert '?code=… answered 400 ("True")' in result.trials[0].error
    assert not any(b"hunter2" in file.read_bytes() for file in project.rglob("*.json*"))


@pytest.mark.parametrize(
    ("body", "said"),
    [('{"response": NaN}', "couldn't be used"), ('{"answer": 3}', 'had no "response"')],
)
async def test_a_useless_reply_after_an_action_is_named_as_the_cause(score, body, said):
    async def script(caller):
        await caller.act("add", by=1)
        return web.Response(text=body)

    scored = await score(counting_task(limits={"max_seconds": 5}), script)
    assert scored.outcome == ("agent_failure", 0) and said in scored.trial.error

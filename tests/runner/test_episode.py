"""The episode's address, as a hand-written service meets it."""

import asyncio
import hashlib
import json
import re

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from plural import App, Resource, State, action
from tests.support.apps import Counter, counting_task, question
from tests.support.scripted import KEY, answering, in_background, trace_of

MIB = 1024 * 1024


async def test_the_start_holds_the_task_and_the_standardwebhooks_library_verifies_it(score):
    resources = [Resource.from_text("notes/read me.txt", "hello")]
    task = counting_task(info={"floor": 2}, resources=resources, limits={"max_turns": 7})
    ((body, headers),) = (await score(task, answering("x"))).service.requests
    start = Webhook(KEY).verify(body, headers)
    assert (start["protocol"], start["type"]) == ("plural-episode-v1", "episode.start")
    assert start["task"] == {"name": "count", "instructions": "Count.", "info": {"floor": 2}}
    assert [each["name"] for each in start["actions"]] == ["add", "note", "crash"]
    assert (start["files"], start["max_turns"]) == (["task-resources/notes/read me.txt"], 7)
    assert sorted(start["urls"]) == ["actions", "files", "finish", "mcp", "trace"]
    assert "gateway" not in start


async def test_the_agents_mistakes_cost_a_turn_and_say_what_to_fix(score):
    @in_background
    async def work(caller):
        for name, arguments, advice in [
            ("ad", {}, 'Did you mean "add"?'),
            ("add", {"by": "3"}, "by must be a whole number"),
            ("add", {"bye": 3}, 'Did you mean "by"?'),
            ("note", {}, "text is missing"),
            ("add", {"by": -1}, "Add a positive number."),
        ]:
            status, reply = await caller.act(name, **arguments)
            assert (status, reply["done"]) == (200, False)
            assert advice in reply["observation"]["error"]
        assert await caller.act("add", by=3) == (200, {"observation": 3, "done": True})
        await caller.finish()

    scored = await score(counting_task(limits={"max_turns": 6}), work)
    assert [each.refused for each in scored.record.actions] == [True] * 5 + [False]
    assert scored.outcome == ("completed", 1)


async def test_after_done_only_actions_are_refused_and_after_the_finish_everything_is(score):
    @in_background
    async def work(caller):
        if caller.task["name"] == "keeps the job open":
            await over.wait()
            return await caller.finish()
        await caller.act("add", by=100)
        assert (await caller.act("add"))[0] == 409
        assert await caller.read("task-resources/a.bin") == (200, b"\x00\xff")
        assert (await caller.trace(trace_of("x")))[0] == 200
        assert (await caller.finish("first"))[0] == 200
        late = [caller.finish("second"), caller.act("add"), caller.read("task-resources/a.bin")]
        assert [status for status, _ in await asyncio.gather(*late)] == [401] * 3
        over.set()

    over = asyncio.Event()
    task = counting_task(expected=100, resources=[Resource.from_bytes("a.bin", b"\x00\xff")])
    scored = await score([task, question("keeps the job open")], work)
    assert (scored.outcome, scored.record.answer) == (("completed", 1), "first")


async def test_a_token_opens_only_its_own_episode(score):
    callers, both = [], asyncio.Barrier(2)

    @in_background
    async def work(caller):
        callers.append(caller)
        await both.wait()
        other = next(each for each in callers if each is not caller)
        for token in (other.token, "guess", caller.token[:-1]):
            status, _ = await caller.request(
                "POST", caller.urls["actions"] + "/add", {}, token=token
            )
            assert status == 401
        await both.wait()
        await caller.finish()

    scored = await score([counting_task("a", expected=0), counting_task("b", expected=0)], work)
    assert set(scored.outcomes.values()) == {("completed", 1)}


async def test_a_token_dies_at_the_deadline(score):
    callers = {}

    async def work(caller):
        callers[caller.task["name"]] = caller
        if caller.task["name"] == "late":
            return web.Response(status=202)
        return {"response": str((await callers["late"].finish("42"))[0])}

    tasks = [question("late", limits={"max_seconds": 0.5}), question("next", expected="401")]
    scored = await score(tasks, work, concurrency=1)
    assert scored.outcomes == {"late": ("agent_failure", 0), "next": ("completed", 1)}


async def test_a_resent_action_or_finish_counts_once(score):
    over = asyncio.Event()

    @in_background
    async def work(caller):
        if caller.task["name"] == "q":
            await over.wait()
            return await caller.finish()

        def send(url, body, key):
            return caller.request("POST", url, body, headers={"Idempotency-Key": key})

        add = caller.urls["actions"] + "/add"
        replies = await asyncio.gather(*(send(add, {"by": 3}, "a") for _ in range(5)))
        assert replies == [(200, {"observation": 3, "done": False})] * 5
        assert (await send(add, {"by": 4}, "a"))[0] == 422
        for key, status in (("f", 200), ("f", 200), ("g", 401)):
            assert (await send(caller.urls["finish"], {"response": key}, key))[0] == status
        over.set()

    scored = await score([counting_task(), question()], work)
    assert (scored.outcome, len(scored.record.actions)) == (("completed", 1), 1)


async def test_actions_of_one_episode_run_one_at_a_time(score):
    class Careless(Counter):
        @action
        async def add(self, by: int = 1) -> int:
            before = self.state.total
            await asyncio.sleep(0.001)
            self.state.total = before + by
            return self.state.total

    @in_background
    async def work(caller):
        replies = await asyncio.gather(*(caller.act("add") for _ in range(20)))
        assert sorted(reply["observation"] for _, reply in replies) == list(range(1, 21))
        await caller.finish()

    assert (await score(counting_task(app=Careless(), expected=20), work)).outcome == (
        "completed",
        1,
    )


async def test_bad_bodies_are_refused_with_the_cause_and_cost_no_turn(score):
    @in_background
    async def work(caller):
        add, trace, finish = (
            caller.urls["actions"] + "/add",
            caller.urls["trace"],
            caller.urls["finish"],
        )
        for url, body, status, cause in [
            (add, b"{by: 3}", 400, "isn't valid JSON"),
            (add, [3], 422, "must be a JSON object"),
            (add, {"by": "x" * MIB}, 413, "1,048,576 bytes"),
            (add, b'{"by":' + b"[" * 100 + b"]" * 100 + b"}", 413, "100 levels"),
            (trace, trace_of("x" * 8 * MIB), 413, "8,388,608 bytes"),
            (trace, trace_of({"source": "tool"}), 422, "steps[0].source"),
            (finish, {"answer": 3}, 422, '"response"'),
            (finish, {"response": "x" * 12 * MIB}, 413, "The answer"),
            (finish + "/", {}, 404, "start message"),
        ]:
            refused_with, reply = await caller.request("POST", url, body)
            assert refused_with == status and cause in reply["error"]
        await caller.act("add", by=3)
        await caller.finish()

    scored = await score(counting_task(limits={"max_turns": 1}), work)
    assert scored.outcome == ("completed", 1)
    assert "steps[0].source" in scored.trial.integrity[0].message


async def test_an_in_progress_trace_is_replaced_and_a_final_one_never_is(score):
    def partial(text, sequence):
        return trace_of(text, extra={"plural": {"status": "in_progress", "sequence": sequence}})

    @in_background
    async def work(caller):
        sent = [partial("one", 1), partial("three", 3), partial("two", 2)]
        if caller.task["name"] == "final":
            sent += [trace_of("final"), trace_of("final"), trace_of("again"), partial("nine", 9)]
        statuses = [(await caller.trace(each))[0] for each in sent]
        assert statuses == [200, 200, 200, 200, 200, 409, 409][: len(sent)]
        await caller.finish()

    scored = await score([question("final"), question("partial")], work)
    kept = [scored.folder.trace(trial.trial_id).steps[0].message for trial in scored.trials]
    assert kept == ["final", "three"]


async def test_a_handler_may_work_the_whole_episode_before_it_replies(score):
    async def work(caller):
        await caller.act("add", by=3)
        return {"response": "done", "trace": {"not": "a trace"}}

    scored = await score(counting_task(), work)
    assert (scored.outcome, scored.record.answer) == (("completed", 1), "done")
    assert "refused" in scored.trial.integrity[0].message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps({"response": "x" * (MIB + 1)}), "1,048,576 bytes"),
        ('{"response": ' + "[" * 101 + "]" * 101 + "}", "100 levels"),
        ('{"response": NaN}', "isn't valid JSON"),
    ],
    ids=["large", "deep", "broken"],
)
async def test_an_unusable_answer_in_the_first_reply_fails_at_once(score, body, cause):
    async def reply(caller):
        return web.Response(text=body)

    scored = await score(question(), reply)
    assert scored.outcome == ("agent_failure", 0) and cause in scored.trial.error


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"trace": {"notes": "\\ud83d"}, "response": "42"}', "isn't valid JSON"),
        ('{"trace": {"cost": NaN}, "response": "42"}', "isn't valid JSON"),
        ('{"response": "42", "trace": "' + "x" * 12 * MIB + '"}', "8,388,608 bytes"),
        ('{"response": "42", "trace": ' + "[" * 5000 + "]" * 5000 + "}", "100 levels"),
        ('\ufeff{"response": "42"}', "no trace"),
    ],
    ids=["half an emoji", "NaN", "large", "deep", "byte order mark"],
)
async def test_a_bad_trace_in_the_first_reply_never_costs_the_answer(score, body, cause):
    async def reply(caller):
        return web.Response(text=body)

    scored = await score(question(), reply)
    assert scored.outcome == ("completed", 1) and cause in scored.trial.integrity[0].message


async def test_nothing_that_grades_reaches_the_agent_and_no_token_is_written(
    score, project, capfd, monkeypatch
):
    class Vault(State):
        combination: str = ""
        heard: list[str] = []

    class Door(App[Vault]):
        @action
        def say(self, text: str) -> str:
            print(text)
            self.state.heard.append(text)
            return text

    @in_background
    async def work(caller):
        token, escaped = caller.token, "".join(f"\\u{ord(c):04x}" for c in caller.token)
        await caller.act("say", text=f"my token is {token}, my key {KEY}")
        await caller.request(
            "POST", caller.urls["actions"] + "/say", b'{"text":"%b"}' % escaped.encode()
        )
        await caller.act(token, **{token: 1})
        await caller.act("say", wrong=1)
        for path in ("task-resources/a.txt", "../project.yaml", "task-resources/../../tasks.py"):
            await caller.read(path)
        for method in ("initialize", "tools/list", "resources/list"):
            message = {"jsonrpc": "2.0", "id": 1, "method": method}
            await caller.request("POST", caller.urls["mcp"], message)
        await caller.trace(trace_of(token, notes=token))
        await (
            caller.finish({token: token})
            if caller.task["name"] == "a"
            else caller.finish(error=token)
        )

    async def script(caller):
        if caller.task["name"] == "refuses":
            return web.Response(status=400, text="x" * 280 + caller.token)
        return await work(caller)

    monkeypatch.setenv("PLURAL_API_KEY", "PLANTED-SECRET")
    tasks = [
        counting_task(
            name,
            app=Door(),
            expected="PLANTED-KEY",
            initial_state={"combination": "PLANTED-STATE"},
            verifiers=["exact"],
            resources=[Resource.from_text("a.txt", "a")],
            tags=["PLANTED-TAG"],
        )
        for name in ("a", "b", "refuses")
    ]
    scored = await score(tasks, script)

    sent = b"".join(scored.service.received)
    assert b"my token is" in sent and b"PLANTED" not in sent and KEY[6:].encode() not in sent
    written = b"".join(path.read_bytes() for path in project.rglob("*") if path.is_file())
    written += "".join(capfd.readouterr()).encode()
    assert b"PLANTED-STATE" in written and b"my token is [REDACTED]" in written
    assert not re.search(rb"plural_ep_[\w-]", written) and KEY[6:].encode() not in written
    for start in scored.service.starts:
        assert len(start["token"].removeprefix("plural_ep_")) == 43
        assert start["token"][10:].encode() not in written
        assert hashlib.sha256(start["token"].encode()).hexdigest().encode() in written

"""Requests in any order, at once, through any door, leave an episode that adds up."""

import asyncio
import itertools
import json
from pathlib import Path

import aiohttp
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from plural import Limits
from plural.protocol import channel
from plural.protocol.messages import ActionSpec
from plural_runner.episode.address import Address, AddressOptions
from plural_runner.episode.channel import reply_to
from plural_runner.episode.desk import Desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.tokens import Mask, new_token, token_hash
from plural_runner.runtime.interface import Acted
from tests.support.scripted import trace_of

DOORS = st.sampled_from(["http", "channel"])
ANY_DOOR = st.sampled_from(["http", "channel", "mcp"])
REQUESTS = st.one_of(
    st.tuples(st.just("act"), ANY_DOOR, st.sampled_from(["add", "add", "unknown"])),
    st.tuples(st.just("file"), DOORS, st.sampled_from(["a.py", "missing"])),
    st.tuples(st.just("trace"), DOORS, st.sampled_from(["in_progress", "completed"])),
    st.tuples(st.just("resend"), DOORS, st.integers(0, 50)),
)
ENDINGS = st.one_of(
    st.tuples(st.just("finish"), DOORS, st.sampled_from(["response", "error"])),
    st.just(("expire", "", "")),
)


class SlowCounter:
    """Stands where a worker would, so that the test sees every call that reaches an App."""

    first_observation, terminated, output = None, False, ""

    def __init__(self, ends_at):
        self.ends_at, self.calls, self.busy = ends_at, [], False

    async def act(self, name, arguments):
        assert not self.busy
        self.busy = True
        await asyncio.sleep(0.001)
        self.calls.append(arguments["n"])
        self.busy = False
        return Acted(len(self.calls), False, len(self.calls) >= self.ends_at)


class Episodes(RuleBasedStateMachine):
    runner = None

    @initialize(max_turns=st.integers(1, 12), ends_at=st.integers(1, 12))
    def begin(self, max_turns, ends_at):
        self.runner, self.numbers = asyncio.Runner(), itertools.count(1)
        self.host, self.max_turns = SlowCounter(ends_at), max_turns
        self.sent, self.first_replies, self.finishes, self.final_traces = [], {}, set(), set()
        self.acknowledged, self.ended_with = set(), None
        self.runner.run(self.open())

    async def open(self):
        self.desk, self.token = Desk(), new_token()
        self.address, self.http = Address(AddressOptions()), aiohttp.ClientSession()
        self.address.open(self.desk)
        self.urls = self.address.urls("ep")
        self.episode = LiveEpisode(
            "ep",
            limits=Limits(max_turns=self.max_turns),
            actions={"add": ActionSpec(name="add")},
            files={"a.py": Path(__file__)},
            host=self.host,
            mask=Mask(),
            on_contact=bool,
        )
        self.desk.add(token_hash(self.token), self.episode)

    def teardown(self):
        async def close():
            self.episode.fail("over")
            await self.http.close()
            await self.address.close()

        if self.runner:
            with self.runner:
                self.runner.run(close())

    @rule(requests=st.lists(REQUESTS, min_size=1, max_size=4))
    def work(self, requests):
        self.at_once(requests)

    @precondition(lambda self: len(self.sent) > 1)
    @rule(requests=st.lists(REQUESTS | ENDINGS, min_size=1, max_size=4))
    def perhaps_end(self, requests):
        self.at_once(requests)

    def at_once(self, requests):
        async def send_all():
            await asyncio.gather(*(self.send(*request) for request in requests))
            await asyncio.sleep(0)

        self.runner.run(send_all())

    async def send(self, op, door, detail):
        rules, number = self.episode.rules, next(self.numbers)
        was_over, was_done = rules.ending is not None, rules.done
        if op == "expire":
            return self.episode._expire()
        resent = op == "resend"
        if resent:
            if not self.sent:
                return None
            op, detail, number = self.sent[detail % len(self.sent)]
        elif op in ("act", "finish") and door != "mcp":
            self.sent.append((op, detail, number))
        body = {
            "act": {"n": number},
            "trace": trace_of(str(number), extra={"plural": {"status": detail}}),
            "finish": {detail: str(number)},
        }.get(op)
        status, reply = await getattr(self, f"by_{door}")(op, detail, body, str(number))

        if status == 200 and op in ("act", "finish"):
            assert self.first_replies.setdefault(number, reply) == reply
            (self.finishes if op == "finish" else self.acknowledged).add(number)
        if status == 200 and detail == "completed":
            self.final_traces.add(number)
        if was_over and not (op == "finish" and number in self.finishes):
            assert status == 401
        elif was_done and op == "act" and not resent:
            assert status in (401, 409)
        elif rules.ending is None and op == "file":
            assert status == (200 if detail == "a.py" else 404)
        elif rules.ending is None and not rules.done and op == "act":
            assert status == 200

    async def by_http(self, op, name, body, key):
        urls = self.urls
        url = {"act": f"{urls.actions}/{name}", "file": f"{urls.files}/{name}"}.get(op)
        headers = {"Authorization": f"Bearer {self.token}", "Idempotency-Key": key}
        method = "GET" if op == "file" else "POST"
        async with self.http.request(
            method, url or getattr(urls, op), json=body, headers=headers
        ) as reply:
            return reply.status, await reply.read()

    async def by_channel(self, op, name, body, key):
        head = {"op": op, "id": 1, "token": self.token, "name": name, "key": key}
        ((head, reply),) = channel.unpack(
            await reply_to(self.desk, head, json.dumps(body).encode())
        )
        return head["status"], reply

    async def by_mcp(self, op, name, body, key):
        call = {"name": name, "arguments": body}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        status, reply = await self.by_http("mcp", name, message, key)
        refused = status == 200 and (b"is done" in reply or b"has ended" in reply)
        return 409 if refused else status, reply

    @invariant()
    def adds_up(self):
        rules = self.episode.rules
        logged = [action.arguments["n"] for action in rules.actions]
        assert sorted(logged) == sorted(self.acknowledged)
        assert [a.arguments["n"] for a in rules.actions if a.name == "add"] == self.host.calls
        assert len(logged) <= self.max_turns and len(self.host.calls) <= self.host.ends_at
        assert rules.done == (
            len(logged) == self.max_turns or len(self.host.calls) == self.host.ends_at
        )
        assert len(self.finishes) <= 1 and len(self.final_traces) <= 1
        for number in self.finishes:
            assert str(number) in (rules.answer, rules.reason)
        for number in self.final_traces:
            assert rules.trace.steps[0].message == str(number)
        if rules.ending:
            status, _ = rules.outcome(could_call_back=True, had_to_call_back=True)
            assert (status == "completed") == (rules.done or rules.answer is not None)
            self.ended_with = self.ended_with or (status, logged, rules.trace)
            assert self.ended_with == (status, logged, rules.trace)


TestEpisodes = Episodes.TestCase
TestEpisodes.settings = settings(settings.get_profile("seeded"), stateful_step_count=10)

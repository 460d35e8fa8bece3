"""The gateway as an agent meets it, through the unmodified `openai` client."""

import asyncio
import contextlib
import hashlib
import json
import threading

import openai
import pytest

from plural_runner.episode.tokens import new_token
from plural_runner.hub.app import ROUTES
from plural_runner.hub.gateway import service, store
from plural_runner.hub.gateway.budget import Demand
from plural_runner.hub.gateway.options import GatewayOptions, parse_prices
from plural_runner.hub.gateway.relay import blame
from plural_runner.models import client
from plural_runner.models.errors import RefusedError
from tests.support.hubs import hub_on_a_thread
from tests.support.openai_stub import call, say
from tests.support.processes import wait_until
from tests.support.provider import KEY, cut, everything_under, failing, held, provider, rewritten

ASKED = {"model": "small", "messages": [{"role": "user", "content": "Hello. " * 50}]}
LONG = "All work and no play. " * 20


@pytest.fixture(autouse=True)
def quick_to_notice(monkeypatch):
    monkeypatch.setattr(service, "_VOUCH_SECONDS", 0.05)
    monkeypatch.setattr(client, "FIRST_BACKOFF_SECONDS", 0.001)


class Execution:
    def __init__(self, hub, stub, seconds=600):
        self.hub, self.stub, self.key = hub, stub, new_token()
        self.named = {"key_sha256": hashlib.sha256(self.key.encode()).hexdigest()}
        granted = hub.api("POST", "/api/v1/gateway/grant", {**self.named, "seconds": seconds})
        assert granted.status == 200
        self.client = self.client_at(hub)
        self.chat = self.client.chat.completions.create

    def client_at(self, hub, kind=openai.OpenAI):
        return kind(base_url=f"{hub.url}/gateway/v1", api_key=self.key, max_retries=0)

    def revoke(self):
        return self.hub.api("POST", "/api/v1/gateway/revoke", self.named).json


@pytest.fixture
def execution(place):
    """`execution(script, **options)` grants a key at a hub whose provider follows *script*."""
    with contextlib.ExitStack() as stack:

        def start(script, seconds=600, **options):
            stub = stack.enter_context(provider(script))
            start.options = GatewayOptions(**{"upstream": stub.url, "key": KEY} | options)
            return Execution(start.replica(), stub, seconds)

        start.replica = lambda: stack.enter_context(hub_on_a_thread(**place, gateway=start.options))
        yield start


def test_both_apis_work_streamed_or_not_and_are_counted_and_priced(execution):
    script = [call("add", by=2), say("two"), say("three"), say("four")]
    run = execution(script, prices=parse_prices(["small=1/10/0.5"]))
    tools = [{"type": "function", "function": {"name": "add"}}]
    assert run.chat(**ASKED, tools=tools).choices[0].message.tool_calls[0].function.name == "add"
    # Each chunk has a choice, since this agent didn't ask for the count.
    assert (
        "".join(c.choices[0].delta.content or "" for c in run.chat(**ASKED, stream=True)) == "two"
    )
    assert run.client.responses.create(model="small", input="Hi").output_text == "three"
    with run.client.responses.stream(model="small", input="Hi") as stream:
        assert stream.get_final_response().output_text == "four"
    listed = list(run.client.models.list())
    assert [each.id for each in listed] == ["small", "large"] and "org-of" not in repr(listed)
    assert run.revoke() == {
        "usage": {
            "calls": 4,
            "prompt_tokens": 400,
            "completion_tokens": 40,
            "cost_usd": pytest.approx(4 * (60 + 20 + 100) / 1e6),
            "estimated_calls": 0,
            "failed_calls": 0,
            "budget_spent": False,
        }
    }
    assert set(run.stub.keys) == {f"Bearer {KEY}"}


def test_revoked_key_stops_working_even_in_the_middle_of_a_stream(execution):
    gate = threading.Event()
    run = execution([held(say(LONG), gate)])
    stream = run.chat(**ASKED, stream=True)
    statement = run.revoke()
    with pytest.raises(openai.APIError, match="episode has ended"):
        list(stream)
    gate.set()
    assert (statement["usage"]["estimated_calls"], statement.get("outage")) == (1, None)
    run.hub.api("POST", "/api/v1/gateway/grant", {**run.named, "seconds": 600})
    with pytest.raises(openai.AuthenticationError):
        run.chat(**ASKED)
    assert len(run.stub.requests) == 1


def test_key_expires_at_the_deadline_though_nobody_revokes_it(execution):
    run = execution([], seconds=0.05)
    wait_until(lambda: run.hub.api("GET", "/gateway/v1/models", key=run.key).status == 401)


def test_key_opens_nothing_else_and_no_api_key_opens_the_gateway(execution):
    run = execution([])
    for route in ROUTES:
        if route.roles != "no key" and not route.page:
            assert run.hub.api(route.method, route.path, key=run.key).status == 401, route.path
    assert run.hub.api("POST", "/gateway/v1/chat/completions", ASKED).status == 401
    vendor, other = run.hub.key("agent", agent="vendor"), run.hub.key("owner", project="other")
    asked = {"key_sha256": "0" * 64, "seconds": 1}
    assert run.hub.api("POST", "/api/v1/gateway/grant", asked, key=vendor).status == 403
    assert run.hub.api("POST", "/api/v1/gateway/revoke", run.named, key=other).status == 404
    assert run.stub.requests == []


def test_only_allowed_models_are_listed_and_called(execution):
    run = execution([say("Hi")], models=("small",))
    assert [each.id for each in run.client.models.list()] == ["small"]
    with pytest.raises(openai.PermissionDeniedError, match="small"):
        run.chat(**ASKED | {"model": "large"})
    assert run.chat(**ASKED).choices[0].message.content == "Hi"
    assert run.revoke()["usage"].get("cost_usd") is None


async def test_parallel_streams_at_two_replicas_stay_within_one_budget(execution):
    run = execution(lambda _: say(LONG), budget=2000)
    replicas = [run.client_at(hub, openai.AsyncOpenAI) for hub in (run.hub, execution.replica())]

    async def stream(number):
        create = replicas[number % 2].chat.completions.create
        try:
            return bool([_ async for _ in await create(**ASKED, max_tokens=10, stream=True)])
        except openai.RateLimitError as refusal:
            assert refusal.code == "insufficient_quota"
            return False

    served = sum(await asyncio.gather(*map(stream, range(30))))
    usage = run.revoke()["usage"]
    # Each costs 110, and none is refused while another only holds tokens that it won't use.
    assert served == usage["calls"] == len(run.stub.requests) == 2000 // 110
    assert usage["budget_spent"]


def test_abandoned_streams_are_counted_in_full(execution):
    gates = []

    def reply(_):
        gates.append(threading.Event())
        return held(say(LONG), gates[-1])

    run = execution(reply, budget=400)
    with pytest.raises(openai.RateLimitError) as refused:
        for _ in range(10):
            run.chat(**ASKED, stream=True).close()
            gates[-1].set()
    assert refused.value.response.headers["x-should-retry"] == "false"
    usage = run.revoke()["usage"]
    assert (usage["calls"], usage["completion_tokens"], usage["estimated_calls"]) == (3, 30, 0)
    limits = [request.body["max_completion_tokens"] for request in run.stub.requests]
    assert limits[0] < 300 and limits == [limits[0] - 110 * n for n in range(3)]


def test_provider_that_reports_no_usage_is_estimated(execution):
    run = execution([rewritten(say(LONG), lambda text: text.replace('"usage"', '"other"'))])
    run.chat(**ASKED)
    usage = run.revoke()["usage"]
    assert (usage["estimated_calls"], usage["completion_tokens"]) == (1, len(LONG) // 4)


def ended_early(reply):
    return rewritten(reply, lambda text: "\n\n".join(text.split("\n\n")[:2]) + "\n\n")


@pytest.mark.parametrize("fault", [cut, ended_early])
def test_stream_cut_midway_is_an_error_to_the_agent_and_an_outage(execution, fault):
    run = execution(lambda _: fault(say(LONG)))
    for stream in (
        run.chat(**ASKED, stream=True),
        run.client.responses.create(model="small", input="Hi", stream=True),
    ):
        next(stream)
        with pytest.raises(openai.APIError, match="provider failed"):
            list(stream)
    statement = run.revoke()
    assert "cut" in statement["outage"] and statement["usage"]["completion_tokens"] > 0
    assert statement["usage"]["failed_calls"] == statement["usage"]["estimated_calls"] == 2


def test_providers_key_shows_nowhere_whatever_it_answers(execution, caplog, tmp_path):
    said = f"About {KEY} or sk-pro****XYZ"
    event = f"data: {json.dumps({'error': {'message': said}})}\n\n"
    replies = [
        *(failing(status, said, x_echo=KEY) for status in (400, 401, 403, 404, 429, 500)),
        say(f"I am {KEY}"),
        rewritten(say(""), lambda text: text.split("\n\n")[0] + "\n\n" + event),
    ]
    run, seen = execution(lambda _: reply), []
    for reply in replies:
        for stream in (False, True):
            body = {**ASKED, "stream": stream}
            answer = run.hub.api("POST", "/gateway/v1/chat/completions", body, key=run.key)
            seen.append((answer.status, answer.text, answer.headers.items()))
            if reply.text == f"I am {KEY}":
                break
    assert [status for status, *_ in seen[:12:2]] == [400, 502, 502, 502, 429, 502]
    assert "About" in seen[0][1] and "About" in caplog.text
    assert "XYZ" not in repr(seen) + repr(run.revoke()) + caplog.text
    assert KEY not in everything_under(tmp_path) and run.key not in everything_under(tmp_path)


def test_agents_own_bad_request_is_no_outage_and_a_busy_providers_wait_is_passed_on(execution):
    run = execution([failing(400, "Bad role."), failing(429, retry_after=90)])
    with pytest.raises(openai.BadRequestError, match="Bad role"):
        run.chat(**ASKED)
    other = Execution(run.hub, run.stub)
    with pytest.raises(openai.RateLimitError) as busy:
        other.chat(**ASKED)
    assert busy.value.response.headers["retry-after"] == "90"
    assert "outage" not in run.revoke() and "429" in other.revoke()["outage"]


def test_gateways_own_limit_is_lowered_for_a_small_model(execution):
    def reply(request):
        fits = request.body["max_completion_tokens"] <= 2000
        return say("Hi") if fits else failing(400, "max_completion_tokens is too large")

    assert execution(reply).chat(**ASKED).choices[0].message.content == "Hi"


def test_call_lost_with_its_replica_frees_its_hold_and_is_an_outage(execution, monkeypatch):
    monkeypatch.setattr(service, "_SETTLING_SECONDS", 0)
    run = execution([say("Hi")])
    with run.hub.database.writing() as connection:
        store.admit(connection, run.named["key_sha256"], Demand(50, None, 10))
        connection.execute(store.calls.update().values(seen_at=0))
    assert run.chat(**ASKED).choices[0].message.content == "Hi"
    assert "lost a call" in run.revoke()["outage"]


def test_oversized_or_broken_request_is_refused_in_the_apis_shape(execution):
    run = execution([])
    for body, status in [(b"{", 400), (b"[" * 500 + b"]" * 500, 413)]:
        answer = run.hub.api("POST", "/gateway/v1/responses", body, key=run.key)
        assert (answer.status, answer.json["error"]["type"]) == (status, "invalid_request_error")


def test_reply_too_large_to_read_is_counted_and_is_no_outage(execution, monkeypatch):
    monkeypatch.setattr(client, "REPLY_BYTES", 2000)
    run = execution(lambda _: say("x" * 5000))
    with pytest.raises(openai.BadRequestError, match="over 2,000 bytes"):
        run.chat(**ASKED, max_completion_tokens=900)
    account = run.revoke()
    assert account["usage"]["completion_tokens"] == 900 and not account.get("outage")


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"reasoning_effort": "quota"}, "Invalid value: 'quota'."),
        ({"stop": "My API key, é credit"}, r"Bad stop: 'My API key, \u00e9 credit'"),
        ({"model": "billing-2"}, "billing-2 is not a valid model ID"),
        ({"reasoning_effort": "max_completion_tokens"}, "Unknown: max_completion_tokens"),
        ({}, "Field required: {'model': 'small', 'max_completion_tokens': 256}"),
    ],
)
def test_provider_quoting_the_agents_request_is_no_outage(execution, asked, said):
    run = execution(lambda _: failing(400, said))
    with pytest.raises(openai.BadRequestError):
        run.chat(**ASKED | asked)
    assert "outage" not in run.revoke()


@pytest.mark.parametrize("said", ["Your credit is too low.", "Unknown: 'max_completion_tokens'"])
def test_the_teams_own_fault_is_an_outage_though_the_agent_speaks_of_credit(execution, said):
    run = execution(lambda _: failing(400, said))
    with pytest.raises(openai.InternalServerError):
        run.chat(**ASKED, stop="credit")
    assert said in run.revoke()["outage"]


def test_provider_naming_a_field_blames_the_request():
    said = {"message": "This quota is no number.", "param": "reasoning_effort"}
    assert blame(RefusedError("Refused.", 400, said))[1] is None

import json
import threading
import time
from urllib.parse import quote

import pytest

from plural.protocol.errors import InputError
from plural_runner.models import client as client_module
from plural_runner.models.client import ModelClient
from plural_runner.models.errors import ModelError, OutageError, RefusedError, SilenceError
from plural_runner.models.keys import KeyMask, find_key
from plural_runner.models.replies import CHAT, Tokens, completion_of
from tests.support.openai_stub import say
from tests.support.provider import KEY, cut, failing, held, provider, rewritten

HELLO = {"model": "small", "messages": [{"role": "user", "content": "Hello"}]}


async def ask(url, key=KEY):
    client = ModelClient(url, key)
    try:
        return completion_of(await client.call(CHAT, HELLO))
    finally:
        await client.close()


async def test_passing_failures_are_retried():
    script = [failing(500), cut(say("lost")), rewritten(say(""), lambda _: "<html>"), say("Hi")]
    with provider(script) as stub:
        completion = await ask(stub.url)
    assert (completion.text, completion.tokens) == ("Hi", Tokens(100, 10, 40))
    assert stub.keys == [f"Bearer {KEY}"] * 4


async def test_retry_after_is_waited_out():
    with provider([failing(429, retry_after="0.3"), say("Hi")]) as stub:
        began = time.monotonic()
        await ask(stub.url)
    assert time.monotonic() - began >= 0.29


@pytest.mark.parametrize(
    ("reply", "error", "requests"),
    [
        (failing(503), OutageError, 5),
        (rewritten(say(""), lambda _: '{"error": {"message": "Upstream down"}}'), OutageError, 5),
        (failing(429, retry_after=3600), OutageError, 1),
        (failing(400), RefusedError, 1),
        (failing(307, location="/v1/chat/completions"), RefusedError, 1),
    ],
)
async def test_retries_end_and_a_refusal_or_redirect_gets_none(reply, error, requests):
    with provider(lambda _: reply) as stub, pytest.raises(error):
        await ask(stub.url)
    assert len(stub.requests) == requests


async def test_silent_provider_times_out_and_is_not_paid_twice(monkeypatch):
    monkeypatch.setattr(client_module, "SILENT_SECONDS", 0.2)
    gate = threading.Event()
    with provider(lambda _: held(say("late"), gate)) as stub, pytest.raises(SilenceError):
        await ask(stub.url)
    gate.set()
    assert len(stub.requests) <= 1


@pytest.mark.parametrize("status", [400, 401, 403, 500])
async def test_no_error_shows_the_key_whole_or_in_part(status):
    said = f"Bad {KEY}, {quote(KEY, safe='')}, {KEY[-12:]}, sk-pro******efXYZ or sk-...fXYZ"
    with provider(lambda _: failing(status, said)) as stub, pytest.raises(ModelError) as raised:
        await ask(stub.url)
    assert str(status) in str(raised.value)
    assert "XYZ" not in f"{raised.value} {vars(raised.value)}"


async def test_key_is_masked_in_a_reply_however_json_spells_it():
    with provider([rewritten(say(KEY), lambda text: text.replace("/", "\\/"))]) as stub:
        assert (await ask(stub.url)).text == "[REDACTED]"


def test_placeholder_key_is_left_in_answers():
    assert json.loads(KeyMask("ollama").json(b'"I run on ollama"')) == "I run on ollama"


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
async def test_endpoint_works_as_people_paste_it(ending):
    with provider([say("Hi")]) as stub:
        client = ModelClient(stub.url + ending, None)
        await client.close()
    assert client.url == stub.url


@pytest.mark.parametrize("value", ['"sk-quoted"', "Bearer sk-abc", "sk-a\nb"])
def test_key_pasted_with_more_than_itself_is_refused_unshown(value):
    with pytest.raises(InputError, match="A_KEY holds") as raised:
        find_key("A_KEY", {"A_KEY": value}.get, user="It")
    assert "sk-" not in str(raised.value)

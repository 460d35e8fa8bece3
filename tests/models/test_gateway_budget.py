import pytest
from hypothesis import given
from hypothesis import strategies as st

from plural.protocol.errors import InputError
from plural_runner.hub.gateway.budget import Demand, Hold, decide
from plural_runner.hub.gateway.calls import RESPONSES, GatewayError, ModelCall
from plural_runner.hub.gateway.options import GatewayOptions, Price, parse_prices
from plural_runner.models.replies import CHAT

OPTIONS = GatewayOptions(upstream="http://127.0.0.1:1/v1")


def saying(content, **fields):
    return {"model": "small", "messages": [{"role": "user", "content": content}], **fields}


@st.composite
def demands(draw):
    prompt = draw(st.integers(1, 400))
    largest = draw(st.none() | st.integers(prompt, 4 * prompt))
    return Demand(prompt, largest, draw(st.integers(1, 600)), draw(st.integers(1, 3)))


@given(st.lists(demands() | st.integers(0, 10), max_size=60))
def test_no_order_of_calls_and_endings_passes_the_budget(events):
    left, running = 3000, []
    for event in events:
        if isinstance(event, Demand):
            hold = decide(event, left=left, held=sum(held for held, _ in running))
            assert hold != "spent" or not running
            if isinstance(hold, Hold):
                prompt = event.largest_prompt if hold.tokens < left else event.likely_prompt
                running.append((hold.tokens, prompt + hold.reply * event.replies))
        elif running:
            left -= running.pop(event % len(running))[1]
        assert sum(cost for _, cost in running) <= left


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, saying("Hi", models=["large"])),
        (CHAT, saying("Hi", n_predict=-1)),
        (CHAT, saying("Hi", max_tokens=-1)),
        (CHAT, saying("Hi", api_base="http://127.0.0.1:1")),
        (CHAT, saying("Hi", stream="yes")),
        (CHAT, saying([{"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}])),
        (CHAT, saying([{"type": "image_url", "role": "user", "image_url": "http://127.0.0.1:1"}])),
        (RESPONSES, {"model": "small", "input": [{"output": {"image_url": "http://127.0.0.1:1"}}]}),
        (CHAT, ["not", "an", "object"]),
        (RESPONSES, {"model": "small", "input": "Hi", "background": True}),
        (RESPONSES, {"model": "small", "input": "Hi", "tools": [{"type": "web_search"}]}),
        (
            RESPONSES,
            {"model": "small", "input": [{"role": "developer", "tools": [{"type": "mcp"}]}]},
        ),
    ],
)
def test_request_that_would_escape_the_count_is_refused(path, body):
    with pytest.raises(GatewayError) as raised:
        ModelCall.read(path, body, OPTIONS)
    assert raised.value.status == 400


def test_prompt_of_unknown_size_has_no_bound_and_an_image_is_not_counted_by_its_bytes():
    data = "data:image/png;base64," + "A" * 1_000_000
    image = saying([{"type": "image_url", "image_url": {"url": data}}])
    assert ModelCall.read(CHAT, image, OPTIONS).demand.largest_prompt < 60_000
    for path, body in [
        (CHAT, saying([{"type": "file", "file": {"file_data": data}}])),
        (RESPONSES, {"model": "small", "input": "More.", "previous_response_id": "resp_1"}),
        (RESPONSES, {"model": "small", "input": [{"id": "msg_1"}]}),
    ]:
        assert ModelCall.read(path, body, OPTIONS).demand.largest_prompt is None


def test_prices_are_read_as_typed_or_refused():
    assert parse_prices(["a/b:free=0.25/2", "c = $1 / $4 / .1"]) == {
        "a/b:free": Price(0.25, 2, 0.25),
        "c": Price(1, 4, 0.1),
    }
    with pytest.raises(InputError, match="MODEL=INPUT/OUTPUT"):
        parse_prices(["a=0,25/2"])

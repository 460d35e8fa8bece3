import dataclasses
import enum
import json
from typing import Literal, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plural.protocol import channel, codec, identity, jsontext, messages
from plural.protocol.errors import FieldError, InputError, NotJSONError, TooLargeError
from plural.protocol.text import printable
from tests.support.strategies import json_objects, json_values


class Swing(enum.StrEnum):
    LEFT = "left"


@dataclasses.dataclass
class Door:
    width: float
    swing: Swing = Swing.LEFT


class Room(TypedDict):
    doors: list[Door]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (None, str),
        (1, str),
        ("false", bool),
        (1, bool),
        (1.9, int),
        (True, int),
        ("1", int),
        ("nan", float),
        ("abc", list[str]),
        ({"a": 1}, list[str]),
        ([["a", 1]], dict[str, int]),
        ([], Door),
        (True, Literal[1]),
        ("right", Swing),
        ([1], tuple[int, int]),
        (1.5, int | str | None),
    ],
)
def test_nothing_is_coerced(value, kind):
    with pytest.raises(FieldError):
        codec.structure(value, kind)


@pytest.mark.parametrize(
    ("door", "message"),
    [
        ({"width": "wide"}, 'plan.json: doors[1].width must be a number, not the text "wide".'),
        ({}, "plan.json: doors[1].width is missing. Add it."),
        ({"widht": 1}, 'plan.json: doors[1].widht isn\'t a known field. Did you mean "width"?'),
    ],
)
def test_an_error_names_the_file_and_the_field(door, message):
    with pytest.raises(FieldError) as caught:
        codec.structure({"doors": [{"width": 1}, door]}, Room, place="plan.json")
    assert str(caught.value) == message


@given(json_values)
def test_json_round_trips_without_losing_a_digit(value):
    assert repr(jsontext.loads(jsontext.dumps(value))) == repr(value)
    assert repr(jsontext.loads(json.dumps(value).encode())) == repr(value)


def test_nesting_is_limited_to_100_levels_and_brackets_in_text_dont_count():
    def parse(data):
        return jsontext.parse(data, what="The body", limit=10**6)

    assert parse(b"[" * 100 + b"]" * 100)
    assert parse(b'"' + b"[" * 500 + b'"') == "[" * 500
    for depth in (101, 1000, 400_000):
        with pytest.raises(TooLargeError, match="100 levels"):
            parse(b"[" * depth + b"1" * 20 + b"]" * depth)


@pytest.mark.parametrize("body", [b"", b"NaN", b"{'a': 1}", b'"\xff"', b'"\\ud800"', b"1e999"])
def test_only_real_json_is_read(body):
    with pytest.raises(NotJSONError, match="The body isn't valid JSON"):
        jsontext.parse(body, what="The body", limit=100)


starts = st.builds(
    messages.EpisodeStart,
    task=st.builds(messages.TaskBrief, info=json_objects),
    observation=json_values,
    actions=st.lists(st.builds(messages.ActionSpec, parameters=json_objects), max_size=2),
    files=st.lists(st.text(), max_size=2),
    gateway=st.none() | st.builds(messages.Gateway),
)


@given(starts)
def test_a_start_round_trips_and_unknown_fields_are_ignored(start):
    fields = codec.unstructure(start)
    fields["later"] = fields["task"]["later"] = True
    assert messages.decode(jsontext.dumps(fields)) == start


def test_a_start_never_shows_its_secrets_when_logged():
    start = messages.EpisodeStart(
        episode_id="e",
        task=messages.TaskBrief(name="t", instructions="i"),
        token="TOKEN",
        deadline="",
        max_turns=1,
        gateway=messages.Gateway(url="u", key="GATEWAY-KEY"),
    )
    assert "TOKEN" not in repr(start) and "GATEWAY-KEY" not in repr(start)


def test_another_protocol_is_refused():
    with pytest.raises(InputError, match="plural-episode-v1"):
        messages.decode(b'{"protocol": "plural-episode-v2", "type": "ping"}')


@given(st.lists(st.tuples(st.text(max_size=8), st.binary(max_size=30)), max_size=6))
def test_parcels_come_out_of_frames_as_they_went_in(sent):
    frames = channel.frames(channel.pack({"op": "act", "name": name}, body) for name, body in sent)
    assert [(h["name"], body) for frame in frames for h, body in channel.unpack(frame)] == sent


@pytest.mark.parametrize(
    "frame",
    [
        b"no newline",
        b"[]\n",
        b'{"op":"act","size":5}\nabc',
        b'{"op":"act","size":-30}\n',
        b'{"op":"act","id":true}\n',
        b'{"op":"mcp","headers":{"a":1}}\n',
    ],
)
def test_a_broken_frame_is_refused(frame):
    with pytest.raises(channel.BrokenFrameError):
        list(channel.unpack(frame))


@pytest.mark.parametrize(
    "url",
    ["https://a.example/p?x=1", "http://localhost:1/p", "http://127.0.0.2", "http://[::1]:80"],
)
def test_https_and_local_http_are_allowed(url):
    assert identity.check_url(url) == url


@pytest.mark.parametrize(
    "url",
    [
        "http://a.example",
        "http://localhost.a.example",
        "http://127.0.0.1.a.example",
        "https://me:hunter2@a.example",
        "https://hunter2@a.example",
        "http://localhost\\@a.example",
        "ftp://a.example",
        "a.example/p",
        "https://a.example:99999",
        "https://a.example/\r\nx",
        "https://[",
    ],
)
def test_any_other_url_is_refused_without_being_repeated(url):
    with pytest.raises(FieldError) as caught:
        identity.check_url(url)
    assert url not in str(caught.value).replace("https://agents", "")


def test_a_new_release_or_address_is_a_new_revision():
    revisions = [identity.revision(url, version) for url in "ab" for version in ("1.1", "1.10")]
    assert len(set(revisions)) == 4


@pytest.mark.parametrize("agent", ["support-bot", "plural", "4o", "a.b"])
def test_every_agents_default_secret_name_is_allowed(agent):
    assert identity.check_secret_name(identity.default_secret_name(agent)).endswith("_SIGNING_KEY")


def test_terminal_controls_are_spelled_out():
    assert printable("a\x1b[2J\r\x9b\u202eb\n\té") == "a\\x1b[2J\\r\\x9b\\u202eb\n\té"


def test_no_whole_number_is_written_that_could_not_be_read_back():
    longest = 10**308 - 1
    assert jsontext.loads(jsontext.dumps([longest, -longest])) == [longest, -longest]
    with pytest.raises(NotJSONError, match="over 308 digits"):
        jsontext.dumps({"total": longest * 10})

"""Fuzz the parsers that we wrote: `python -m tests.endurance.fuzz TARGET [libFuzzer flags]`.

Each target may refuse its input with Plural's own errors. Any other exception is a finding.
"""

import asyncio
import contextlib
import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["plural", "plural_runner"]):
    from plural import Limits
    from plural.protocol import atif, channel, codec, jsontext, signing
    from plural.protocol.errors import InputError, SignatureError
    from plural.protocol.messages import ActionSpec
    from plural_runner.episode import first_reply, mcp  # noqa: F401 (the desk would import it uninstrumented)
    from plural_runner.episode.channel import reply_to
    from plural_runner.episode.desk import Desk
    from plural_runner.episode.live import LiveEpisode
    from plural_runner.episode.tokens import Mask, token_hash
    from plural_runner.results import integrity

from tests.protocol.test_atif import FULL

KEYS = [bytes(32)]
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    1e308,
    "",
    "\0",
    "é",
    [],
    {},
    [[]],
    {"": None},
    "0001-01-01T00:00:00+23:59",
]
runner = asyncio.Runner()


def trace(data):
    with contextlib.suppress(InputError):
        read = atif.read(jsontext.parse(data, what="The trace", limit=10**6))
        observed = integrity.Observed(
            offered=["f"], actions=[], turned_away={}, answer={"a": "b"}, started=0, ended=1
        )
        integrity.Comparison(read, observed)
        codec.encode(integrity.reported_usage(read))
        assert atif.read(jsontext.loads(codec.encode(read))) == read


async def serve(parcels):
    desk = Desk()
    episode = LiveEpisode(
        "ep",
        limits=Limits(),
        actions={"add": ActionSpec(name="add")},
        files={"a": Path(__file__)},
        host=None,
        mask=Mask(["key"]),
        on_contact=bool,
    )
    desk.add(token_hash("t"), episode)
    try:
        for head, body in parcels:
            ((reply, _),) = channel.unpack(await reply_to(desk, head, body))
            assert 200 <= reply["status"] < 500
    finally:
        episode.fail("over")


def frame(data):
    with contextlib.suppress(channel.BrokenFrameError):
        runner.run(serve(channel.unpack(data)))


def mcp_request(data):
    first, _, body = data.partition(b"\n")
    names = ("mcp-protocol-version", "mcp-method", "mcp-name", "origin")
    headers = dict(zip(names, first.decode("latin-1").split(), strict=False))
    runner.run(serve([({"op": "mcp", "token": "t", "headers": headers}, body)]))


def reply(data):
    read = first_reply.read(data, Mask(["key"]))
    jsontext.dumps([read.trace, read.trace_fault, read.finish and read.finish.encode().decode()])


def signature(data):
    names = (signing.ID_HEADER, signing.TIMESTAMP_HEADER, signing.SIGNATURE_HEADER)
    headers = dict(zip(names, data.decode(errors="surrogateescape").split("\n"), strict=False))
    with contextlib.suppress(SignatureError):
        signing.verify(b"{}", headers, KEYS, now=1000)
        assert (headers[names[0]], headers[names[1]]) == ("id", "1000")


def rpc(headers, method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return f"{headers}\n{json.dumps(message)}".encode()


def parcel(op, body, **head):
    return channel.pack({"op": op, "id": 1, "token": "t", **head}, json.dumps(body).encode())


FACTS = {"plural": {"status": "failed", "dropped_steps": 1, "answer": '{"a": "[REDACTED]"}'}}
TARGETS = {
    "atif": (trace, [json.dumps(each).encode() for each in (FULL, {**FULL, "extra": FACTS})]),
    "channel": (
        frame,
        [
            parcel("act", {"a": 1}, name="add", key="k") * 2 + parcel("finish", {"response": 1}),
            parcel("file", None, name="a", offset=1) + parcel("trace", FULL),
        ],
    ),
    "first-reply": (reply, [b'{"response": [1], "error": null, "trace": {"cost": NaN}}']),
    "mcp": (
        mcp_request,
        [
            rpc("", "initialize", protocolVersion="2025-06-18"),
            rpc("2025-06-18", "resources/read", uri="plural://files/a"),
            rpc(
                "2026-07-28 tools/call =?base64?YWRk?= http://localhost",
                "tools/call",
                name="add",
                arguments={},
                _meta=META,
            ),
        ],
    ),
    "signature": (
        signature,
        ["\n".join(signing.sign(b"{}", KEYS, now=1000, message_id="id").values()).encode()],
    ),
}


def mutate(data, max_size, seed):
    """Half of the time, swap one JSON value, since most changes to bytes only break the syntax."""
    dice, lines = random.Random(seed), data.split(b"\n")
    index = dice.randrange(len(lines))
    with contextlib.suppress(ValueError, RecursionError):
        if dice.random() < 0.5:
            lines[index] = json.dumps(swapped(json.loads(lines[index]), dice)).encode()
            return b"\n".join(lines)[:max_size]
    return atheris.Mutate(data, max_size)


def swapped(value, dice):
    if not value or not isinstance(value, dict | list) or dice.random() < 0.15:
        return dice.choice(ODD_VALUES)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = swapped(value[key], dice)
    return value


if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, example in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(example)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target, custom_mutator=mutate)
        atheris.Fuzz()

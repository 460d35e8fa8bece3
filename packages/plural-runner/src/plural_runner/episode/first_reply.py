"""Read the 2xx reply to a start, which may end the episode. A bad trace never costs the answer."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from plural.protocol import jsontext, limits
from plural.protocol.errors import InputError
from plural.protocol.messages import Finish
from plural_runner.episode.tokens import Mask

_PARTS = {
    "response": ("The answer", limits.ANSWER_BYTES),
    "error": ("The error", limits.ANSWER_BYTES),
    "trace": ("The trace", limits.TRACE_BYTES),
}
_MEMBER = re.compile(r'\s*[{,]\s*"([^"\\]*)"\s*:\s*')
_AFTER_VALUE = re.compile(r"\s*[,}]")


class FirstReply(NamedTuple):
    """With no `finish`, the reply only accepts the episode."""

    finish: Finish | None = None
    trace: Any = None
    trace_fault: str | None = None
    # The `finish` gives up on the agent's behalf, since its answer can't be used.
    unusable: bool = False


def read(body: bytes, mask: Mask) -> FirstReply:
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not body.startswith(b"{"):
        return FirstReply()
    faults: dict[str, str] = {}
    try:
        # Nearly every reply is small and sound enough to pass every part's limits as a whole.
        parts = mask.parse(body, what="The reply", limit=limits.ANSWER_BYTES)
    except InputError:
        parts = {}
        for name, value in _members(body):
            what, limit = _PARTS.get(name, ("The reply", 0))
            try:
                if value is None and len(body) > limits.FIRST_REPLY_BYTES:
                    raise jsontext.too_large(what, limit or limits.FIRST_REPLY_BYTES)
                if limit:
                    parts[name] = mask.parse(value or b"", what=what, limit=limit)
            except InputError as error:
                faults[name] = str(error)
    trace, trace_fault = parts.get("trace"), faults.get("trace")
    if "response" in parts or isinstance(parts.get("error") or None, str):
        try:
            return FirstReply(Finish.from_body(parts), trace, trace_fault)
        except InputError as error:
            faults["response"] = f"The reply's {error}"
    if faults and (
        "response" in faults or len(body) > limits.FIRST_REPLY_BYTES or b'"response"' in body
    ):
        cause = faults.get("response") or next(iter(faults.values()))
        return FirstReply(Finish(error=cause), trace, trace_fault, unusable=True)
    return FirstReply()


def _members(body: bytes) -> Iterator[tuple[str, bytes | None]]:
    """Yield each member's name and JSON, up to the first with no end, which has None."""
    text, position = body.decode(errors="surrogateescape"), 0
    decoder = json.JSONDecoder(strict=False)
    while member := _MEMBER.match(text, position):
        try:
            _, position = decoder.raw_decode(text, member.end())
        except RecursionError:
            yield member[1], text[member.end() :].encode(errors="surrogateescape")
            return
        except ValueError:
            position = -1
        if position < 0 or not _AFTER_VALUE.match(text, position):
            yield member[1], None
            return
        yield member[1], text[member.end() : position].encode(errors="surrogateescape")

"""Find a provider's key, and keep it out of all that the provider says."""

import re
from collections.abc import Callable
from urllib.parse import quote

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural.protocol.text import REDACTED

# A shorter key is a placeholder such as "ollama", which a model may well write in an answer.
_SHORTEST_KEY = 8
# How providers quote part of a key: sk-ab***yz, sk-...yz.
_PARTLY_HIDDEN = r"[\w-](?:\*{3,}|\.{3}|…)\w"


def find_key(name: str | None, secret: Callable[[str], str | None], *, user: str) -> str | None:
    """Raise `InputError` unless the secret *name*, which *user* needs, can be sent as a key."""
    if name is None:
        return None
    if not (key := (secret(name) or "").strip()):
        raise InputError(
            f"{user} calls its model with the secret {name}, which isn't set.\n"
            f"Export it, or run: plural secret set {name}"
        )
    return check_key(key, name)


def check_key(key: str, name: str) -> str:
    if not re.fullmatch(r"[!#-&(-\[\]-~]+", key):
        raise InputError(
            f"{name} holds a space, a quote or another character that no key has. "
            "Set it to the key alone."
        )
    return key


class KeyMask:
    def __init__(self, key: str | None) -> None:
        spellings = {key, quote(key, safe="")} if key else set()
        self._in_replies = [each.encode() for each in spellings if len(each) >= _SHORTEST_KEY]
        pieces = [
            re.escape(each[start : start + _SHORTEST_KEY])
            for each in spellings
            for start in range(max(1, len(each) - _SHORTEST_KEY + 1))
        ]
        self._any_piece = re.compile("|".join([*pieces, _PARTLY_HIDDEN])) if pieces else None

    def json(self, data: bytes) -> bytes:
        """Mask a reply, however its JSON escapes the key. Raises `NotJSONError`."""
        if self._in_replies and (b"\\u" in data or b"\\/" in data):
            data = jsontext.dumps(jsontext.loads(data))
        for spelling in self._in_replies:
            data = data.replace(spelling, REDACTED.encode())
        return data

    def complaint(self, text: str) -> str:
        """Mask an error message, which may also quote the key in part."""
        if (piece := self._any_piece) is None:
            return text
        return re.sub(r"\S+", lambda word: REDACTED if piece.search(word[0]) else word[0], text)

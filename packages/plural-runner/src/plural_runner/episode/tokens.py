"""Episode tokens: made once, kept only as a hash, and masked wherever an agent echoes one.

A token has a fixed prefix, so any episode's can be masked without being known.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from typing import Any

from plural.protocol import jsontext, limits
from plural.protocol.text import REDACTED, TOKEN_PREFIX

_PREFIX = TOKEN_PREFIX.encode()
# Part of a token counts too, as where an error message was cut short.
_TOKEN = re.compile(_PREFIX + rb"[A-Za-z0-9_-]{1,43}")
# JSON may spell any ASCII character as an escape.
_ESCAPED_ASCII = re.compile(rb"\\u00[2-7]|\\/")


def new_token() -> str:
    return (_PREFIX + base64.urlsafe_b64encode(os.urandom(32)).rstrip(b"=")).decode()


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Mask:
    """Hides tokens and *keys* in what an agent sends, before an App or a record sees it."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._keys = [key.encode() for key in keys]

    def data(self, data: bytes) -> bytes:
        for key in self._keys:
            data = data.replace(key, REDACTED.encode())
        return _TOKEN.sub(REDACTED.encode(), data) if _PREFIX in data else data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode()

    def parse(self, body: bytes, *, what: str, limit: int, nesting: int = limits.NESTING) -> Any:
        value = jsontext.parse(body, what=what, limit=limit, nesting=nesting)
        spelled = jsontext.dumps(value) if b"\\" in body and _ESCAPED_ASCII.search(body) else body
        masked = self.data(spelled)
        return value if masked == spelled else jsontext.loads(masked)

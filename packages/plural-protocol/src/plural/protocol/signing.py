"""Sign and check requests in the Standard Webhooks format (symmetric, `v1`).

Checks run in order: headers, signature, age. Refusing a replay needs a memory, so it is the
caller's last step, taken only for requests that pass these.
"""

import base64
import binascii
import hmac
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plural.protocol.errors import InputError, SignatureError

KEY_PREFIX = "whsec_"
SERVICE_KEY_VARIABLE = "PLURAL_SIGNING_KEY"
TOLERANCE_SECONDS = 300

ID_HEADER = "webhook-id"
TIMESTAMP_HEADER = "webhook-timestamp"
SIGNATURE_HEADER = "webhook-signature"

# Printable ASCII without the dot, which separates the signed parts.
_ID = re.compile(r"[!-\-/-~]{1,255}")
_TIMESTAMP = re.compile(r"[0-9]{1,12}")


class Signed(NamedTuple):
    """A request that passed. Remember its `id` until `expires_at` to refuse a replay."""

    id: str
    expires_at: int


def new_key() -> str:
    return KEY_PREFIX + base64.b64encode(os.urandom(32)).decode()


def parse_keys(text: str, *, source: str) -> list[bytes]:
    """Decode one or more space-separated keys. Errors name *source*, never the value."""
    keys = []
    for word in text.split() or [""]:
        try:
            key = base64.b64decode(word.removeprefix(KEY_PREFIX).encode(), validate=True)
        except (binascii.Error, UnicodeError):
            key = b""
        if not word.startswith(KEY_PREFIX) or not 24 <= len(key) <= 64:
            raise InputError(
                f"{source} isn't a signing key: one is {KEY_PREFIX} and then 24 to 64 bytes in "
                "base64, without quotes.\nCopy it again, or make one with: plural agent key"
            )
        keys.append(key)
    return keys


def sign(
    body: bytes, keys: Sequence[bytes], *, now: float, message_id: str | None = None
) -> dict[str, str]:
    """Return the three headers for *body*, with one signature for each key."""
    message_id = message_id or "msg_" + os.urandom(16).hex()
    timestamp = str(int(now))
    signatures = b" ".join([_signature(key, message_id, timestamp, body) for key in keys])
    return {
        ID_HEADER: message_id,
        TIMESTAMP_HEADER: timestamp,
        SIGNATURE_HEADER: signatures.decode(),
    }


def verify(body: bytes, headers: Mapping[str, str], keys: Sequence[bytes], *, now: float) -> Signed:
    """Raise `SignatureError` unless one of *keys* signed this request within the tolerance."""
    found = {name.lower(): value for name, value in headers.items()}
    for name in (ID_HEADER, TIMESTAMP_HEADER, SIGNATURE_HEADER):
        if not found.get(name):
            raise SignatureError(f"The request isn't signed: it has no {name} header.")
    message_id, timestamp = found[ID_HEADER], found[TIMESTAMP_HEADER]
    if not _ID.fullmatch(message_id) or not _TIMESTAMP.fullmatch(timestamp):
        raise SignatureError(f"The {ID_HEADER} or {TIMESTAMP_HEADER} header is malformed.")

    offered = found[SIGNATURE_HEADER].encode(errors="replace").split(b" ")
    ours = [_signature(key, message_id, timestamp, body) for key in keys]
    if not any(hmac.compare_digest(mine, theirs) for mine in ours for theirs in offered):
        raise SignatureError(
            f"The signature doesn't match. The Job and {SERVICE_KEY_VARIABLE} need the same key."
        )

    age = now - int(timestamp)
    if abs(age) > TOLERANCE_SECONDS:
        raise SignatureError(
            f"The request is dated {abs(age):.0f} seconds {'ago' if age > 0 else 'ahead'}, over "
            f"the limit of {TOLERANCE_SECONDS}. Check the clocks of both machines."
        )
    return Signed(message_id, int(timestamp) + TOLERANCE_SECONDS)


def _signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> bytes:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return b"v1," + base64.b64encode(digest)

"""Decide whether a request came from a Job that holds our key.

Checks run in order: signature, age, replay. Replay comes last so that unsigned requests can't fill
the record of ids already seen. Only then is the body read.
"""

import functools
import os
import time
from collections.abc import Mapping

from plural.protocol import messages, signing
from plural.protocol.errors import InputError, SignatureError
from plural_external.replay import ReplayStore, host_store


def verify_request(
    body: bytes,
    headers: Mapping[str, str],
    *,
    key: str | None = None,
    replay_store: ReplayStore | None = None,
) -> messages.Message:
    """Return the ping or episode start in *body*, which must be the bytes exactly as received.

    *key* defaults to `PLURAL_SIGNING_KEY`, and may hold several keys split by spaces.

    Raises:
        SignatureError: It isn't signed with the key, is over five minutes old, or came before.
        InputError: The key is missing or malformed, or a signed body isn't a message.
    """
    if not isinstance(body, bytes | bytearray):
        raise TypeError(f"The body must be the request's raw bytes, not {type(body).__name__}.")
    authenticate(body, headers, key=key, replay_store=replay_store)
    return messages.decode(body)


def authenticate(
    body: bytes, headers: Mapping[str, str], *, key: str | None, replay_store: ReplayStore | None
) -> None:
    signed = signing.verify(body, headers, signing_keys(key), now=time.time())
    store = host_store() if replay_store is None else replay_store
    if not store.claim(signed.id, signed.expires_at):
        raise SignatureError("The request was received before, so it is refused as a replay.")


def signing_keys(key: str | None) -> list[bytes]:
    if key is not None:
        return _parsed(key, "The key")
    if from_environment := os.environ.get(signing.SERVICE_KEY_VARIABLE):
        return _parsed(from_environment, signing.SERVICE_KEY_VARIABLE)
    raise InputError(
        f"{signing.SERVICE_KEY_VARIABLE} isn't set, so no request from a Job can be checked.\n"
        "Export the key that the Job signs with, or make one with: plural agent key"
    )


@functools.lru_cache(maxsize=16)
def _parsed(text: str, source: str) -> list[bytes]:
    return signing.parse_keys(text, source=source)

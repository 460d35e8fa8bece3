"""Put a State in the form in which it is stored: whole if it is small, else as a patch."""

import contextlib
import functools
from typing import Any

import orjson

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural_runner.definitions import values
from plural_runner.results import patch

# A State up to this size is stored whole with its Trial.
SMALL_STATE_BYTES = 16 * 1024


def encode(state: Any) -> bytes:
    try:
        return values.encode(state)
    except InputError as error:
        raise InputError(f"the State {error}. Keep only data in it.") from None


def take(state: dict[str, Any], base: bytes | None) -> list[Any]:
    """Return the fields of a `Snapshot`."""
    if base is not None:
        # A State with no JSON form is reported below.
        with contextlib.suppress(InputError):
            changes = values.encode(list(patch.diff(_parsed(base), state)))
            if len(changes) < len(base) // 2:
                return [None, orjson.Fragment(changes), None]
    whole = encode(state)
    if len(whole) <= SMALL_STATE_BYTES:
        return [orjson.Fragment(whole), None, None]
    return [None, None, whole.decode()]


def take_untrusted(text: str, base: bytes | None) -> list[Any]:
    state = jsontext.parse(data := text.encode(), what="the State", limit=len(data))
    if not isinstance(state, dict):
        raise InputError("the State isn't a JSON object.")
    return take(state, base)


_parsed = functools.lru_cache(maxsize=2)(jsontext.loads)

"""JSON bytes to plain values and back, within limits and without losing a digit."""

import gc
from collections.abc import Callable
from typing import Any

import orjson

from plural.protocol import limits
from plural.protocol.errors import NotJSONError, TooLargeError

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19


def loads(data: bytes) -> Any:
    """Read JSON that we wrote ourselves, or whose limits were checked."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise NotJSONError(f"isn't valid JSON ({error})") from None
    # orjson rounds whole numbers past 64 bits to floats, which would change an answer.
    if len(data) >= len(_LONG_NUMBER) and _LONG_NUMBER in data.translate(_DIGITS_TO_ZERO):
        import json

        return json.loads(data)
    return value


def parse(data: bytes, *, what: str, limit: int, nesting: int = limits.NESTING) -> Any:
    """Read JSON from the other side. Errors start with *what*, such as "The answer"."""
    if len(data) > limit:
        raise too_large(what, limit)
    try:
        value = loads(data)
    except NotJSONError as error:
        if "depth" in str(error):
            raise _too_deep(what, nesting) from None
        raise NotJSONError(f"{what} {error}.") from None
    except RecursionError:
        raise _too_deep(what, nesting) from None
    if len(data) > 2 * nesting and is_deeper(value, nesting):
        raise _too_deep(what, nesting)
    return value


def too_large(what: str, limit: int) -> TooLargeError:
    return TooLargeError(f"{what} is over the limit of {limit:,} bytes. Send less.")


def _too_deep(what: str, nesting: int) -> TooLargeError:
    return TooLargeError(f"{what} is nested more than {nesting} levels deep. Flatten it.")


def is_deeper(value: Any, nesting: int) -> bool:
    """Say whether plain *value* has lists or mappings more than *nesting* levels down."""
    level = [value]
    for _ in range(nesting):
        # The children of a whole level in one call, which is ten times as quick as a loop.
        if not (level := gc.get_referents(*level)):
            return False
    return any(type(child) in (dict, list) for child in level)


def dumps(
    value: Any,
    *,
    default: Callable[[Any], Any] | None = None,
    indent: bool = False,
    dataclasses_too: bool = False,
) -> bytes:
    """Write compact UTF-8 JSON. *default* turns a value of another type into a plain one.

    A dataclass is written with all of its fields, unless *dataclasses_too* hands it to *default*.
    """
    option = orjson.OPT_INDENT_2 if indent else 0
    if dataclasses_too:
        option |= orjson.OPT_PASSTHROUGH_DATACLASS
    try:
        return orjson.dumps(value, default, option)
    except orjson.JSONEncodeError:
        # Allowing keys that aren't text doubles the time, so it waits until it may be needed.
        option |= orjson.OPT_NON_STR_KEYS
    try:
        return orjson.dumps(value, default, option)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error):
            raise NotJSONError(f"can't be written as JSON ({error})") from None
    return _dumps_long_numbers(value, default, option)


def _dumps_long_numbers(value: Any, default: Callable[[Any], Any] | None, option: int) -> bytes:
    def spelled(part: Any) -> Any:
        if isinstance(part, dict):
            return {str(k) if type(k) is int else k: spelled(v) for k, v in part.items()}
        if isinstance(part, list | tuple):
            return [spelled(item) for item in part]
        if type(part) is not int:
            return part
        # orjson reads no longer one, and what is written must be readable.
        if abs(part) >= 10**308:
            raise ValueError("a whole number has over 308 digits")
        return orjson.Fragment(str(part))

    try:
        return orjson.dumps(spelled(value), default and (lambda x: spelled(default(x))), option)
    except (orjson.JSONEncodeError, RecursionError, ValueError) as error:
        raise NotJSONError(f"can't be written as JSON ({error})") from None


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()

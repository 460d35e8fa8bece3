"""Copy any value as JSON, so that changing it later can't change the trace."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from plural.protocol import jsontext, limits

# What a value may use of a trace's nesting limit; the trace's own levels take the rest.
DEPTH = limits.NESTING - 10


def snapshot(value: Any) -> bytes:
    """Never raises: a part that JSON can't hold is written as text."""
    try:
        return jsontext.dumps(value, default=_lenient, dataclasses_too=True)
    except Exception:
        return jsontext.dumps(_mended(value, DEPTH, set()))


restore = jsontext.loads


def copy(value: Any) -> Any:
    return restore(snapshot(value))


def shallow(value: Any) -> Any:
    """Return plain *value*, cut off at `DEPTH`."""
    return _mended(value, DEPTH, set()) if jsontext.is_deeper(value, DEPTH) else value


def simpler(value: Any) -> Any:
    """Take a common kind of object one step towards JSON, or raise `TypeError`."""
    if isinstance(value, type):
        raise TypeError
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple | Set | deque | ValuesView):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {
            field.name: getattr(value, field.name)
            for field in dataclasses.fields(value)
            if field.repr
        }
    if hasattr(type(value), "__attrs_attrs__"):
        return {a.name: getattr(value, a.name) for a in value.__attrs_attrs__ if a.repr}
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError
    if hasattr(type(value), "tolist"):
        return value.tolist()
    # As text, a home-made message would hide its role from `capture`.
    if hasattr(value, "role") and hasattr(value, "content"):
        names = ("role", "content", "tool_calls", "tool_call_id")
        return {name: getattr(value, name, None) for name in names}
    if isinstance(value, float):
        return float(value)
    raise TypeError


def exactly(value: Any) -> Any:
    """Like `simpler`, for a value that is scored: nothing may be left to write as a repr."""
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if hasattr(type(value), "model_dump"):
        # pydantic alone can spell its own types, but it can't spell an array.
        with contextlib.suppress(ValueError, TypeError):
            return value.model_dump(mode="json")
    return simpler(value)


def _lenient(value: Any) -> Any:
    try:
        return simpler(value)
    except Exception:
        return text(value)


def text(value: Any) -> str:
    """Return `str(value)` as valid Unicode, whatever *value* does."""
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            return f"[{len(value):,} bytes]"
        return str(value).encode(errors="replace").decode()
    except Exception:
        return f"[{type(value).__name__}]"


def _mended(value: Any, depth: int, parents: set[int]) -> Any:
    """The slow way, for cycles, great depth, odd keys, broken text, vast numbers and errors."""
    kind = type(value)
    if value is None or kind in (bool, float) or (kind is int and value.bit_length() < 1020):
        return value
    if issubclass(kind, str):
        return text(value)
    if not depth or id(value) in parents:
        return "[…]"
    parents.add(id(value))
    try:
        if isinstance(value, dict):
            return {text(k): _mended(v, depth - 1, parents) for k, v in list(value.items())}
        if isinstance(value, list):
            return [_mended(item, depth - 1, parents) for item in list(value)]
        return _mended(_lenient(value), depth - 1, parents)
    except Exception:
        return f"[{kind.__name__}]"
    finally:
        parents.discard(id(value))


def describe(error: BaseException | str) -> str:
    if not isinstance(error, BaseException):
        return text(error)
    return f"{type(error).__name__}: {text(error)}".removesuffix(": ")

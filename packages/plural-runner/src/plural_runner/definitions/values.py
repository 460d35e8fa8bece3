"""Write a team's Python values as JSON: observations, State, evidence, answer keys."""

import collections
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from plural.protocol import jsontext
from plural.protocol.errors import FieldError, NotJSONError


def encode(value: Any) -> bytes:
    """Raise `NotJSONError` for a value with no JSON form, rather than store its repr."""
    return jsontext.dumps(value, default=_simpler)


def plain(value: Any, field: str) -> Any:
    """Return a copy of *value* that is made of JSON's own types only."""
    if value is None or type(value) in (str, bool):
        return value
    try:
        return jsontext.loads(encode(value))
    except NotJSONError as error:
        raise FieldError(f"{error}. Use text, numbers, lists and dicts.", (field,)) from None


def _simpler(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if isinstance(value, tuple | collections.deque):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if hasattr(type(value), "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(type(value), "tolist"):
        return value.tolist()
    raise TypeError

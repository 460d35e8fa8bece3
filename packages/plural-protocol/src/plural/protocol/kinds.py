"""The Python types that can travel as JSON, for the codec and for JSON Schemas alike."""

import dataclasses
import types
import typing
from collections import abc
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, get_origin

import attrs

SEQUENCES: dict[Any, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.Sequence: list,
    abc.Set: frozenset,
}
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
# Types that travel as text: what the text must look like, and how to read it.
TEXT_TYPES: dict[type, tuple[str, Callable[[str], Any]]] = {
    datetime: ("a time such as 2027-01-31T09:00:00Z", datetime.fromisoformat),
    date: ("a date such as 2027-01-31", date.fromisoformat),
}


class Written:
    """A number that remembers how it was typed, so a text field can take `1.10` as it stands."""

    text: str


def is_record(kind: Any) -> bool:
    """Say whether *kind* is a class with named fields, which travels as a JSON object."""
    return isinstance(kind, type) and (
        attrs.has(kind) or dataclasses.is_dataclass(kind) or typing.is_typeddict(kind)
    )


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (typing.Union, types.UnionType)


def record_fields(kind: type) -> dict[str, bool]:
    """Map each field that a record is built from to whether it is required."""
    if attrs.has(kind):
        return {f.name: f.default is attrs.NOTHING for f in attrs.fields(kind) if f.init}
    if dataclasses.is_dataclass(kind):
        return {
            f.name: f.default is f.default_factory is dataclasses.MISSING
            for f in dataclasses.fields(kind)
            if f.init
        }
    # `__required_keys__` misses the markers in annotations that were written as text.
    marked: dict[Any, bool] = {typing.Required: True, typing.NotRequired: False}
    return {
        name: marked.get(get_origin(hint), name in vars(kind)["__required_keys__"])
        for name, hint in typing.get_type_hints(kind, include_extras=True).items()
    }

"""Check that a Task's `initial_state` reaches its App as it was given, though it travels as JSON.

Only a field's type can turn JSON back into a number key, an Enum or a dataclass. Where it doesn't,
the App would misbehave without failing, and the agent would get the blame.
"""

import collections
import dataclasses
import datetime
from collections.abc import Mapping, Set
from pathlib import PurePath
from typing import Any

import attrs

from plural.protocol.errors import FieldError, FieldPath
from plural_runner.definitions.app import State

_PLAIN = (str, int, float, bool, type(None))


def is_plain(given: Any, as_json: Any) -> bool:
    """A quick yes for a value that JSON holds as it is."""
    try:
        return bool(given == as_json)
    except ValueError:  # An array has no one truth.
        return False


def check(given: Any, typed: Any, path: FieldPath = (), *, in_record: bool = False) -> None:
    """Raise `FieldError`. Plain data may become its field's type, but not a record's default."""
    given = vars(given) if isinstance(given, State) else given
    if isinstance(given, Mapping):
        kept = typed if isinstance(typed, Mapping) else _fields(typed) or {}
        for key, child in given.items():
            if not isinstance(key, str) and key not in kept:
                problem = f"has the key {key!r}, which isn't text. Quote it, or type the field"
                raise FieldError(f"{problem} as dict[{type(key).__name__}, …].", path)
            check(child, kept.get(key, child), (*path, key), in_record=in_record)
    elif isinstance(given, list | tuple | collections.deque):
        for index, pair in enumerate(zip(given, typed, strict=False)):
            check(*pair, (*path, index), in_record=in_record and not isinstance(typed, Set))
    elif isinstance(given, Set):
        if lost := [each for each in given if type(each) not in _PLAIN and each not in typed]:
            raise _changed(lost[0], "", path)
    elif (fields := _fields(given)) is not None:
        if type(typed) is not type(given):
            raise _changed(given, typed, path)
        check(fields, typed, path, in_record=True)
    elif isinstance(given, datetime.datetime) and _has_clock_changes(given):
        problem = "would lose its zone's clock changes. Give it in UTC, and the zone by its name."
        raise FieldError(problem, path)
    elif _must_be_equal(given, typed, in_record) and given != typed:
        raise _changed(given, typed, path)


def _has_clock_changes(time: datetime.datetime) -> bool:
    return time.replace(month=1, day=1).utcoffset() != time.replace(month=7, day=1).utcoffset()


def _must_be_equal(given: Any, typed: Any, in_record: bool) -> bool:
    if type(given) in _PLAIN:
        return in_record and type(typed) in _PLAIN
    return not (isinstance(given, PurePath) or hasattr(type(given), "tolist"))


def _fields(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return attrs.asdict(value, recurse=False) if attrs.has(kind) else None


def _changed(given: Any, typed: Any, path: FieldPath) -> FieldError:
    was, becomes = type(given).__name__, type(typed).__name__
    if was == becomes or type(given) in _PLAIN:
        return FieldError("would not reach the App. Make it an ordinary public field.", path)
    return FieldError(
        f"is a {was}, but would reach the App as a {becomes}. Type its place in the State as "
        f"{was}, give plain data, or build it in the App's reset().",
        path,
    )

"""Checks that several definitions share. Each raises `FieldError`, so YAML can add the line."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from attrs import Attribute

from plural.protocol.errors import FieldError
from plural.protocol.text import one_line

T = TypeVar("T")
Validator = Callable[[Any, "Attribute[Any]", Any], None]


def text(_: Any, field: "Attribute[Any]", value: Any) -> None:
    if not isinstance(value, str) or not value or value.isspace():
        raise FieldError("must be text that isn't empty.", (field.name,))


def name(owner: Any, field: "Attribute[Any]", value: Any) -> None:
    text(owner, field, value)
    if len(value) > 200 or not value.isprintable():
        raise FieldError("must be one line of up to 200 printable characters.", (field.name,))


def between(least: float, most: float) -> Validator:
    def check(_: Any, field: "Attribute[Any]", value: Any) -> None:
        if value is None and field.default is None:
            return
        if not isinstance(value, int | float) or not least <= value <= most:
            problem = f"must be a number from {least:,} to {most:,}, not {value!r}."
            raise FieldError(problem, (field.name,))

    return check


def instance(kind: type) -> Validator:
    def check(_: Any, field: "Attribute[Any]", value: Any) -> None:
        if not isinstance(value, kind):
            problem = f"must be of type {kind.__name__}, not {type(value).__name__}."
            raise FieldError(problem, (field.name,))

    return check


def listed(given: Iterable[T]) -> tuple[T, ...]:
    """Take one value where a list is expected as a list of one, never a text as its letters."""
    values: Any = given
    if type(values) is list:
        return tuple(values)
    return (values,) if isinstance(values, str) or not isinstance(values, Iterable) else (*values,)


def texts(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(str, listed(given))) if given else ()


def tags(given: Iterable[str]) -> tuple[str, ...]:
    """Spelled as the hub stores them, so that both group Tasks alike."""
    return tuple(map(one_line, texts(given))) if given else ()


def repeated(names: Iterable[str]) -> str | None:
    seen = set()
    for each in names:
        if each in seen:
            return each
        seen.add(each)
    return None

"""JSON Schema for the types that `plural.protocol.codec` reads."""

import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs

from plural.protocol import kinds
from plural.protocol.errors import InputError

Schema = dict[str, Any]
# Splits a docstring into its prose and the description of each field.
DocstringReader = Callable[[str | None], tuple[str, dict[str, str]]]

_SCALARS: dict[Any, Schema] = {
    Any: {},
    types.NoneType: {"type": "null"},
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    Decimal: {"type": ["number", "string"]},
    date: {"type": "string", "format": "date"},
    datetime: {"type": "string", "format": "date-time"},
}


def field_types(record: type) -> dict[str, Any]:
    """Resolve the annotations of *record*, and store them resolved.

    A class from a script or notebook reaches a worker without its module, so the worker couldn't
    resolve them itself.
    """
    try:
        hints = typing.get_type_hints(
            record, localns={record.__name__: record}, include_extras=True
        )
    except NameError as error:
        raise InputError(f"{record.__name__}: {error}. Define it at module level.") from None
    for owner in record.__mro__:
        own = inspect.get_annotations(owner)
        if any(isinstance(annotation, str | typing.ForwardRef) for annotation in own.values()):
            owner.__annotations__ = {name: hints[name] for name in own}
    if attrs.has(record):
        attrs.resolve_types(record)
    elif dataclasses.is_dataclass(record):
        for field in dataclasses.fields(record):
            field.type = hints[field.name]
    return hints


def records_within(kind: Any, found: set[type]) -> set[type]:
    """Add to *found* each record class that *kind* is made of, resolving its annotations."""
    if kinds.is_record(kind) and kind not in found:
        found.add(kind)
        parts = tuple(field_types(kind).values())
    else:
        parts = get_args(kind)
    for part in parts:
        if not isinstance(part, list | dict):
            records_within(part, found)
    return found


def _undocumented(docstring: str | None) -> tuple[str, dict[str, str]]:
    return inspect.cleandoc(docstring or ""), {}


def of_record(
    record: type,
    *,
    descriptions: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    read_docstring: DocstringReader = _undocumented,
    closed: bool = True,
) -> Schema:
    """Describe *record*. A *closed* schema forbids the fields that it doesn't name."""
    builder = _Builder(read_docstring, closed)
    schema = builder.fields(record, descriptions or {}, defaults or {})
    return {**schema, "$defs": builder.recursive} if builder.recursive else schema


class _Builder:
    """Writes nested classes in place, as model APIs prefer; only recursive ones get a `$ref`."""

    def __init__(self, read_docstring: DocstringReader, closed: bool) -> None:
        self._read_docstring, self._closed = read_docstring, closed
        self.recursive: dict[str, Schema] = {}
        self._open: set[type] = set()

    def fields(
        self, record: type, descriptions: Mapping[str, str], defaults: Mapping[str, Any]
    ) -> Schema:
        hints, fields = field_types(record), kinds.record_fields(record)
        properties = {name: dict(self._schema(hints[name])) for name in fields}
        for name, schema in properties.items():
            if name in descriptions:
                schema["description"] = descriptions[name]
            if name in defaults:
                schema["default"] = defaults[name]
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name in fields if fields[name]],
            "additionalProperties": not self._closed,
        }

    def _schema(self, kind: Any) -> Schema:
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated:
            notes = [note for note in arguments[1:] if isinstance(note, str)]
            return self._schema(arguments[0]) | ({"description": notes[0]} if notes else {})
        if origin in (typing.Required, typing.NotRequired):
            return self._schema(arguments[0])
        if isinstance(kind, typing.NewType):
            return self._schema(kind.__supertype__)
        if origin in _SCALARS:
            return _SCALARS[origin]
        if origin is Literal or isinstance(kind, enum.EnumType):
            return _choices([getattr(member, "value", member) for member in arguments or kind])
        if kinds.is_union(kind):
            return {"anyOf": [self._schema(member) for member in arguments]}
        if origin is tuple and arguments and ... not in arguments:
            items, count = [self._schema(item) for item in arguments], len(arguments)
            return {"type": "array", "prefixItems": items, "minItems": count, "maxItems": count}
        if origin in kinds.SEQUENCES:
            return {"type": "array", "items": self._schema(arguments[0] if arguments else Any)}
        if origin in kinds.MAPPINGS:
            values = self._schema(arguments[1] if arguments else Any)
            return {"type": "object", "additionalProperties": values or True}
        if kinds.is_record(kind):
            return self._nested(kind)
        raise InputError(
            f"{getattr(kind, '__name__', kind)} can't travel as JSON. Use text, numbers, lists, "
            "dicts, literals, enums, or a dataclass, attrs class or TypedDict of those."
        )

    def _nested(self, record: type) -> Schema:
        name = record.__name__
        if record in self._open:
            self.recursive[name] = {}
        elif name not in self.recursive:
            self._open.add(record)
            # A dataclass without a docstring is given its signature as one.
            own = None if (record.__doc__ or "").startswith(f"{name}(") else record.__doc__
            prose, descriptions = self._read_docstring(own)
            schema = self.fields(record, descriptions, _field_defaults(record))
            schema |= {"description": prose} if prose else {}
            self._open.remove(record)
            if name not in self.recursive:
                return schema
            self.recursive[name] = schema
        return {"$ref": f"#/$defs/{name}"}


def _choices(values: list[Any]) -> Schema:
    kinds = {type(value) for value in values}
    return {**(_SCALARS.get(kinds.pop(), {}) if len(kinds) == 1 else {}), "enum": values}


def _field_defaults(record: type) -> dict[str, Any]:
    fields: Any = ()
    if attrs.has(record):
        fields = attrs.fields(record)
    elif dataclasses.is_dataclass(record):
        fields = dataclasses.fields(record)
    required = kinds.record_fields(record)
    return {
        field.name: field.default
        for field in fields
        if required.get(field.name) is False
        and isinstance(field.default, str | int | float | enum.Enum)
    }

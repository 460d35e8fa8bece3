"""Turn plain JSON values into typed ones, and back.

cattrs coerces by default ("false" is True, 1.9 is 1, "abc" is a list of letters). Here nothing is
coerced, and an error names the field.
"""

import dataclasses
import enum
import functools
import itertools
import re
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.errors import AttributeValidationNote

from plural.protocol import jsontext
from plural.protocol.errors import FieldError, FieldPath, InputError
from plural.protocol.text import one_line, suggest

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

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


def structure(value: Any, kind: type[T], *, place: str = "", ignore_unknown: bool = False) -> T:
    """Build a *kind* from plain *value*, or raise `FieldError` for its first wrong field."""
    try:
        return _converter(ignore_unknown).structure(value, kind)
    except (cattrs.BaseValidationError, InputError) as error:
        problem, path = _first_problem(error)
        raise FieldError(problem, path, place) from None


def unstructure(value: Any) -> Any:
    """Return plain values, leaving out attrs fields that are None by default and still None."""
    return _converter(False).unstructure(value)


def encode(value: Any) -> bytes:
    return jsontext.dumps(unstructure(value))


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


def _first_problem(error: BaseException) -> tuple[str, FieldPath]:
    path: FieldPath = ()
    while isinstance(error, cattrs.BaseValidationError):
        error = error.exceptions[0]
        for note in getattr(error, "__notes__", ()):
            if isinstance(note, AttributeValidationNote):
                path += (note.name,)
    if isinstance(error, FieldError):
        return error.problem, path + error.path
    if isinstance(error, InputError):
        return f"is refused: {error}", path
    raise error


class _WrongTypeError(FieldError):
    """Lets a union tell "not this member" from "this member, but faulty"."""

    wanted: str


def _wrong(wanted: str, value: Any) -> _WrongTypeError:
    if isinstance(value, list | dict):
        found = "a list" if isinstance(value, list) else "a mapping"
    elif isinstance(value, str):
        found = f'the text "{one_line(value, 40)}"'
    elif isinstance(value, Written):
        found = value.text
    else:
        found = one_line(jsontext.dumps(value, default=repr).decode(), 40)
    error = _WrongTypeError(f"must be {wanted}, not {found}.")
    error.wanted = wanted
    return error


def _text(value: Any, _: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Written):
        return value.text
    raise _wrong("text", value)


def _whole_number(value: Any, _: Any) -> int:
    # JSON has one kind of number, so 12.0 is a whole one.
    if type(value) is int or (_is_number(value) and value % 1 == 0):
        return int(value)
    raise _wrong("a whole number", value)


def _number(value: Any, _: Any) -> float:
    if _is_number(value) and abs(value) < 1e308:
        return float(value)
    raise _wrong("a number", value)


def _decimal(value: Any, _: Any) -> Decimal:
    try:
        if (number := Decimal(str(value))).is_finite():
            return number
    except ArithmeticError:
        pass
    raise _wrong("a decimal number", value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _flag(value: Any, _: Any) -> bool:
    if isinstance(value, bool):
        return value
    raise _wrong("true or false", value)


def _from_text(value: Any, kind: type) -> Any:
    wanted, read = TEXT_TYPES[kind]
    try:
        return read(value)
    except (TypeError, ValueError):
        raise _wrong(wanted, value) from None


def _choice_hook(kind: Any) -> Hook:
    members: Iterable[Any] = get_args(kind) or kind
    options = [(m.value if isinstance(m, enum.Enum) else m, m) for m in members]
    wanted = " or ".join(jsontext.dumps(plain).decode() for plain, _ in options)

    by_text = {plain: member for plain, member in options if type(plain) is str}

    def choose(value: Any, _: Any) -> Any:
        if type(value) is str and value in by_text:
            return by_text[value]
        for plain, member in options:
            if value == plain and isinstance(value, bool) == isinstance(plain, bool):
                return member
        raise _wrong(wanted, value)

    return choose


def _enum_member(value: Any, kind: Any) -> Any:
    return _choice_hook(kind)(value, kind)


def _scalar_hook(hook: Hook) -> Hook:
    def scalar(value: Any, kind: Any) -> Any:
        if type(value) is kind and kind is not float:
            return value
        # cattrs hands `class Colour(str, Enum)` to the hook for `str`.
        return (_enum_member if isinstance(kind, enum.EnumType) else hook)(value, kind)

    return scalar


class _Part:
    """The type of a member, item or field. Its hook is found at first use, as types may recurse."""

    __slots__ = ("hook", "kind")
    hook: Hook

    def __init__(self, kind: Any, converter: cattrs.Converter) -> None:
        def find(value: Any, _: Any) -> Any:
            self.hook = converter.get_structure_hook(kind)
            return self.hook(value, kind)

        self.kind = kind
        self.hook = find


def _union_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    members = [_Part(each, converter) for each in get_args(kind) if each is not types.NoneType]
    as_they_are = {str, int, bool, types.NoneType}.intersection(get_args(kind))

    def first_that_fits(value: Any, _: Any) -> Any:
        if type(value) in as_they_are:
            return value
        wanted, faults = [], []
        for member in members:
            try:
                return member.hook(value, member.kind)
            except _WrongTypeError as error:
                wanted.append(error.wanted)
            except (cattrs.BaseValidationError, FieldError) as error:
                faults.append(error)
        raise faults[0] if faults else _wrong(" or ".join(wanted), value)

    return first_that_fits


def _each(values: Iterable[Any], parts: Iterable[_Part], names: Iterable[Any] = ()) -> list[Any]:
    """Structure each value, adding its name, or else its position, to any error."""
    built: list[Any] = []
    try:
        for value, part in zip(values, parts):  # noqa: B905 (*parts* may be endless)
            built.append(part.hook(value, part.kind))
    except (cattrs.BaseValidationError, InputError) as error:
        problem, path = _first_problem(error)
        position = list(names)[len(built)] if names else len(built)
        raise FieldError(problem, (position, *path)) from None
    return built


def _sequence_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    origin, item_kinds = get_origin(kind) or kind, get_args(kind) or (Any, ...)
    build, parts = SEQUENCES[origin], [_Part(each, converter) for each in item_kinds]
    fixed = origin is tuple and ... not in item_kinds
    in_turn = parts if fixed else itertools.repeat(parts[0])

    def sequence(value: Any, _: Any) -> Any:
        if not isinstance(value, list):
            raise _wrong("a list", value)
        if fixed and len(value) != len(parts):
            raise FieldError(f"must have {len(parts)} items, not {len(value)}.")
        items = _each(value, in_turn)
        try:
            return items if build is list else build(items)
        except TypeError:
            raise FieldError("is a set, so it can't hold lists or mappings.") from None

    return sequence


def _numbered(key: Any) -> Any:
    return int(key) if re.fullmatch(r"-?[0-9]{1,100}", str(key)) else key


def _mapping_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    key_kind, item_kind = get_args(kind) or (str, Any)
    key_parts, item_parts = (itertools.repeat(_Part(x, converter)) for x in (key_kind, item_kind))

    def mapping(value: Any, _: Any) -> Any:
        if not isinstance(value, dict):
            raise _wrong("a mapping", value)
        if key_kind is str and item_kind is Any:
            return value
        # JSON keys are always text.
        keys = _each(map(_numbered, value) if key_kind is int else value, key_parts, value)
        return dict(zip(keys, _each(value.values(), item_parts, value), strict=True))

    return mapping


def _typed_dict_hook(kind: type, converter: cattrs.Converter) -> Hook:
    """cattrs' own can't see `NotRequired` in annotations that were written as text."""
    parts = {name: _Part(hint, converter) for name, hint in typing.get_type_hints(kind).items()}

    def typed_dict(value: Any, _: Any) -> Any:
        known = (
            value if parts.keys() >= value.keys() else {n: value[n] for n in parts if n in value}
        )
        items = _each(known.values(), map(parts.__getitem__, known), known)
        return dict(zip(known, items, strict=True))

    return typed_dict


def _record_hook(kind: type, converter: cattrs.Converter, ignore_unknown: bool) -> Hook:
    lax: Hook = (
        _typed_dict_hook(kind, converter)
        if typing.is_typeddict(kind)
        else converter.gen_structure_attrs_fromdict(kind)
    )
    fields = record_fields(kind)
    known, required = set(fields), {name for name in fields if fields[name]}

    def checked(value: Any, _: Any) -> Any:
        if not isinstance(value, dict):
            raise _wrong("a mapping", value)
        if not ignore_unknown and not known.issuperset(value):
            key = next(str(key) for key in value if key not in known)
            raise FieldError(f"isn't a known field. {suggest(key, fields)}", (one_line(key, 60),))
        if not value.keys() >= required:
            missing = next(name for name in fields if fields[name] and name not in value)
            raise FieldError("is missing. Add it.", (missing,))
        return lax(value, kind)

    return checked


def _omit_none(kind: type, converter: cattrs.Converter) -> Callable[[Any], Any]:
    omit: Any = cattrs.override(omit_if_default=True)
    unset = {field.name: omit for field in attrs.fields(kind) if field.default is None}
    return cattrs.gen.make_dict_unstructure_fn(kind, converter, **unset)


@functools.cache
def _converter(ignore_unknown: bool) -> cattrs.Converter:
    converter = cattrs.Converter(
        unstruct_collection_overrides={abc.Set: list, abc.Sequence: list, tuple: list}
    )
    scalars = {str: _text, int: _whole_number, float: _number, bool: _flag, Decimal: _decimal}
    for kind, hook in (scalars | dict.fromkeys(TEXT_TYPES, _from_text)).items():
        converter.register_structure_hook(kind, _scalar_hook(hook))
    converter.register_structure_hook(enum.Enum, _enum_member)

    factory: Callable[[Callable[[Any], bool], Any], Any] = converter.register_structure_hook_factory
    factory(is_union, _union_hook)
    factory(lambda kind: get_origin(kind) is Literal, _choice_hook)
    factory(lambda kind: (get_origin(kind) or kind) in SEQUENCES, _sequence_hook)
    factory(lambda kind: (get_origin(kind) or kind) in MAPPINGS, _mapping_hook)
    factory(is_record, lambda kind: _record_hook(kind, converter, ignore_unknown))

    converter.register_unstructure_hook_factory(attrs.has, lambda k: _omit_none(k, converter))
    # A field typed Any holds plain JSON already, so there is nothing to walk.
    converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
    return converter

"""The codec's hooks, one for each kind of type.

cattrs coerces by default ("false" is True, 1.9 is 1, "abc" is a list of letters). These don't.
"""

import enum
import itertools
import re
import types
import typing
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin

import cattrs
from cattrs.errors import AttributeValidationNote

from plural.protocol import jsontext
from plural.protocol.errors import FieldError, FieldPath, InputError
from plural.protocol.kinds import (
    MAPPINGS,
    SEQUENCES,
    TEXT_TYPES,
    Written,
    is_record,
    is_union,
    record_fields,
)
from plural.protocol.text import one_line, suggest

Hook = Callable[[Any, Any], Any]


def register(converter: cattrs.Converter, *, ignore_unknown: bool) -> None:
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


def first_problem(error: BaseException) -> tuple[str, FieldPath]:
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
        problem, path = first_problem(error)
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

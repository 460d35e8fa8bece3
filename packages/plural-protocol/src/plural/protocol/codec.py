"""Turn plain JSON values into typed ones, and back. An error names the field."""

import functools
from collections import abc
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import cattrs

from plural.protocol import jsontext, strict
from plural.protocol.errors import FieldError, InputError

T = TypeVar("T")


def structure(value: Any, kind: type[T], *, place: str = "", ignore_unknown: bool = False) -> T:
    """Build a *kind* from plain *value*, or raise `FieldError` for its first wrong field."""
    try:
        return _converter(ignore_unknown).structure(value, kind)
    except (cattrs.BaseValidationError, InputError) as error:
        problem, path = strict.first_problem(error)
        raise FieldError(problem, path, place) from None


def unstructure(value: Any) -> Any:
    """Return plain values, leaving out attrs fields that are None by default and still None."""
    return _converter(False).unstructure(value)


def encode(value: Any) -> bytes:
    return jsontext.dumps(unstructure(value))


def _omit_none(kind: type, converter: cattrs.Converter) -> Callable[[Any], Any]:
    omit: Any = cattrs.override(omit_if_default=True)
    unset = {field.name: omit for field in attrs.fields(kind) if field.default is None}
    return cattrs.gen.make_dict_unstructure_fn(kind, converter, **unset)


@functools.cache
def _converter(ignore_unknown: bool) -> cattrs.Converter:
    converter = cattrs.Converter(
        unstruct_collection_overrides={abc.Set: list, abc.Sequence: list, tuple: list}
    )
    strict.register(converter, ignore_unknown=ignore_unknown)
    converter.register_unstructure_hook_factory(attrs.has, lambda k: _omit_none(k, converter))
    # A field typed Any holds plain JSON already, so there is nothing to walk.
    converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
    return converter

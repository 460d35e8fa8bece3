"""Hash Apps and checks by what decides their behaviour, the same way on any machine.

A function or class counts with its own source and with all of the team's code and data that it
refers to. So an edit to a helper or a constant changes the hash, and a new Task in the same file
doesn't. Installed libraries count by name only, and files that the code opens don't count.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import json
import marshal
import os
import re
import string
import sys
from collections.abc import Mapping
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, get_args, get_origin

from plural_runner.definitions.app import App
from plural_runner.definitions.code import enclosed, is_theirs, members, names_in, their_source
from plural_runner.definitions.digests import Digests, Parts, Within
from plural_runner.definitions.root import project_root
from plural_runner.definitions.sources import Sources, of_file

# How arrays and tables give up their contents.
_AS_DATA = ("tolist", "to_dict")
_FIELD_CODE = ("default_factory", "converter", "validator")
_GENERATED = re.compile("<string>|<attrs generated")
_TEXT_TO_ITS_END = r'(?:[^"\\]|\\.)*"'
_FIELD_RULES = ("alias", "validation_alias", "metadata")
# Libraries whose objects count by their repr, and by their attributes.
_VALUE_MODULES = (
    *("datetime", "dateutil.relativedelta", "decimal", "fractions", "ipaddress"),
    *("operator", "uuid", "zoneinfo"),
)
_ATTRIBUTE_MODULES = ("types", "pydantic._internal._fields")
# Python's own holders, and the attributes in which they keep the team's code and data.
_HELD_IN: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    functools.singledispatchmethod: ("dispatcher",),
    MethodType: ("__func__", "__self__"),
    property: ("fget", "fset"),
    re.Pattern: ("pattern", "flags"),
    string.Template: ("template",),
    enum.Enum: ("value",),
}


class Fingerprints:
    """Remembers what it has read, so that thousands of Tasks can share code at no cost."""

    def __init__(self) -> None:
        self._root = project_root()
        # A JSON text that starts with it.
        self._under_root = re.compile(
            re.escape(json.dumps(str(self._root))[:-1]) + _TEXT_TO_ITS_END
        )
        self.of = Digests(self._parts, self._scalar).of
        # For a `Program`, since importing an App's own module wouldn't run these.
        self.plug_ins: dict[str, str] = {}
        self._sources = Sources(self.of)

    def _scalar(self, value: Any) -> str:
        """A path in the project counts from its root, wherever that is."""
        if type(value) is str and value.startswith(str(self._root)):
            path = PurePath(value)
            # Under a root such as /app, it may well be a web route instead.
            is_a_file = len(self._root.parts) > 2 or os.path.exists(value)  # noqa: PTH110
            if path.is_relative_to(self._root) and is_a_file:
                return repr(f"./{path.relative_to(self._root)}")
        return repr(value)

    def _note_plug_ins(self, module: str, name: str, table: Any) -> None:
        # A script's own tables travel whole.
        for member in members(table) if module != "__main__" else ():
            code = member if isinstance(member, FunctionType | type) else type(member)
            source = code.__module__
            is_real = source == "__main__" or hasattr(sys.modules.get(source), "__file__")
            # An App that its base class has listed travels by itself.
            is_an_app = isinstance(member, type) and issubclass(member, App)
            if source != module and is_real and is_theirs(source) and not is_an_app:
                self.plug_ins[source] = f"{module}.{name}"

    def _parts(self, value: Any) -> Parts:
        if isinstance(value, FunctionType | type) and not is_theirs(value.__module__):
            yield value.__qualname__
            if hasattr(value, "__wrapped__"):
                yield Within(value.__wrapped__)
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if is_theirs(value.__name__):
                yield Within(_attributes(value))
        elif value is os.environ:
            yield "the machine's variables, which are no part of an exam"
        elif isinstance(value, dict | list | tuple):
            yield from self._container(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.of, value))
        else:
            yield from self._instance(value)

    def _container(self, value: Any) -> Parts:
        with contextlib.suppress(TypeError, ValueError):
            # The quick way, for plain data. marshal refuses the subclasses that json takes.
            marshal.dumps(value)
            paths = map(json.loads, self._under_root.findall(text := json.dumps(value)))
            if all(self._scalar(path) == repr(path) for path in paths):
                yield text
                return
        yield Within(type(value))
        yield from map(Within, value.items() if isinstance(value, dict) else value)
        if isinstance(value, collections.defaultdict):
            yield Within(value.default_factory)

    def _instance(self, value: Any) -> Parts:
        kind = type(value)
        yield Within(kind)
        if isinstance(value, PurePath):
            yield str(value.relative_to(self._root) if value.is_relative_to(self._root) else value)
        elif held := next((_HELD_IN[owner] for owner in kind.__mro__ if owner in _HELD_IN), None):
            yield Within(tuple(getattr(value, name) for name in held))
        elif isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType):
            yield Within((value.__name__, value.__self__))
        elif isinstance(value, str | int | float):
            yield json.dumps(value)
        elif kind.__name__ == "Field" and kind.__module__ == "dataclasses":
            yield Within((value.default, value.default_factory, value.type))
        elif hasattr(value, "__wrapped__"):
            yield Within(value.__wrapped__)
        elif get_args(value):
            yield Within((getattr(get_origin(value), "__name__", None), get_args(value)))
        elif hasattr(kind, "__attrs_attrs__"):
            hashed = [f.name for f in kind.__attrs_attrs__ if f.metadata.get("hashed", True)]
            yield Within({name: getattr(value, name) for name in hashed})
        elif is_theirs(kind.__module__) or kind.__module__ in _ATTRIBUTE_MODULES:
            slots = [getattr(value, name, None) for name in _slots(kind)]
            yield Within((getattr(value, "__dict__", None), slots))
        elif getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
            yield Within([getattr(value, field.name, None) for field in dataclasses.fields(value)])
        elif isinstance(value, Mapping | collections.deque):
            yield Within(dict(value) if isinstance(value, Mapping) else list(value))
        elif method := next((name for name in _AS_DATA if hasattr(kind, name)), None):
            yield Within(getattr(value, method)())
        elif _is_a_value(kind) and " at 0x" not in repr(value):
            yield repr(value)

    def _class(self, kind: type) -> Parts:
        yield kind.__name__
        yield from map(Within, vars(kind).get("__orig_bases__", kind.__bases__))
        yield Within(getattr(kind, "__dataclass_fields__", None))
        yield " ".join(inspect.get_annotations(kind))
        yield Within([*inspect.get_annotations(kind).values(), getattr(kind, "_field_defaults", 0)])
        for field in _library_fields(kind):
            default = getattr(field.default, "factory", field.default)
            yield Within([default, *(getattr(field, name, None) for name in _FIELD_CODE)])
            if hasattr(field, "validation_alias"):
                yield Within([getattr(field, name) for name in _FIELD_RULES])
        for name, member in sorted(vars(kind).items()):
            if self._is_written(name, member):
                self._note_plug_ins(kind.__module__, f"{kind.__name__}.{name}", member)
                yield f"{name} {self.of(member)}"

    def _is_written(self, name: str, member: Any) -> bool:
        """Tell what someone wrote from what Python generated, which differs between versions."""
        if not re.fullmatch(r"_.*_|_abc_impl|_make|_replace|_asdict", name):
            return True
        function = inspect.unwrap(getattr(member, "__func__", member))
        return (
            isinstance(function, FunctionType)
            and is_theirs(function.__module__)
            and not _GENERATED.match(function.__code__.co_filename)
        )

    def _function(self, function: FunctionType) -> Parts:
        code = function.__code__
        yield self._sources.of(code)
        yield Within((function.__defaults__, function.__kwdefaults__))
        hints = function.__annotations__.items()
        yield Within([hint for name, hint in hints if name != "return"])
        # An action's name says nothing new unless it differs from the method's.
        if (added := _attributes(function)) and added != {"action_name": function.__name__}:
            yield Within(added)
        names = names_in(code)
        for value in enclosed(function):
            yield from self._reached(value, names.used, set())
        for name in names.read:
            if name in function.__globals__:
                self._note_plug_ins(function.__module__, name, function.__globals__[name])
                yield from self._reached(function.__globals__[name], names.used, set())
        for module in names.imported:
            # It may not have been imported yet, so its whole text counts.
            if source := their_source(module, function.__globals__.get("__package__")):
                with contextlib.suppress(SyntaxError, ValueError):
                    yield of_file(source)

    def _reached(self, value: Any, attributes: list[str], seen: set[str]) -> Parts:
        """Of one of the team's modules, count only the attributes that the function names."""
        if not isinstance(value, ModuleType):
            yield Within(value)
        elif is_theirs(value.__name__) and value.__name__ not in seen:
            for name in attributes:
                if name in vars(value):
                    self._note_plug_ins(value.__name__, name, vars(value)[name])
                    yield from self._reached(vars(value)[name], attributes, seen | {value.__name__})


def _attributes(owner: FunctionType | ModuleType) -> dict[str, Any]:
    return {name: each for name, each in sorted(vars(owner).items()) if not name.startswith("__")}


def _is_a_value(kind: type) -> bool:
    modules = [owner.__module__ for owner in kind.__mro__]
    return modules[0] == "builtins" or any(module in _VALUE_MODULES for module in modules)


def _slots(kind: type) -> list[str]:
    return [
        name
        for owner in kind.__mro__
        for name, member in vars(owner).items()
        if isinstance(member, MemberDescriptorType) and is_theirs(owner.__module__)
    ]


def _library_fields(kind: type) -> list[Any]:
    """attrs and pydantic take a field's default out of its class."""
    members = vars(kind)
    return [*members.get("__attrs_attrs__", ()), *members.get("__pydantic_fields__", {}).values()]

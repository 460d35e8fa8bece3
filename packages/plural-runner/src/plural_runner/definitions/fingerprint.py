"""Hash Apps and checks by what decides their behaviour, the same way on any machine.

A function or class counts with its own source and with all of the team's code and data that it
refers to. So an edit to a helper or a constant changes the hash, and a new Task in the same file
doesn't. Installed libraries count by name only, and files that the code opens don't count.
"""

import ast
import collections
import contextlib
import enum
import functools
import inspect
import json
import linecache
import marshal
import os
import re
import string
import threading
from collections.abc import Mapping
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, get_args, get_origin

from plural_runner.definitions.code import is_theirs, names_in, their_source
from plural_runner.definitions.digests import Digests, Parts, Within
from plural_runner.definitions.root import project_root

# How arrays and tables give up their contents.
_AS_DATA = ("tolist", "to_dict")
_FIELD_CODE = ("default_factory", "converter", "validator")
_GENERATED = re.compile("<string>|<attrs generated")
_VALUE_MODULES = ("builtins", "datetime", "decimal", "fractions", "operator", "uuid", "zoneinfo")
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
_parsing = threading.Lock()


class Fingerprints:
    """Remembers what it has read, so that thousands of Tasks can share code at no cost."""

    def __init__(self) -> None:
        self._root = project_root()
        self.of = Digests(self._parts).of
        self._sources: dict[CodeType, str] = {}
        self._syntax: dict[str, dict[int, list[ast.AST]]] = {}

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
            try:
                # The quick way, for plain data. marshal refuses the subclasses that json takes.
                marshal.dumps(value)
                yield json.dumps(value)
            except (TypeError, ValueError):
                yield Within(type(value))
                yield from map(Within, value.items() if isinstance(value, dict) else value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.of, value))
        else:
            yield from self._instance(value)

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
        elif is_theirs(kind.__module__) or kind.__module__ == "types":
            slots = [getattr(value, name, None) for name in _slots(kind)]
            yield Within((getattr(value, "__dict__", None), slots))
        elif isinstance(value, Mapping | collections.deque):
            yield Within(dict(value) if isinstance(value, Mapping) else list(value))
        elif method := next((name for name in _AS_DATA if hasattr(kind, name)), None):
            yield Within(getattr(value, method)())
        elif kind.__module__ in _VALUE_MODULES and " at 0x" not in repr(value):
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
        for name, member in sorted(vars(kind).items()):
            if self._is_written(name, member):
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
        yield self._source(code)
        yield Within((function.__defaults__, function.__kwdefaults__))
        hints = function.__annotations__.items()
        yield Within([hint for name, hint in hints if name != "return"])
        # An action's name says nothing new unless it differs from the method's.
        if (added := _attributes(function)) and added != {"action_name": function.__name__}:
            yield Within(added)
        names = names_in(code)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                yield from self._reached(cell.cell_contents, names.used, set())
        for name in names.read:
            if name in function.__globals__:
                yield from self._reached(function.__globals__[name], names.used, set())
        for module in names.imported:
            # It may not have been imported yet, so its whole text counts.
            if source := their_source(module, function.__globals__.get("__package__")):
                with contextlib.suppress(SyntaxError, ValueError):
                    yield _spelled(_parsed(source.read_bytes()))

    def _reached(self, value: Any, attributes: list[str], seen: set[str]) -> Parts:
        """Of one of the team's modules, count only the attributes that the function names."""
        if not isinstance(value, ModuleType):
            yield Within(value)
        elif is_theirs(value.__name__) and value.__name__ not in seen:
            for name in attributes:
                if name in vars(value):
                    yield from self._reached(vars(value)[name], attributes, seen | {value.__name__})

    def _source(self, code: CodeType) -> str:
        """Return the function without comments or layout, or its bytecode if it has no file."""
        if code not in self._sources:
            nodes = self._functions_in(code.co_filename).get(code.co_firstlineno, [])
            named = [n for n in nodes if getattr(n, "name", "<lambda>") == code.co_name]
            if len(named) > 1:
                named = [node for node in named if _is_source_of(node, code)][-1:]
            self._sources[code] = _spelled(named[0]) if named else self._bytecode(code)
        return self._sources[code]

    def _bytecode(self, code: CodeType) -> str:
        constants = [
            self._bytecode(each) if isinstance(each, CodeType) else self.of(each)
            for each in code.co_consts
        ]
        return repr((code.co_code, code.co_names, constants))

    def _functions_in(self, file: str) -> dict[int, list[ast.AST]]:
        if file not in self._syntax:
            by_line = self._syntax[file] = {}
            linecache.checkcache(file)
            with contextlib.suppress(SyntaxError):
                for node in ast.walk(_parsed("".join(linecache.getlines(file)))):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                        first: Any = (getattr(node, "decorator_list", None) or [node])[0]
                        by_line.setdefault(first.lineno, []).append(node)
        return self._syntax[file]


def _parsed(source: str | bytes) -> ast.Module:
    # Python 3.11.7 raises SystemError if Jobs on two threads parse at once.
    with _parsing:
        return ast.parse(source)


def _attributes(owner: FunctionType | ModuleType) -> dict[str, Any]:
    return {name: each for name, each in sorted(vars(owner).items()) if not name.startswith("__")}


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


def _is_source_of(node: Any, code: CodeType) -> bool:
    """Tell apart the lambdas that start on one line, by where their instructions come from."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    if not spans:
        # Python 3.12 keeps no position for a body that is only a constant.
        return isinstance(node.body, ast.Constant) and node.body.value == code.co_consts[-1]
    return start < min(spans)[0] and all(last <= end for _, last in spans)


def _spelled(node: Any) -> str:
    """Like `ast.dump`, whose own output differs between Python versions."""
    if isinstance(node, ast.AST):
        parts = [
            f"{name}={_spelled(part)}"
            for name, part in ast.iter_fields(node)
            if part not in (None, [])
        ]
        return f"{type(node).__name__}({','.join(parts)})"
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    return ascii(node)

"""Pack Apps for a sandbox: by value, with only what they refer to, and nothing that grades.

The team's modules never enter a sandbox, since the one that holds an App may also hold its key.
"""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from plural.protocol.errors import InputError
from plural_runner.definitions import values
from plural_runner.definitions.app import App, app_name
from plural_runner.definitions.code import is_ours, is_theirs, names_in, their_source
from plural_runner.definitions.reference import Reference
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.definitions.verifier import Verifier
from plural_runner.runtime.interface import Program
from plural_runner.runtime.shipping import Pickler

_KEY_NAME = re.compile(
    r"(answer_?key|ground_?truth|(correct|expected|gold|right)_?(answer|solution))s?", re.IGNORECASE
)
# A shorter key, such as 12 or "yes", may equal a constant of the App by chance.
_TELLING_CHARS = 6


class Grading:
    """All that must stay outside: the checks of a `Program`, and its answer keys."""

    def __init__(self, program: Program) -> None:
        self._keys = program.keys
        self._tasks_by_key = {values.encode(key): task for task, key in program.keys.items()}
        self._checks = {id(part): part for check in program.checks for part in _parts(check)}
        modules = {getattr(part, "__module__", None) or "" for part in self._checks.values()}
        modules.update(name for name, each in list(sys.modules.items()) if _makes_tasks(each))
        # An installed package that holds a check or a Task is treated as the team's own code.
        self.packages = {
            module.partition(".")[0]
            for module in modules
            if not (is_theirs(module) or is_ours(module))
        }

    def is_private(self, module: str) -> bool:
        return is_theirs(module) or module.partition(".")[0] in self.packages

    def in_object(self, value: Any) -> str | None:
        if isinstance(value, Task | Benchmark | Verifier | Reference):
            return f'the {type(value).__name__} "{getattr(value, "name", "reference")}"'
        if id(value) in self._checks:
            return f"the Verifier's check {getattr(value, '__qualname__', type(value).__name__)}"
        return None

    def in_variable(self, name: str, value: Any) -> str | None:
        if name.startswith("__") or not isinstance(value, str | int | float | list | tuple | dict):
            return None
        if value and _KEY_NAME.fullmatch(name.strip("_")):
            return f"{name}, which is named like an answer key"
        with contextlib.suppress(InputError):
            encoded = values.encode(value)
            task = self._tasks_by_key.get(encoded) if len(encoded) >= _TELLING_CHARS else None
            if isinstance(value, dict) and not task:
                keyed = (each for each in value if self._keys.get(each) is not None)
                task = next((each for each in keyed if value[each] == self._keys[each]), None)
            if task:
                return f'{name}, which holds the answer key of Task "{task}"'
        return None


def _makes_tasks(module: Any) -> bool:
    held = list(vars(module).values()) if type(module) is ModuleType else ()
    return any(value is Task or type(value) in (Task, Benchmark) for value in held)


def _parts(check: Any) -> Iterator[Any]:
    """Yield *check*, and the code of which it is only a wrapper."""
    yield check
    if isinstance(check, functools.partial):
        yield from _parts(check.func)
    elif inspect.ismethod(check):
        yield from _parts(check.__func__)
    elif hasattr(check, "__wrapped__"):
        yield from _parts(check.__wrapped__)
    elif not inspect.isroutine(check):
        yield type(check)


class _Packer(Pickler):
    """Of the team's modules it takes only the attributes that are in *wanted*."""

    def __init__(self, apps: tuple[App[Any], ...], grading: Grading, wanted: set[str]) -> None:
        super().__init__()
        self._apps, self._grading, self._wanted = apps, grading, wanted
        # The names used by the functions that refer to one of those modules.
        self.used: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        grading = self._grading
        self._refuse(grading.in_object(value))
        if isinstance(value, ModuleType):
            if grading.is_private(value.__name__):
                part = {name: vars(value)[name] for name in self._wanted if name in vars(value)}
                self._inspect(part)
                return ModuleType, (value.__name__,), part
        elif isinstance(value, FunctionType):
            if grading.is_private(value.__module__):
                self._inspect_function(value)
        elif grading.is_private((value if isinstance(value, type) else type(value)).__module__):
            self._inspect(getattr(value, "__dict__", {}))
        return super().reducer_override(value)

    def _inspect_function(self, function: FunctionType) -> None:
        code, names = function.__code__, names_in(function.__code__)
        reached = {name: function.__globals__.get(name) for name in names.read}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                reached[name] = cell.cell_contents
        for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
            reached[name] = parameter.default
        self._inspect(reached)
        if any(isinstance(value, ModuleType) for value in reached.values()):
            self.used.update(names.used)
        if "globals" in names.read or "__subclasses__" in names.used:
            search = "globals" if "globals" in names.read else "__subclasses__"
            raise InputError(
                f"{function.__qualname__} looks for code with {search}(), and a sandbox gets "
                "only the code that is named. List it in a dict."
            )
        for module in names.imported:
            if their_source(module, function.__globals__.get("__package__")):
                raise InputError(
                    f"{function.__qualname__} imports {module} as it runs, and a sandbox can't "
                    "see the project's files. Import it at the top of the module."
                )

    def _inspect(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            self._refuse(self._grading.in_variable(name, value))

    def _refuse(self, found: str | None) -> None:
        if found:
            raise InputError(
                f'App "{", ".join(map(app_name, self._apps))}" refers to {found}, which would go '
                "into the sandbox with it. Have the App record what happened in its State, and "
                "leave the grading to the Verifier."
            )


def pack(apps: tuple[App[Any], ...], grading: Grading) -> dict[str, Any]:
    """Return the payload of a sandbox's `load` call, or raise `InputError`."""
    wanted: set[str] = set()
    with _by_value(grading):
        while True:
            packer = _Packer(apps, grading, wanted)
            text = packer.text(Program([apps], []))
            if packer.used <= wanted:
                return {"path": [], "files": {}, "pickle": text}
            wanted |= packer.used


@contextlib.contextmanager
def _by_value(grading: Grading) -> Iterator[None]:
    before = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and vars(module).get("__name__") == name
        and vars(module).get("__file__")
        and name not in before
        and grading.is_private(name)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)

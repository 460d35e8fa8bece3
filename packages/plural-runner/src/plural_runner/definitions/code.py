"""Tell the team's code from everyone else's, and read which names a function uses."""

import contextlib
import dis
import functools
import importlib.util
import itertools
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_INSTALLED = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib"))


def is_ours(module_name: str) -> bool:
    """Say whether a module is Plural's or Python's."""
    top = module_name.partition(".")[0]
    return top in ("plural", "plural_runner") or top in sys.stdlib_module_names


def is_theirs(module_name: str | None) -> bool:
    """Say whether a module is the team's own, rather than Python's, a library's or Plural's."""
    name = module_name or ""
    top = name.partition(".")[0]
    # A module that a library makes as it runs, or writes in C, may have no file of its own.
    files = (getattr(sys.modules.get(each), "__file__", None) for each in (name, top))
    return not is_ours(name) and not _is_installed(next(filter(None, files), ""))


def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file


def their_source(name: str, package: str | None) -> Path | None:
    """Find the file of one of the team's modules, without importing it."""
    try:
        parts = importlib.util.resolve_name(name, package).split(".")
    except ImportError:
        return None
    folders, file = sys.path, None
    for part in () if is_ours(parts[0]) else parts:
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        file, folders = spec.origin, [str(Path(folder, part)) for folder in folders]
    return Path(file) if file and file.endswith(".py") and not _is_installed(file) else None


def enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It isn't assigned yet.
            yield cell.cell_contents


def members(value: Any) -> Iterable[Any]:
    """Return what a table of handlers or the like holds. Its start is enough to tell its kind."""
    held = value.values() if isinstance(value, dict) else value
    return (
        list(itertools.islice(held, 1000)) if isinstance(value, dict | list | set | tuple) else ()
    )


class Names(NamedTuple):
    # Globals.
    read: list[str]
    # Globals and attributes.
    used: list[str]
    # What the code imports as it runs. For `from a import b` that is both `a` and `a.b`.
    imported: list[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Nested code is included."""
    read, used, imported = set[str](), set(code.co_names), set[str]()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, members = (each.argval for each in steps[position - 2 : position])
            imported.add(module := "." * level + step.argval)
            dot = "." if step.argval else ""
            imported.update(module + dot + member for member in members or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for found, inner in zip((read, used, imported), names_in(constant), strict=True):
                found.update(inner)
    return Names(sorted(read - {"__file__", "__name__"}), sorted(used), sorted(imported))

"""Where a project is, and how its Python files are imported, in the Job and in workers alike."""

import contextlib
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

MARKER = "project.yaml"

# The files imported by `import_file`, by module name. A worker can't find them on its own.
imported_files: dict[str, str] = {}

_loading: ContextVar[Path | None] = ContextVar("loading", default=None)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this doesn't raise for prose that was taken for a path."""
    return os.path.isfile(path)  # noqa: PTH113


def project_root() -> Path:
    """The nearest folder upward with `project.yaml`, else the working directory."""
    if root := _loading.get():
        return root
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / MARKER).is_file()), here)


@contextlib.contextmanager
def inside(root: Path) -> Iterator[None]:
    """Resolve relative paths and imports against *root* within the block."""
    if sys.path[:1] != [str(root)]:
        sys.path.insert(0, str(root))
    token = _loading.set(root)
    try:
        yield
    finally:
        _loading.reset(token)


def module_name(path: Path, root: Path) -> str:
    """Name *path* as an `import` from the project's root would, so that both get one module."""
    if path.is_relative_to(root):
        parts = path.relative_to(root).with_suffix("").parts
        if parts[0] not in sys.stdlib_module_names and not any("." in part for part in parts):
            return ".".join(parts)
    return f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}".replace(".", "_")


def import_file(name: str, path: str) -> ModuleType:
    module = sys.modules.get(name)
    if module is None or getattr(module, "__file__", None) != path:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{path} isn't a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Compiled afresh: Python's cache misses a same-sized edit made within a second.
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    imported_files[name] = path
    return module

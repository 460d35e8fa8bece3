"""The names in a project, found without parsing its YAML or running its code."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path


def folder_names(project_root: Path, kind: str) -> list[str]:
    """A folder whose file is misnamed counts too, so that it is reported and not skipped."""
    files = (project_root / f"{kind}s").glob("*/*")
    return sorted({file.parent.name for file in files if file.name.lower().startswith(f"{kind}.y")})


def python_files(project_root: Path) -> list[Path]:
    """The files whose module-level Tasks and Benchmarks belong to the project."""
    scripts = sorted((project_root / "tasks").glob("[!._]*.py"))
    files = (project_root / "tasks.py", *scripts, project_root / "benchmarks.py")
    return [file for file in files if file.is_file()]


def spelled_names(project_root: Path, kind: str) -> Iterator[str]:
    """Yield each name written out as in `Task(name="…")`. A computed one can't be known."""
    for file in python_files(project_root):
        with contextlib.suppress(SyntaxError, ValueError, OSError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                match node:
                    case ast.Call(ast.Name(called) | ast.Attribute(attr=called), _, keywords):
                        yield from _name_among(keywords) if called == kind.title() else ()


def _name_among(keywords: list[ast.keyword]) -> Iterator[str]:
    for keyword in keywords:
        match keyword:
            case ast.keyword("name", ast.Constant(str(name))):
                yield name

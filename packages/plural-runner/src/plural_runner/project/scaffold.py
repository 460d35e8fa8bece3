"""Write the files that `init` commands start from."""

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import fields_dict

from plural.protocol import identity, yamlfile
from plural.protocol.errors import InputError
from plural_runner.definitions.fields import texts
from plural_runner.definitions.root import MARKER
from plural_runner.project import templates
from plural_runner.project.cases import drafting
from plural_runner.project.cases.columns import Columns
from plural_runner.project.folders import yaml_file
from plural_runner.project.loader import Project
from plural_runner.project.names import folder_names

_IGNORED = ".plural/"
_QUESTION = "How many doors do seven floors have, with six on each? Answer with only the number."


def create_project(folder: Path) -> Path:
    file = folder / MARKER
    if file.exists():
        raise InputError(f"{file} exists already, so that folder is a project.")
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(f"name: {yamlfile.scalar(folder.resolve().name)}\n", encoding="utf-8")
    # Job records hold answer keys, so they stay out of git.
    with (folder / ".gitignore").open("a+b") as ignored:
        ignored.seek(0)
        if _IGNORED.encode() not in (lines := ignored.read()).split():
            ignored.write(f"{chr(10) if lines else ''}{_IGNORED}\n".encode())
    return file


def create_task(
    root: Path,
    name: str,
    *,
    instructions: str | None,
    expected: str | None,
    environment: str | None,
    verifiers: Sequence[str],
) -> list[Path]:
    if instructions is None:
        instructions, expected = _QUESTION, expected or "42"
    if environment and not verifiers and _scorer(environment) in folder_names(root, "verifier"):
        verifiers = [_scorer(environment)]
    fields = {
        "instructions": "instruction.md",
        "environment": environment,
        "verifiers": list(verifiers) or ["exact"],
        "expected": expected,
    }
    return _create(
        root, "task", name, fields, Project.task, {"instruction.md": instructions + "\n"}
    )


def _scorer(environment: str) -> str:
    return f"{environment}-state"


def create_environment(root: Path, name: str) -> list[Path]:
    """It comes with a Verifier, since the built-in ones never read what its App was given."""
    fields = {
        "python": "app.py:Desk",
        "runtime": {"provider": "local"},
        "limits": {"max_turns": 100, "max_seconds": 600, "grace_seconds": 120},
    }
    identity.check_name(_scorer(identity.check_name(name, "NAME")), "Its Verifier's name")
    beside = {"app.py": templates.APP}
    written = _create(root, "environment", name, fields, Project.environment, beside)
    if _scorer(name) not in folder_names(root, "verifier"):
        written += create_verifier(root, _scorer(name))
    return written


def create_verifier(root: Path, name: str) -> list[Path]:
    fields = {"kind": "deterministic", "check": "check.py:check", "weight": 1}
    beside = {"check.py": templates.CHECK}
    return _create(root, "verifier", name, fields, lambda p, n: p.verifiers.load(n), beside)


def create_benchmark(
    root: Path, name: str, tasks: Sequence[str], file: Path | None, columns: Mapping[str, Any]
) -> list[Path]:
    """With no file of cases and no patterns, it holds all of the project's Tasks."""
    cases = None
    if file:
        given = {role: list(v) if isinstance(v, tuple) else v for role, v in columns.items()}
        given["instructions"] = list(texts(given["instructions"]))
        relative = os.path.relpath(file.resolve(), root.resolve() / "benchmarks" / name)
        inside = file.resolve().is_relative_to(root.resolve())
        cases = {"file": str(file) if file.is_absolute() and not inside else relative}
        filled = drafting.complete(file, str(file), given)
        cases |= {field: filled[field] for field in fields_dict(Columns) if field in filled}
    fields = {"tasks": list(tasks) or (None if file else ["*"]), "cases": cases}
    return _create(root, "benchmark", name, fields, Project.benchmark, {})


def _create(
    root: Path,
    kind: str,
    name: str,
    fields: Mapping[str, Any],
    load: Callable[[Project, str], object],
    beside: Mapping[str, str],
) -> list[Path]:
    """Write a definition's folder, and take it back unless it loads."""
    file = yaml_file(root, kind, identity.check_name(name, "NAME"))
    contents = {file: _yaml({"name": name, **fields})}
    contents |= {file.with_name(each): text for each, text in beside.items()}
    for path in contents:
        if path.exists():
            raise InputError(f"{path} exists already. Edit it, or choose another name.")
    with contextlib.ExitStack() as undo:
        for folder in (file.parent.parent, file.parent):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(shutil.rmtree, folder)
        for path, text in contents.items():
            undo.callback(path.unlink, missing_ok=True)
            path.write_text(text, encoding="utf-8")
        try:
            load(Project(root), name)
        except InputError as error:
            raise InputError(f"Nothing was written, since it wouldn't run:\n{error}") from None
        undo.pop_all()
    return list(contents)


def _yaml(fields: Mapping[str, Any], indent: str = "") -> str:
    return "".join(
        f"{indent}{key}:\n{_yaml(value, indent + '  ')}"
        if isinstance(value, dict)
        else f"{indent}{key}: {_in_line(value)}\n"
        for key, value in fields.items()
        if value not in (None, [])
    )


def _in_line(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_in_line(part)}' for key, part in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_in_line, value))}]"
    return yamlfile.scalar(value) if isinstance(value, str) else str(value)

"""What the folder definitions share: `KINDs/NAME/KIND.yaml`, and Python named as `file.py:name`."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from plural.protocol import yamlfile
from plural.protocol.errors import FieldError, FieldPath, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.definitions import blame, root
from plural_runner.project.problems import Problems, ProblemsError

T = TypeVar("T")

_FAULTS_SOUGHT = 20


def yaml_file(project_root: Path, kind: str, name: str) -> Path:
    return project_root / f"{kind}s" / name / f"{kind}.yaml"


def unknown(kind: str, name: str, known: list[str], project_root: Path) -> InputError:
    advice = suggest(name, known) if known else f"{project_root} has none."
    if not known and not (project_root / root.MARKER).is_file():
        advice += (
            f"\nThere is no {root.MARKER} here or above. Go to your project's folder; "
            "after plural project init there, its subfolders work too."
        )
    return InputError(f'There is no {kind.title()} named "{one_line(name)}". {advice}')


class Definition:
    """One folder's YAML file."""

    def __init__(self, project_root: Path, kind: str, name: str) -> None:
        self.root, self.name = project_root, name
        file = yaml_file(project_root, kind, name)
        self.folder = file.parent
        if not file.is_file():
            raise InputError(
                f"{self.shown(self.folder)} has no {file.name}. Rename its file to that."
            )
        self.document = yamlfile.read(file, self.shown(file))
        if self.document.value is None:
            raise InputError(f"{self.shown(file)} is empty. Start it with: name: {name}")

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def structure(self, kind: type[T]) -> T:
        """Report every wrong field, by dropping each one and trying again."""
        problems = Problems()
        dropped: list[FieldPath] = []
        while True:
            try:
                fields = self.document.structure(kind)
                break
            except FieldError as error:
                # A field that was dropped is now missing, which is no news.
                if any(path[: len(error.path)] == error.path for path in dropped):
                    problems.raise_any()
                there = _drop(self.document.value, error.path)
                if there or not dropped:
                    problems.add(error)
                dropped.append(error.path)
                if not there or len(dropped) == _FAULTS_SOUGHT:
                    problems.raise_any()
        with problems.caught():
            self.check_name(getattr(fields, "name", None))
        problems.raise_any()
        return fields

    def check_name(self, written: Any) -> None:
        if written is not None and str(written) != self.name:
            problem = (
                f'is "{one_line(str(written))}", but the folder is "{self.name}". Make them match.'
            )
            raise self.document.fault(("name",), problem)

    @contextlib.contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Give errors in the block the line of *path*, unless they already name a place."""
        try:
            yield
        except FieldError as error:
            if error.place:
                raise
            raise self.document.fault((*path, *error.path), error.problem) from None
        except ProblemsError:
            raise
        except InputError as error:
            raise InputError(f"{self.document.place(path)}: {error}") from None

    def file(self, written: str, *path: str | int) -> Path:
        """Resolve a path against this file's folder."""
        file = (self.folder / written.replace("\\", "/")).resolve()
        if not root.is_file(file):
            near = [each.name for each in self.folder.iterdir() if each.suffix == file.suffix]
            advice = suggest(file.name, near) if near and file.parent == self.folder else ""
            if root.is_file(meant := self.root / written):
                relative = os.path.relpath(meant, self.folder)
                advice = f"A path starts at this file's folder, so write {one_line(relative)}."
            problem = f"names {one_line(self.shown(file))}, which isn't a file."
            raise self.document.fault(path, f"{problem} {advice or 'Check the path.'}")
        return file

    def text(self, written: str, *path: str | int) -> str:
        """Read the text file that a field names."""
        if not re.search(r"^\S*$|\.\w{1,8}$", written):
            problem = "must name a file. Put the text in one, beside this file."
            raise self.document.fault(path, problem)
        file = self.file(written, *path)
        try:
            text = file.read_text(json.detect_encoding(file.read_bytes())).strip()
        except UnicodeError:
            raise InputError(f"{self.shown(file)} isn't UTF-8 text. Save it as UTF-8.") from None
        if not text:
            raise InputError(f"{self.shown(file)} is empty. Write the {path[-1]} in it.")
        return text

    def python(self, reference: str, path: FieldPath) -> Any:
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.strip().isidentifier():
            raise self.document.fault(path, "must look like file.py:name.")
        module, name = import_python(self.file(file, *path), self.root), name.strip()
        if not hasattr(module, name):
            known = [each for each in vars(module) if not each.startswith("_")]
            problem = f'names "{name}", which {file} doesn\'t define. {suggest(name, known)}'
            raise self.document.fault(path, problem)
        return getattr(module, name)


def _drop(value: Any, path: FieldPath) -> bool:
    """Remove the field at *path*, or the list that it is in. Say whether it was there."""
    if not path or not isinstance(value, dict) or path[0] not in value:
        return False
    if isinstance(value[path[0]], dict) and path[1:]:
        return _drop(value[path[0]], path[1:])
    del value[path[0]]
    return True


@contextlib.contextmanager
def their_code(project_root: Path) -> Iterator[None]:
    """Run a project's Python: its errors name its own line, and its prints stay off stdout."""
    try:
        with root.inside(project_root), contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        said = blame.describe(error, project_root)
        advice = "" if isinstance(error, InputError) else "\nCorrect it, and run the command again."
        raise InputError(said + advice) from None


def import_python(file: Path, project_root: Path) -> ModuleType:
    with their_code(project_root):
        return root.import_file(root.module_name(file, project_root), str(file))

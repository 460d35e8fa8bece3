"""What the folder definitions share: `KINDs/NAME/KIND.yaml`, and Python named as `file.py:name`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from plural.protocol import yamlfile
from plural.protocol.errors import FieldError, FieldPath, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.definitions import blame, root

T = TypeVar("T")


def yaml_file(project_root: Path, kind: str, name: str) -> Path:
    return project_root / f"{kind}s" / name / f"{kind}.yaml"


def folder_names(project_root: Path, kind: str) -> list[str]:
    """A folder whose file is misnamed counts too, so that it is reported and not skipped."""
    files = (project_root / f"{kind}s").glob("*/*")
    return sorted({file.parent.name for file in files if file.name.lower().startswith(f"{kind}.y")})


def unknown(kind: str, name: str, known: list[str], project_root: Path) -> InputError:
    advice = suggest(name, known) if known else f"{project_root} has none."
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

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def structure(self, kind: type[T]) -> T:
        fields = self.document.structure(kind)
        written = getattr(fields, "name", None)
        if written not in (None, self.name):
            problem = (
                f'is "{one_line(str(written))}", but the folder is "{self.name}". Make them match.'
            )
            raise self.document.fault(("name",), problem)
        return fields

    @contextlib.contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Give errors in the block the line of *path*, unless they already name a place."""
        try:
            yield
        except FieldError as error:
            if error.place:
                raise
            raise self.document.fault((*path, *error.path), error.problem) from None
        except InputError as error:
            raise InputError(f"{self.document.place(path)}: {error}") from None

    def file(self, written: str, *path: str | int) -> Path:
        """Resolve a path against this file's folder."""
        file = (self.folder / written.replace("\\", "/")).resolve()
        if not file.is_file():
            problem = f"names {self.shown(file)}, which isn't a file. Check the path."
            raise self.document.fault(path, problem)
        return file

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

"""Pack the project for another machine: its code and data, and none of its secrets or records."""

import fnmatch
import io
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from plural.protocol.errors import InputError
from plural.protocol.limits import MIB
from plural_runner.definitions.code import is_theirs
from plural_runner.runtime import shipping
from plural_runner.runtime.interface import Program

_MOST_BYTES = 256 * MIB
_LEFT_OUT = (".*", "__pycache__", "node_modules", "*.env", "*.key", "*.pem", "*.p12", "*.pfx")
# Where the team's modules from outside the project go.
_ELSEWHERE = Path(".modules")


def pack(program: Program, root: Path) -> tuple[bytes, dict[str, Any]]:
    """Return a zip of the project, and the `load` call for a worker that runs in its copy."""
    load = shipping.pack(program)
    outside = dict(_modules_outside(root))
    files = {path.relative_to(root): path for path in _project_files(root)} | outside
    sizes = {name: path.stat().st_size for name, path in files.items()}
    if sum(sizes.values()) > _MOST_BYTES:
        raise InputError(
            f"The project {root} is over {_MOST_BYTES // MIB} MB, too much to send to a Ray "
            f"cluster. Move large files, such as {max(sizes, key=sizes.__getitem__)}, out of it."
        )
    with zipfile.ZipFile(stream := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    sent_as = {str(path): str(name) for name, path in files.items()}
    entries = [Path(entry).absolute() for entry in load["path"]]
    inside = [each.relative_to(root) for each in entries if each.is_relative_to(root)]
    return stream.getvalue(), load | {
        "path": [str(each) for each in (*inside, _ELSEWHERE)],
        "files": {name: sent_as.get(file, file) for name, file in load["files"].items()},
    }


def _project_files(root: Path) -> Iterator[Path]:
    def is_sent(path: Path) -> bool:
        is_python = any((path / marker).exists() for marker in ("pyvenv.cfg", "conda-meta"))
        return not is_python and not any(fnmatch.fnmatch(path.name, each) for each in _LEFT_OUT)

    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if is_sent(Path(folder, name))]
        paths = (Path(folder, name) for name in files)
        yield from (path for path in paths if path.is_file() and is_sent(path))


def _modules_outside(root: Path) -> Iterator[tuple[Path, Path]]:
    for name, module in list(sys.modules.items()):
        file = Path((isinstance(module, ModuleType) and vars(module).get("__file__")) or "")
        is_wanted = file.suffix == ".py" and name != "__main__" and is_theirs(name)
        if is_wanted and file.is_file() and not file.is_relative_to(root):
            place = _ELSEWHERE.joinpath(*name.split("."))
            yield place / file.name if file.stem == "__init__" else place.with_suffix(".py"), file

"""Write the files that `init` commands start from."""

from pathlib import Path

from plural.protocol import yamlfile
from plural.protocol.errors import InputError
from plural_runner.definitions.root import MARKER

_IGNORED = ".plural/"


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

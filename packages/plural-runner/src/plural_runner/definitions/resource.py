"""The files that a Task gives the agent."""

import os
from pathlib import Path

from attrs import field, frozen

from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.definitions.root import is_file, project_root

FOLDER = "task-resources"


@frozen
class Resource:
    """A file of any type, which the agent reads as `task-resources/NAME`."""

    name: str
    source: Path | bytes = field(repr=False)

    def __attrs_post_init__(self) -> None:
        parts = self.name.split("/")
        if not self.name.isprintable() or "\\" in self.name or {"", ".", ".."}.intersection(parts):
            raise InputError(
                f"A Resource can't be named {self.name!r}. Use a relative path with forward "
                "slashes, such as plans/A-201.pdf."
            )

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, name: str | None = None) -> "Resource":
        """A relative *path* starts at the project's root. Its folders aren't sent."""
        source = Path(path) if Path(path).is_absolute() else project_root() / path
        if not is_file(source):
            problem = "is a folder" if os.path.isdir(source) else "doesn't exist"  # noqa: PTH112
            raise InputError(
                f"The Task's file {one_line(str(source), 500)} {problem}. Check the path."
            )
        return cls(name or source.name, source)

    @classmethod
    def from_text(cls, name: str, text: str) -> "Resource":
        return cls(name, text.encode())

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> "Resource":
        return cls(name, data)

    @property
    def sent_as(self) -> str:
        return f"{FOLDER}/{self.name}"

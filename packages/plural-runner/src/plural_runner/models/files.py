"""The tool with which the built-in Harness reads a Task's files."""

import base64
import mimetypes
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from attrs import frozen

from plural.protocol import codec, jsontext, limits
from plural.protocol.errors import InputError
from plural.protocol.messages import ActionSpec

PAGE_CHARS = 50_000
ATTACHMENT_BYTES = 20 * limits.MIB
_PDF = "application/pdf"
_ATTACHABLE = (_PDF, "image/gif", "image/jpeg", "image/png", "image/webp")


@frozen
class Wanted:
    path: str
    page: int | None = None

    @classmethod
    def parse(cls, arguments: str) -> "Wanted":
        fields = jsontext.parse(arguments.encode(), what="The call", limit=limits.ACTION_BYTES)
        return codec.structure(fields, cls)


class Shown(NamedTuple):
    text: str
    # A part for a user message, since a tool's result can hold only text.
    attachment: dict[str, Any] | None = None


def reader(taken: Collection[str]) -> ActionSpec:
    """Describe the tool, under a name that no action has *taken*."""
    name = "read_file"
    while name in taken:
        name += "_"
    properties = {
        "path": {"type": "string", "description": "The file's name, as the task lists it."},
        "page": {"type": "integer", "description": "For a long text. The first is 1."},
    }
    return ActionSpec(
        name=name,
        description="Read one of the task's files: a text, an image or a PDF.",
        parameters={"properties": properties, "required": ["path"]},
    )


def show(file: Path, wanted: Wanted) -> Shown:
    """Raise `InputError`, for the model to read, if *file* can't be shown."""
    kind = mimetypes.guess_type(wanted.path)[0]
    if kind not in _ATTACHABLE:
        return Shown(_page(file, 1 if wanted.page is None else wanted.page))
    if file.stat().st_size > ATTACHMENT_BYTES:
        raise InputError(f"The file is over {ATTACHMENT_BYTES:,} bytes, too large to attach.")
    data = f"data:{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
    part = (
        {"type": "file", "file": {"filename": Path(wanted.path).name, "file_data": data}}
        if kind == _PDF
        else {"type": "image_url", "image_url": {"url": data}}
    )
    return Shown(f"{wanted.path} is attached to the next message.", part)


def _page(file: Path, number: int) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        pages = enumerate(iter(lambda: opened.read(PAGE_CHARS), ""), 1)
        text = next((page for position, page in pages if position == number), "")
        goes_on = bool(opened.read(1))
    if "\0" in text:
        raise InputError("The file isn't UTF-8 text, an image or a PDF, so it can't be shown.")
    if not text and number != 1:
        raise InputError(f"The file has no page {number}.")
    return f"{text}\n[The file goes on: read page {number + 1}.]" if goes_on else text

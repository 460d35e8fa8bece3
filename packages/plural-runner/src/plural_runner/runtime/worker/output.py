"""Mark what is printed with its Trial, and read the marks, since Trials share a process.

Everything goes out through one pipe as it is printed, so a crash loses none of it. What Python
writes during a call is marked. What C code, a subprocess or an App's own thread writes is not.
"""

import io
import os
import re
import select
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

# The key of the Trial or check whose call is running.
owner: ContextVar[int] = ContextVar("owner", default=0)

_MARKED = re.compile(rb"\0(\d{1,18})\0([^\0]*)\0")
# A write of this size, with its mark, is never mixed with another.
_PIECE_BYTES = select.PIPE_BUF - 32


class _Marking(io.FileIO):
    def write(self, data: Any) -> int:
        key, text = owner.get(), bytes(data).replace(b"\0", b"")
        for start in range(0, len(text), _PIECE_BYTES):
            piece = text[start : start + _PIECE_BYTES]
            os.write(self.fileno(), b"\0%d\0%b\0" % (key, piece) if key else piece)
        return len(data)


def _stream(number: int) -> io.TextIOWrapper:
    file = _Marking(number, "w", closefd=False)
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)


def install() -> None:
    sys.stdout, sys.stderr = _stream(1), _stream(2)


def log(text: str) -> None:
    """Print, even if an App has redirected `sys.stderr`."""
    _stream(2).write(text)


def by_owner(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Split what came out of the pipe. Text without a mark has the key 0."""
    parts = _MARKED.split(data)
    for position, text in enumerate(parts):
        if text and position % 3 != 1:
            yield (int(parts[position - 1]) if position % 3 else 0), text

"""Send what an App or Verifier prints to its own Trial's log, though Trials share the process."""

import sys
from contextvars import ContextVar
from typing import Any, TextIO

LIMIT_CHARS = 64 * 1024


class Printed:
    """Keeps the end, where a traceback is."""

    __slots__ = ("_text",)

    def __init__(self) -> None:
        self._text = ""

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > 2 * LIMIT_CHARS:
            self._text = self._text[-LIMIT_CHARS:]

    def text(self) -> str:
        return self._text and encodable(self._text[-LIMIT_CHARS:])


_printed: ContextVar[Printed | None] = ContextVar("printed", default=None)


class _Routed:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if printed := _printed.get():
            printed.add(text)
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def install() -> None:
    sys.stdout, sys.stderr = _Routed(sys.stdout), _Routed(sys.stderr)


def capture() -> Printed:
    """Collect what this thread prints from now on."""
    _printed.set(printed := Printed())
    return printed


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()

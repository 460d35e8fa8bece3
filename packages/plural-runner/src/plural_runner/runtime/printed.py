"""Sort what one worker prints into the logs of its Trials."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from plural.protocol.limits import MIB
from plural_runner.runtime.worker import output

LIMIT_BYTES = 64 * 1024

_SHARED = b"[Printed during this call, by it or another in the same worker:]\n"
_MOST_SHARING = 32
_STRAY_BYTES = MIB


class Printed:
    """One Trial's log. It keeps the end, where a traceback is."""

    __slots__ = ("_data", "_held", "_shared")

    def __init__(self) -> None:
        self._data, self._held, self._shared = bytearray(), bytearray(), False

    def add(self, data: bytes, *, shared: bool = False) -> None:
        if shared:
            self._held += data
            del self._held[:-LIMIT_BYTES]
        else:
            self._data += data
            self._shared = False
        # `print` writes a line in pieces, so shared text waits for the end of the Trial's own.
        if self._held and (self._shared or not self._data or self._data.endswith(b"\n")):
            self._data += self._take_held()
        del self._data[:-LIMIT_BYTES]

    def _take_held(self) -> bytes:
        text = (b"" if self._shared else _SHARED) + self._held
        self._held, self._shared = bytearray(), True
        return text

    def __str__(self) -> str:
        if not (self._data or self._held):
            return ""
        rest = b"\n" + _SHARED + self._held if self._held else b""
        return (self._data + rest)[-LIMIT_BYTES:].decode(errors="replace").replace("\0", "")


class Logs:
    """What belongs to no Trial, such as a print on import, goes to *file*, up to a limit."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._room = file, _STRAY_BYTES
        self.by_key: dict[int, Printed] = {}
        self.stray = Printed()

    def add(self, data: bytes, running: Collection[int]) -> None:
        """Text without a mark goes to the Trials that have a call *running*."""
        for key, text in output.by_owner(data):
            keys = [key] if key else running
            logs = [self.by_key[each] for each in keys if each in self.by_key]
            if not 0 < len(logs) <= _MOST_SHARING:
                self._add_stray(text)
                continue
            for log in logs:
                log.add(text, shared=len(logs) > 1)

    def _add_stray(self, text: bytes) -> None:
        self.stray.add(text)
        if self._file and self._room > 0:
            with contextlib.suppress(OSError), self._file.open("ab") as file:
                file.write(text[: self._room])
            self._room -= len(text)

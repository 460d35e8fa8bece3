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

    __slots__ = ("_data", "_shared")

    def __init__(self) -> None:
        self._data, self._shared = bytearray(), False

    def add(self, data: bytes, *, shared: bool = False) -> None:
        self._data += _SHARED + data if shared and not self._shared else data
        self._shared = shared
        del self._data[:-LIMIT_BYTES]

    def __str__(self) -> str:
        return self._data.decode(errors="replace").replace("\0", "")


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

"""Hash values that refer to each other, each the same way whatever was hashed before it.

Values that reach each other, such as two functions that call each other, form a circle. Inside a
circle, the way back to a value that is still being read is spelled "itself", so a digest made
there lacks part of the circle. Only the digest of the value by which it was entered is kept.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any


class Digests:
    """Everything here is by id. Circles are found as in Tarjan's algorithm."""

    def __init__(self, parts: Callable[[Any], Iterable[str]]) -> None:
        self._parts = parts
        # Held so that their ids stay taken.
        self._values: list[Any] = []
        self._whole: dict[int, str] = {}
        # The values whose circle is still being read, each with its position and partial digest.
        self._open: dict[int, tuple[int, str]] = {}
        self._earliest_reached = 0
        self._circle_of: dict[int, int] = {}
        self._entered: list[int] = []

    def of(self, value: Any) -> str:
        if value is None or type(value) in (str, int, float, bool, bytes):
            return repr(value)
        key = id(value)
        if key in self._open:
            position, digest = self._open[key]
            self._earliest_reached = min(self._earliest_reached, position)
            return digest
        circle = self._circle_of.get(key, key)
        if key in self._whole and circle not in self._entered:
            return self._whole[key]
        return self._read(value, circle)

    def _read(self, value: Any, circle: int) -> str:
        key, position, reached_before = id(value), len(self._open), self._earliest_reached
        self._values.append(value)
        self._open[key], self._earliest_reached = (position, "itself"), position
        self._entered.append(circle)
        text = "\0".join(self._parts(value)).encode(errors="backslashreplace")
        self._entered.pop()
        digest = hashlib.sha256(text).hexdigest()
        self._open[key] = position, digest
        if self._earliest_reached == position:
            self._whole[key] = digest
            while len(self._open) > position:
                self._circle_of[self._open.popitem()[0]] = circle
        self._earliest_reached = min(self._earliest_reached, reached_before)
        return digest

"""Hash values that refer to each other, each the same way whatever was hashed before it.

Values that reach each other, such as two functions that call each other, form a circle. Inside a
circle, the way back to a value that is still being read is spelled "itself", so a digest made
there lacks part of the circle. Only the digest of the value by which it was entered is kept.
"""

import hashlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from plural.protocol.errors import InputError

_DEEPEST = 10_000


class Within(NamedTuple):
    """A part that counts by its own digest."""

    value: Any


Parts = Iterator[str | Within]


class Digests:
    """Everything here is by id. Circles are found as in Tarjan's algorithm."""

    def __init__(self, parts: Callable[[Any], Parts], scalar: Callable[[Any], str]) -> None:
        self._parts, self._scalar = parts, scalar
        # Held so that their ids stay taken.
        self._values: list[Any] = []
        self._whole: dict[int, str] = {}
        # The values whose circle is still being read, each with its position and partial digest.
        self._open: dict[int, tuple[int, str]] = {}
        self._earliest_reached = 0
        self._circle_of: dict[int, int] = {}
        self._entered: list[int] = []

    def of(self, value: Any) -> str:
        """Keeps its own stack, since a map of linked rooms goes deeper than Python's."""
        stack: list[Generator[Any, Any, str]] = [self._read(value)]
        digest: Any = None
        while len(stack) <= _DEEPEST:
            try:
                stack.append(self._read(stack[-1].send(digest)))
                digest = None
            except StopIteration as done:
                stack.pop()
                if not stack:
                    return str(done.value)
                digest = done.value
        raise InputError(
            f"A {type(value).__name__} holds values that are linked over {_DEEPEST:,} deep. "
            "Keep them in a dict, and link them by key."
        )

    def _read(self, value: Any) -> Generator[Any, str, str]:
        """Yield each value within, to be sent its digest."""
        if value is None or type(value) in (str, int, float, bool, bytes):
            return self._scalar(value)
        key, position, reached_before = id(value), len(self._open), self._earliest_reached
        if key in self._open:
            self._earliest_reached = min(reached_before, self._open[key][0])
            return self._open[key][1]
        circle = self._circle_of.get(key, key)
        if key in self._whole and circle not in self._entered:
            return self._whole[key]
        self._values.append(value)
        self._open[key], self._earliest_reached = (position, "itself"), position
        self._entered.append(circle)
        texts = []
        for part in self._parts(value):
            texts.append((yield part.value) if isinstance(part, Within) else part)
        self._entered.pop()
        digest = hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()
        self._open[key] = position, digest
        if self._earliest_reached == position:
            self._whole[key] = digest
            while len(self._open) > position:
                self._circle_of[self._open.popitem()[0]] = circle
        self._earliest_reached = min(self._earliest_reached, reached_before)
        return digest

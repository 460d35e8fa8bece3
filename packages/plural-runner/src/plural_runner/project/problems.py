"""Several faults in a project, reported together so that one round of edits fixes them all."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from plural.protocol.errors import InputError

T = TypeVar("T")
U = TypeVar("U")

_SHOWN = 10


class ProblemsError(InputError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        hidden = len(self.problems) - _SHOWN
        rest = [f"And {hidden:,} more. To list them, run: plural validate"] if hidden > 0 else []
        return "\n".join(self.problems[:_SHOWN] + rest)


class Problems:
    """Each is kept once, however many definitions run into it."""

    def __init__(self) -> None:
        self.found: dict[str, None] = {}

    def add(self, error: InputError) -> None:
        each = error.problems if isinstance(error, ProblemsError) else [str(error)]
        self.found |= dict.fromkeys(each)

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)

    def each(self, make: Callable[[T], U], sources: Iterable[T]) -> list[U]:
        """Return what could be made of *sources*."""
        made = []
        for source in sources:
            with self.caught():
                made.append(make(source))
        return made

    def raise_any(self) -> None:
        if self.found:
            raise ProblemsError(list(self.found))

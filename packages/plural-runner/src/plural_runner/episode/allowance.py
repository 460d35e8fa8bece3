"""How much of the Job's memory one episode's open requests may take, through any door."""

from plural.protocol import limits
from plural_runner.episode.rules import RefusalError

EPISODE_BYTES = 32 * limits.MIB
# What an open request counts for, beside its body.
REQUEST_BYTES = 64 * 1024


class Allowance:
    __slots__ = ("taken",)

    def __init__(self) -> None:
        self.taken = 0


class Claim:
    """One request's share, given back at the end of a `with` block."""

    __slots__ = ("_allowance", "_size")

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._size = allowance, 0

    def __enter__(self) -> "Claim":
        self.add(REQUEST_BYTES)
        return self

    def add(self, size: int) -> None:
        if self._allowance.taken + size > EPISODE_BYTES:
            raise RefusalError(
                429, "This episode has too much in flight. Let earlier requests end."
            )
        self._allowance.taken += size
        self._size += size

    def __exit__(self, *_: object) -> None:
        self._allowance.taken -= self._size

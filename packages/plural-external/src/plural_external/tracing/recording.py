"""All that is known of one run, and the log that it grows by."""

import itertools
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plural_external.tracing import values
from plural_external.tracing.events import SEAM, Event
from plural_external.tracing.privacy import Policy

# A log may hold more than its trace, since `capture` and repeats shrink it, but not without bound.
MAX_LOG_BYTES = 128 * 1024 * 1024
_EVENT_BYTES = 300


class Ending(NamedTuple):
    at: float
    error: str | None = None


@dataclass(slots=True, weakref_slot=True, eq=False, kw_only=True)
class Recording:
    """Threads share it without a lock: each change is one append or one assignment."""

    agent: dict[str, str]
    policy: Policy
    max_bytes: int
    tags: dict[str, str]
    # The episode's actions, and the way to its Job. Both are None in production.
    actions: Collection[str] | None = None
    send: Callable[[bytes], None] | None = None
    # The actions that have a ready-made tool, which never runs without `episode.act`.
    always_acted: Collection[str] = ()

    id: str = field(default_factory=lambda: os.urandom(16).hex())
    started: float = field(default_factory=time.time)
    events: list[Event] = field(default_factory=list)
    metadata: list[tuple[float, bytes]] = field(default_factory=list)
    answer: bytes = b"null"
    ending: Ending | None = None
    writes: "itertools.count[int]" = field(default_factory=itertools.count)
    steps: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    size: int = 0
    dropped_events: int = 0
    _chunks: dict[bytes, bytes] = field(default_factory=dict)

    def add(self, event: Event, size: int) -> None:
        if self.size > MAX_LOG_BYTES:
            self.dropped_events += 1
        else:
            self.size += size + _EVENT_BYTES
            self.events.append(event)

    def note(self, fields: bytes) -> None:
        if self.size <= MAX_LOG_BYTES:
            self.size += len(fields) + _EVENT_BYTES
            self.metadata.append((time.time(), fields))

    def share(self, messages: Any) -> tuple[bytes, ...]:
        """Copy *messages*, keeping one copy of the parts that earlier calls had too."""
        if self.size > MAX_LOG_BYTES:
            return ()
        data = values.snapshot(messages)
        chunks, held = data.split(SEAM), len(self._chunks)
        shared = tuple(map(self._chunks.setdefault, chunks, chunks))
        self.size += len(data) * (len(self._chunks) - held) // len(chunks) + 8 * len(chunks)
        return shared

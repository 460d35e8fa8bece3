"""What may leave the service: the `capture` fields, `redact`, and the keys."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from plural.protocol import jsontext
from plural.protocol.text import REDACTED
from plural_external.tracing import messages

# The `capture` field that each kind of piece falls under.
FIELDS = {
    "user": "messages",
    "agent": "messages",
    "system": "system_prompt",
    "reasoning": "reasoning",
    "call": "tool_arguments",
    "result": "tool_results",
}
# Shorter texts turn up everywhere by chance.
_SHORTEST_QUOTE = 8
# Above this many texts, one pass over a string beats one search for each.
_FEW = 100

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Policy:
    off: frozenset[str] = frozenset()
    patterns: tuple[re.Pattern[str], ...] = ()
    secrets: frozenset[str] = frozenset()

    def __or__(self, other: "Policy") -> "Policy":
        """Hide whatever either hides."""
        patterns = tuple(dict.fromkeys(self.patterns + other.patterns))
        return Policy(self.off | other.off, patterns, self.secrets | other.secrets)

    def finds_secret(self, document: bytes) -> bool:
        return any(jsontext.dumps(secret)[1:-1] in document for secret in self.secrets)


class _Texts:
    """Texts to find inside other texts, in time that doesn't grow with their number."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def add(self, text: str) -> None:
        if len(text := text.strip()) >= _SHORTEST_QUOTE:
            self._texts.add(text)
            self._lengths[text[:_SHORTEST_QUOTE]].add(len(text))

    def spans(self, text: str) -> Iterator[Span]:
        if len(self._texts) <= _FEW:
            yield from _occurrences(self._texts, text)
            return
        for start in range(len(text) - _SHORTEST_QUOTE + 1):
            for length in self._lengths.get(text[start : start + _SHORTEST_QUOTE], ()):
                if text[start : start + length] in self._texts:
                    yield start, start + length


def _occurrences(needles: Iterable[str], text: str) -> Iterator[Span]:
    for needle in needles:
        start = text.find(needle)
        while start >= 0:
            yield start, start + len(needle)
            start = text.find(needle, start + len(needle))


class Censor:
    """Applies a policy to one trace.

    It remembers each value that `capture` keeps out, and hides later copies of it. In what the
    agent's code *composed* (prompts, errors, metadata) it also hides the value's lines and leaves,
    since code quotes a value in any notation.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._wholes, self._parts = _Texts(), _Texts()

    def keeps(self, field: str, value: Any) -> bool:
        """Say whether *field* is captured. If it isn't, watch for *value* from now on."""
        if field not in self._policy.off:
            return True
        self._wholes.add(jsontext.as_text(value))
        for leaf in _leaves(messages.parsed(value)):
            self._parts.add(leaf)
            # These are the characters that a notation would escape.
            for part in re.split(r"""[\x00-\x1f"'\\]""", leaf):
                self._parts.add(part)
        return False

    def watch_messages_in(self, value: Any) -> None:
        """Apply `capture` to any conversation that plain *value* holds."""
        if messages.is_message(value):
            for kind, piece in messages.read(value):
                self.keeps(FIELDS[kind], piece if isinstance(piece, str) else piece[-1])
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.watch_messages_in(item)

    def label(self, text: str) -> str:
        """Redact a text that can't be a copy of anything, such as a name or an id."""
        return self._hide(text, [])

    def text(self, text: str, *, composed: bool = False) -> str:
        quotes = [*self._wholes.spans(text), *(self._parts.spans(text) if composed else ())]
        return self._hide(text, quotes)

    def value(self, value: Any, *, composed: bool = False) -> Any:
        """Redact every string of plain *value*, keys too, and numbers that would read the same."""
        if isinstance(value, str):
            return self.text(value, composed=composed)
        if isinstance(value, list):
            return [self.value(item, composed=composed) for item in value]
        if isinstance(value, dict):
            fields: dict[str, Any] = {}
            for key, item in value.items():
                name = self.text(key)
                name = f"{name} ({len(fields) + 1})" if name in fields else name
                fields[name] = self.value(item, composed=composed)
            return fields
        if type(value) in (int, float):
            hidden = self.text(str(value), composed=composed)
            return hidden if REDACTED in hidden else value
        return value

    def error(self, text: str) -> str:
        """An error can quote any part of what the agent handled, so then only its type is kept."""
        if self._policy.off.isdisjoint(("messages", "tool_arguments", "tool_results")):
            return self.text(text, composed=True)
        kind = re.match(r"[A-Z]\w*(Error|Exception|Exit|Interrupt|Exceeded|Triggered)\b", text)
        return f"{self.label(kind[0]) if kind else 'Error'} (its text isn't captured)"

    def _hide(self, text: str, spans: list[Span]) -> str:
        """Every match is found in the original, so that hiding one can't break up another."""
        spans += _occurrences(self._policy.secrets, text)
        for pattern in self._policy.patterns:
            spans += (found.span() for found in pattern.finditer(text) if found[0])
        if not spans:
            return text
        kept: list[str] = []
        end = 0
        for start, stop in sorted([*spans, *_occurrences([REDACTED], text)]):
            if start >= end:
                kept += (text[end:start], REDACTED)
            end = max(end, stop)
        return "".join(kept) + text[end:]


def _leaves(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item
        elif item is not None:
            yield str(item)

"""What may leave the service: the `capture` fields, `redact`, and the keys."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from plural.protocol import jsontext
from plural.protocol.text import REDACTED, TOKEN_PREFIX
from plural_external.tracing import messages, values
from plural_external.tracing.patterns import Pattern, Span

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

# Known by their shape too: a service may get its key from somewhere other than a variable, and an
# episode's token or gateway key may turn up in a run that isn't the episode's.
_KEY_OR_TOKEN = re.compile(rf"whsec_[A-Za-z0-9+/]{{32,}}=*|{TOKEN_PREFIX}[\w-]{{43}}")
_SHORTEST_SIGNING_KEY = len("whsec_") + 32
_LISTED = re.compile(r"(?<=\d\. )\{.*")
_ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9a-f]{2}|u[0-9a-fA-F]{4})")


@dataclass(frozen=True, slots=True)
class Policy:
    off: frozenset[str] = frozenset()
    patterns: tuple[Pattern, ...] = ()
    secrets: frozenset[str] = frozenset()

    def __or__(self, other: "Policy") -> "Policy":
        """Hide whatever either hides."""
        patterns = tuple({one.source: one for one in self.patterns + other.patterns}.values())
        return Policy(self.off | other.off, patterns, self.secrets | other.secrets)

    def finds_secret(self, document: bytes) -> bool:
        for sign in self.signs_of_secrets():
            written = jsontext.dumps(sign)[1:-1]
            if written in document:
                return True
            # A tool's result is JSON inside JSON.
            if b"\\" in written and jsontext.dumps(written.decode())[1:-1] in document:
                return True
        return False

    def signs_of_secrets(self) -> list[str]:
        """A text with none of these holds no secret. A key's core is found wherever the key is."""
        signs = ["whsec_", TOKEN_PREFIX]
        for secret in sorted(self.secrets, key=len):
            if not any(map(secret.__contains__, signs)):
                signs.append(secret)
        return signs


class _Texts:
    """Texts to find inside other texts, in time that doesn't grow with their number."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def add(self, text: str) -> None:
        if len(text := text.strip()) >= _SHORTEST_QUOTE:
            self._texts.add(text)
            self._lengths[text[:_SHORTEST_QUOTE]].add(len(text))

    def __contains__(self, text: str) -> bool:
        return text in self._texts

    def spans(self, text: str) -> list[Span]:
        if len(self._texts) <= _FEW:
            return _occurrences(self._texts, text)
        return [
            (start, start + length)
            for start in range(len(text) - _SHORTEST_QUOTE + 1)
            for length in self._lengths.get(text[start : start + _SHORTEST_QUOTE], ())
            if text[start : start + length] in self._texts
        ]


def _occurrences(needles: Iterable[str], text: str) -> list[Span]:
    spans = []
    for needle in needles:
        end = 0
        while (start := text.find(needle, end)) >= 0:
            end = start + len(needle)
            spans.append((start, end))
    return spans


class Censor:
    """Applies a policy to one trace.

    It remembers each value that `capture` keeps out, and hides later copies of it. In what the
    agent's code *composed* (prompts, errors, metadata) it also hides the value's lines and leaves,
    since code quotes a value in any notation.

    A *hopeful* one leaves every text as it is, secrets too, until it has something else to hide.
    Its caller must then search the whole result with `Policy.finds_secret`.
    """

    def __init__(self, policy: Policy, *, hopeful: bool = False) -> None:
        self._policy = policy
        self._is_idle = hopeful and not policy.patterns
        self._wholes, self._parts = _Texts(), _Texts()
        self._is_watching = False
        self._signs = policy.signs_of_secrets()
        self._shortest_secret = min([_SHORTEST_SIGNING_KEY, *map(len, policy.secrets)])

    def keeps(self, field: str, value: Any) -> bool:
        """Say whether *field* is captured. If it isn't, watch for *value* from now on."""
        if field not in self._policy.off:
            return True
        self._is_watching, self._is_idle = True, False
        self._wholes.add(jsontext.as_text(value))
        if (plain := messages.parsed(value)) is not value:
            self._wholes.add(jsontext.as_text(values.shallow(plain)))
        for leaf in _leaves(plain):
            self._parts.add(leaf)
            # These are the characters that a notation would escape.
            for part in re.split(r"""[\x00-\x1f"'\\]""", leaf):
                self._parts.add(part)
        return False

    def watch_messages_in(self, value: Any) -> None:
        """Apply `capture` to any conversation that plain *value* holds, or spells in JSON."""
        if not self._policy.off or type(value := messages.parsed(value)) not in (dict, list):
            return
        pending = [value]
        while pending:
            item = messages.parsed(pending.pop())
            if messages.is_message(item):
                for kind, piece in messages.read([values.shallow(item)]):
                    self.keeps(FIELDS[kind], piece if isinstance(piece, str) else piece[-1])
            elif isinstance(item, dict | list):
                pending += item.values() if isinstance(item, dict) else item

    def without_listed_messages(self, text: str) -> str:
        """Apply `capture` to a numbered list of messages, as in the Agents SDK's nested handoff."""

        def captured(line: re.Match[str]) -> str:
            if not messages.is_message(item := messages.parsed(line[0])):
                return line[0]
            self.watch_messages_in(item)
            fields = [FIELDS[kind] for kind, _ in messages.read([values.shallow(item)])]
            return line[0] if self._policy.off.isdisjoint(fields) else REDACTED

        return _LISTED.sub(captured, text) if self._policy.off and ". {" in text else text

    def label(self, text: str) -> str:
        """Redact a text that can't be a copy of anything, such as a name or an id."""
        spans = [] if self._is_idle else self._matches(text)
        return _hidden(text, spans) if spans else text

    def text(self, text: str, *, composed: bool = False) -> str:
        if self._is_idle:
            return text
        # In JSON text, an escape such as \n can hide a match from a pattern.
        if "\\" in text and self._policy.patterns and (plain := messages.parsed(text)) is not text:
            plain = values.shallow(plain)
            if (hidden := self.value(plain, composed=composed)) != plain:
                text = jsontext.as_text(hidden)
        spans = self._matches(text)
        if self._is_watching:
            spans += self._wholes.spans(text)
            spans += self._parts.spans(text) if composed else ()
        return _hidden(text, spans) if spans else text

    def value(self, value: Any, *, composed: bool = False) -> Any:
        """Redact every string of plain *value*, keys too, and numbers that would read the same."""
        if self._is_idle:
            return value
        if isinstance(value, str):
            return self.text(value, composed=composed)
        if composed and self._is_watching and jsontext.as_text(value) in self._wholes:
            return REDACTED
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

    def _matches(self, text: str) -> list[Span]:
        """Every match is found in the original, so that hiding one can't break up another."""
        spans: list[Span] = []
        for sign in self._signs if len(text) >= self._shortest_secret else ():
            if sign in text:
                spans = _occurrences(self._policy.secrets, text)
                spans += (found.span() for found in _KEY_OR_TOKEN.finditer(text))
                break
        for pattern in self._policy.patterns:
            spans += pattern.spans(text)
            # In a quoted value, the n of \n would join the word that follows it.
            if "\\" in text:
                spans += pattern.spans(_ESCAPE.sub(lambda escape: " " * len(escape[0]), text))
        return spans


def _hidden(text: str, spans: list[Span]) -> str:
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

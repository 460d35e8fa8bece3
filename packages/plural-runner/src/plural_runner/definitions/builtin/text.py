"""Verifiers that read the answer as text."""

import re
import unicodedata
from typing import Any

from attrs import frozen

from plural.protocol.errors import FieldError
from plural.protocol.jsontext import as_text
from plural.protocol.text import shorten
from plural_runner.definitions.verifier import ObservedEpisode, VerifierOutput

NO_ANSWER = VerifierOutput(0, "No answer.")

# Digits, and the letters of scripts that put spaces between words.
_LETTER = r"[0-9A-Za-zÀ-ÖØ-öø-\u052f]"
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2212", "''\"\"---")


@frozen(kw_only=True)
class Exact:
    """The answer is the key, letter for letter, apart from white space around it.

    A key that isn't text also matches its JSON, so 12 matches "12". Differences that nobody can
    see don't count: line ends, no-break spaces and the two spellings of an accent.
    """

    ignore_case: bool = False

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        if episode.answer is None:
            return NO_ANSWER
        answer, key = canonical(episode.answer), canonical(episode.expected)
        # A boolean has no letter case, and a spreadsheet writes it TRUE.
        caseless = self.ignore_case or bool in (type(episode.answer), type(episode.expected))
        same = answer.casefold() == key.casefold() if caseless else answer == key
        return verdict(same, answer, key)

    def fault_in_key(self, expected: Any) -> str | None:
        return "is missing" if is_blank(expected) else None


@frozen(kw_only=True)
class Contains:
    """The answer holds the key, or every item of a list, as whole words: 711 doesn't hold 11."""

    ignore_case: bool = True

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        if episode.answer is None:
            return NO_ANSWER
        answer = self._spelled("\n".join(texts(episode.answer)))
        for part in texts(episode.expected):
            if not re.search(as_whole_words(self._spelled(part)), answer):
                return VerifierOutput(0, f"The answer lacks {shorten(part, 200)}")
        return VerifierOutput(1, f"The answer holds {shorten(as_text(episode.expected), 200)}")

    def _spelled(self, text: str) -> str:
        return loosely(text).casefold() if self.ignore_case else loosely(text)

    def fault_in_key(self, expected: Any) -> str | None:
        parts = texts(expected)
        return "is missing or blank" if not parts or any(map(is_blank, parts)) else None


@frozen(kw_only=True)
class Regex:
    """The key is a pattern that is found in the answer.

    With a *pattern* of its own, what that last matches (its first group, if it has one) must be
    the key, or else, for a Task with no key, it need only match.
    """

    pattern: str | None = None
    ignore_case: bool = False

    def __attrs_post_init__(self) -> None:
        if self.pattern is not None and (fault := _fault_in_pattern(self.pattern)):
            raise FieldError(f"{fault}. Correct it.", ("pattern",))

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        if episode.answer is None:
            return NO_ANSWER
        answer, pattern = canonical(episode.answer), self.pattern or as_text(episode.expected)
        compiled = re.compile(pattern, re.IGNORECASE if self.ignore_case else 0)
        if self.pattern is None or episode.expected is None:
            return verdict(bool(compiled.search(answer)), answer, f"a match for {pattern}")
        taken = None
        for found in compiled.finditer(answer):
            taken = found[min(compiled.groups, 1)] or taken
        exact = Exact(ignore_case=self.ignore_case)
        return exact(ObservedEpisode(answer=taken, expected=episode.expected))

    def fault_in_key(self, expected: Any) -> str | None:
        if self.pattern is not None:
            return None
        if is_blank(expected) or isinstance(expected, list | dict):
            return "must be one pattern"
        return _fault_in_pattern(as_text(expected))


def _fault_in_pattern(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"isn't a regular expression ({error})"
    return None if pattern else "is empty"


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def texts(value: Any) -> list[str]:
    """Take a structured value apart, since its JSON would read [1,200] as 1,200."""
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in texts(part)]
    return [] if value is None else [as_text(_ordered(value))]


def loosely(text: str) -> str:
    """Even out spacing, curly quotes and hyphens."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def as_whole_words(text: str) -> str:
    """A pattern for *text* where it isn't part of a longer word or number: A-201, non-stop."""
    before = rf"(?<!{_LETTER})(?<!\b[Nn]on-)" if re.match(_LETTER, text[:1]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, text[-1:]) else ""
    if text[:1].isdigit():
        before += r"(?<!\d[.,])(?<!-)"
    if text[-1:].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(text) + after


def canonical(value: Any) -> str:
    text = as_text(_ordered(value)).replace("\r\n", "\n").replace("\u00a0", " ")
    return unicodedata.normalize("NFC", text).strip()


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_ordered(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def verdict(right: bool, answer: str, key: str) -> VerifierOutput:
    return VerifierOutput(float(right), f"Expected {shorten(key, 200)}; got {shorten(answer, 200)}")

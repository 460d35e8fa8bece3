"""The built-in Verifiers. An unusable answer scores 0, and an unusable key stops the Job early."""

import functools
import re
import unicodedata
from decimal import Decimal
from typing import Any

from attrs import frozen

from plural.protocol.errors import FieldError
from plural.protocol.jsontext import as_text
from plural.protocol.text import shorten, suggest
from plural_runner.definitions.verifier import (
    DeterministicVerifier,
    ObservedEpisode,
    VerifierOutput,
)


@frozen
class Exact:
    """The answer is the key, letter for letter, apart from white space around it.

    A key that isn't text also matches its JSON, so 12 matches "12".
    """

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        if episode.answer is None:
            return VerifierOutput(0, "No answer.")
        answer, key = _canonical(episode.answer), _canonical(episode.expected)
        return _verdict(answer == key, answer, key)

    def fault_in_key(self, expected: Any) -> str | None:
        return "is missing" if expected is None else None


@frozen
class Number:
    """The last number in the answer equals the last number in the key."""

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        answer, key = last_number(episode.answer), last_number(episode.expected)
        if answer is None:
            return VerifierOutput(0, "The answer holds no number.")
        return _verdict(answer == key, str(answer), str(key))

    def fault_in_key(self, expected: Any) -> str | None:
        return "holds no number" if last_number(expected) is None else None


_NUMBER = re.compile(
    r"""
    (?P<name> [A-Za-z]-?[0-9][A-Za-z0-9]*(?:[-.][0-9][A-Za-z0-9]*)* )   # A-201, B2, v1.2
    | (?: (?<![\w)%]) (?P<minus>[-\u2212]) [$€£¥]? )?                   # not the dash of 10-12
      (?P<digits>
        (?: [0-9]{1,3}(?:,[0-9]{3})+(?![0-9]) | [0-9]+ ) (?:\.[0-9]+)?
        | (?<![\w.])\.[0-9]+
      )
      (?P<exponent> [eE][-+]?[0-9]{1,3}(?![0-9]) )?
    """,
    re.VERBOSE,
)


def last_number(value: Any) -> Decimal | None:
    """Read 1,000 as 1000 and -$5 as -5. Digits that follow a letter are part of a name."""
    last = None
    for text in _texts(value):
        for found in _NUMBER.finditer(text):
            if found["digits"]:
                last = found
    if last is None:
        return None
    sign, digits = "-" if last["minus"] else "", last["digits"].replace(",", "")
    return Decimal(sign + digits + (last["exponent"] or ""))


def _texts(value: Any) -> list[str]:
    """Take a structured value apart, since its JSON would read [1,200] as 1,200."""
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [as_text(value)]


def _canonical(value: Any) -> str:
    text = as_text(_ordered(value)).replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text).strip()


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_ordered(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _verdict(right: bool, answer: str, key: str) -> VerifierOutput:
    return VerifierOutput(float(right), f"Expected {shorten(key, 200)}; got {shorten(answer, 200)}")


CHECKS: dict[str, Any] = {"exact": Exact, "number": Number}


@functools.cache
def built_in(name: str) -> DeterministicVerifier:
    if name not in CHECKS:
        raise FieldError(f'has no built-in "{name}". {suggest(name, CHECKS)}', ("verifiers",))
    return DeterministicVerifier(name=name, check=CHECKS[name]())

import contextlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from attrs import field, frozen

from plural.protocol import jsontext, limits
from plural.protocol.text import shorten
from plural_runner.definitions import fields
from plural_runner.definitions.builtin.number import Number
from plural_runner.definitions.builtin.numerals import CURRENCY, readings
from plural_runner.definitions.builtin.text import canonical
from plural_runner.definitions.verifier import ObservedEpisode, VerifierOutput

# With no leading zero, since 007 is a name.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d{1,3})?")
_CURRENCY = re.compile(rf" ?{CURRENCY} *")
_OPENING = re.compile(r'\{\s*"|\[(?=\s{0,80}(?:["\[\]{]|-?\d|true|false|null))')
# Each may cost a pass over the whole answer.
_MOST_FALSE_STARTS = 50
_ABSENT = object()


@frozen(kw_only=True)
class Json:
    """The score is the share of the key's fields that the answer has right, at any depth.

    A list counts as one field. Fields that the key lacks are ignored. A JSON number or boolean
    also matches text that spells it, since every cell of a spreadsheet is text.
    """

    tolerance: float = field(default=0.0, validator=fields.between(0, 10**18))
    ignore_case: bool = False

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        key = _document(episode.expected)
        answer = _document(episode.answer) or _last_in_text(episode.answer, type(key))
        if not isinstance(answer, type(key)):
            wanted = "object" if isinstance(key, dict) else "list"
            return VerifierOutput(0, f"The answer holds no JSON {wanted}.")
        marks = [(path, self._same(given, right)) for path, given, right in _pairs(answer, key, "")]
        wrong = [path or "the list" for path, right in marks if not right]
        evidence = f"Wrong: {shorten(', '.join(wrong), 500)}" if wrong else "Every field is right."
        return VerifierOutput((len(marks) - len(wrong)) / len(marks), evidence)

    def _same(self, given: Any, right: Any) -> bool:
        if isinstance(given, list | dict) and isinstance(right, str):
            right = parsed if (parsed := _document(right)) is not None else right
        if isinstance(given, list) and isinstance(right, list):
            return len(given) == len(right) and all(map(self._same, given, right))
        if isinstance(given, dict) and isinstance(right, dict):
            same = all(self._same(given.get(name, _ABSENT), right[name]) for name in right)
            return same if right else not given
        if not (isinstance(given, str | int | float) and isinstance(right, str | int | float)):
            return given is not _ABSENT and given in (None, "") and right in (None, "")
        answer, key = canonical(given), canonical(right)
        # Two texts are numbers only if a tolerance says so: version 1.10 isn't 1.1.
        both_text = isinstance(given, str) and isinstance(right, str)
        if self.tolerance or not both_text:
            bare = [each if both_text else _CURRENCY.sub("", each, 1) for each in (answer, key)]
            if all(map(_PLAIN_NUMBER.fullmatch, plain := list(map(_with_a_point, bare)))):
                numbers = (Decimal(each.replace(",", "")) for each in plain)
                return Number(tolerance=self.tolerance).accepts(*numbers)
        if self.ignore_case or isinstance(given, bool) or isinstance(right, bool):
            answer, key = answer.casefold(), key.casefold()
        # A cases file's 12,50 has become 12.50.
        return key in (answer, _with_a_point(answer))

    def fault_in_key(self, expected: Any) -> str | None:
        return None if _document(expected) else "isn't a JSON object or list with something in it"


def _with_a_point(text: str) -> str:
    """Respell a number that can only be read with a decimal comma."""
    read = readings(digits := text.removeprefix("-"))
    only_comma = "," in digits and list(read) == ["comma"]
    return text.replace(digits, read["comma"]) if only_comma else text


def _pairs(given: Any, right: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(right, dict) and right:
        for name in right:
            part = given.get(name, _ABSENT) if isinstance(given, dict) else _ABSENT
            yield from _pairs(part, right[name], f"{path}.{name}" if path else name)
    else:
        yield path, given, right


def _document(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = jsontext.parse(value.encode(), what="It", limit=limits.START_BYTES)
    return value if isinstance(value, dict | list) else None


def _last_in_text(answer: Any, kind: type) -> Any:
    """Models wrap JSON in a code fence or a sentence."""
    if not isinstance(answer, str):
        return answer
    last, position, false_starts = None, 0, 0
    while false_starts < _MOST_FALSE_STARTS and (opening := _OPENING.search(answer, position)):
        try:
            _, position = json.JSONDecoder().raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            position, false_starts = opening.end(), false_starts + 1
            continue
        if isinstance(found := _document(answer[opening.start() : position]), kind):
            last = found
    return last

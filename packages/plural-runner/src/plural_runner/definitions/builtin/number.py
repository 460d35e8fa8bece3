import re
from decimal import Decimal
from typing import Any

from attrs import field, frozen

from plural_runner.definitions import fields
from plural_runner.definitions.builtin.numerals import ARITHMETIC, last_number, numbers_from_the_end
from plural_runner.definitions.builtin.text import texts, verdict
from plural_runner.definitions.verifier import ObservedEpisode, VerifierOutput

# Short keys whose last number isn't what was meant.
_MISLEADING = {
    "is a range and not one number": re.compile(
        r"\W{0,3}\d[\d.,]*%? ?(?:[-\u2013\u2014]|to|or) ?[$€£]?\d[\d.,]*\D{0,20}"
    ),
    "may or may not be negative (a minus sign goes in front)": re.compile(
        r"[$€£ ]*(?:\([$€£ ]*\d[\d., ]*[%€]?\)|[\d., ]*\d ?-)[ €]*"
    ),
    "is a date (a spreadsheet turns 1/2 into one)": re.compile(
        r"\d\d?(?:-|\. ?)(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:-\d+)?"
    ),
    "is a formula and not its result": re.compile(r"=\S.*"),
}
# It leads with a number and isn't a worked solution: 2h 30m, or $1,200 (FY 2024).
_BARE_AMOUNT = re.compile(r"\W{0,4}\d[^=#\n]{0,60}")
_SEVERAL = "holds several numbers, of which only the last would count"


@frozen(kw_only=True)
class Number:
    """The last number in the answer equals the last number in the key.

    It may be off by *tolerance*, or by *relative_tolerance* times the key, whichever is more.
    """

    tolerance: float = field(default=0.0, validator=fields.between(0, 10**18))
    relative_tolerance: float = field(default=0.0, validator=fields.between(0, 1))

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        answer, key = last_number(episode.answer), last_number(episode.expected)
        if answer is None or key is None:
            return VerifierOutput(0, "The answer holds no number.")
        return verdict(self.accepts(answer, key), str(answer), str(key))

    def accepts(self, answer: Decimal, key: Decimal) -> bool:
        if answer == key:
            return True
        share = ARITHMETIC.multiply(key.copy_abs(), Decimal(str(self.relative_tolerance)))
        distance = ARITHMETIC.subtract(answer, key).copy_abs()
        return distance.is_finite() and 0 < distance <= max(Decimal(str(self.tolerance)), share)

    def fault_in_key(self, expected: Any) -> str | None:
        if isinstance(expected, str):
            if expected.isdecimal():
                return None
            for fault, pattern in _MISLEADING.items():
                if len(expected) < 60 and pattern.fullmatch(expected):
                    return fault
            if _BARE_AMOUNT.fullmatch(expected) and len(set(numbers_from_the_end(expected))) > 1:
                return _SEVERAL
        elif sum(last_number(part) is not None for part in texts(expected)) > 1:
            return _SEVERAL
        return "holds no number" if last_number(expected) is None else None

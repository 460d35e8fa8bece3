"""Find the last number in a text, as people and models write numbers.

Names (A-201, v1.2), dates, times, ratios, powers (cm^2) and subscripts (CO_2) are no numbers.
"""

import decimal
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from plural_runner.definitions.builtin.text import texts

Mark = Literal["point", "comma"]

# No answer can make this raise.
ARITHMETIC = decimal.Context(prec=60, traps=[])

_WRITTEN_WITH: dict[Mark, re.Pattern[str]] = {
    "point": re.compile(r"(?:(?!0)\d{1,3}(?:,\d{3})+|(?!0)\d\d?(?:,\d\d)+,\d{3}|\d*)(?:\.\d+)?"),
    "comma": re.compile(r"(?:(?!0)\d{1,3}(?:\.\d{3})+|\d+)(?:,\d+)?"),
}
CURRENCY = (
    r"(?:[A-Z]{0,2}[$€£¥₹]"
    r"|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SGD|HKD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR))"
)
_TOKEN = re.compile(
    r"""
      [A-Za-zÀ-ÖØ-öø-\u052f] (?!\d{1,3},\d{3}(?!\d)) -? \d [A-Za-z\d]* (?:[-.]\d[A-Za-z\d]*)*
    | (?: \^ | (?<=[A-Za-z}])_ ) \{? -? \d+
    | (?: CURRENCY \s{0,8} )? (?: \d{4}-\d\d?-\d\d? | \d\d?-\d\d?-\d{4} ) (?!\d)
    | (?: (?<![\d)%A-Za-z-]) (?P<minus>-) )? (?: CURRENCY \s{0,8} )?
      (?: (?P<whole>\d{1,9}) [ -] (?=\d\d?/\d\d?(?![\d/])) )?
      (?P<digits> (?: \d+ | (?<![\w.])\.\d+ ) (?:[.,/:]\d+)* )
      (?P<exponent> [eE][-+]?\d{1,3}(?!\d) )?
      (?P<power> \^ \{? -? \d+ )?
    """.replace("CURRENCY", CURRENCY),
    re.VERBOSE,
)
# No token starts further than this before its first digit.
_LONGEST_LEAD = len("-USD") + 8
_DIGIT = re.compile(r"\d")
_UNUSUAL = re.compile(r"[^\x00-\x7f]|[\\{^']")
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_RESPELLINGS: list[tuple[str, Any]] = [
    (r"[\u2010-\u2013\u2212\uff0d]", "-"),
    # A full-width comma between ordinary digits is punctuation.
    (
        r"(?<=\d)[\uff0e\uff0f](?=\d)|\uff0c(?<=[\uff10-\uff19].)(?=\d{3}(?!\d))",
        lambda sign: unicodedata.normalize("NFKC", sign[0]),
    ),
    (r"\{([,.])\}|\\([$%])|\\!", r"\1\2"),
    (r"(?<=\d)(?:\\[, ]|['\u2019\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ""),
    # A fraction stands apart from what comes before it, unless that is its own minus sign.
    (r"(?:(?<!-)|(?<=\d-)|(?<=\d -))(?=[¼-¾⅐-⅞]|\\[dt]?frac)", " "),
    (r"[¼-¾⅐-⅞]", lambda sign: unicodedata.normalize("NFKD", sign[0])),
    (r"\u2044", "/"),
    (r"\\[dt]?frac\{(-?[\d.,]{1,30})\}\{([\d.,]{1,30})\}", r"\1/\2"),
    (r"(?<=10)(?<!\d10)⁻?[⁰¹²³⁴-⁹]+", lambda power: "^" + power[0].translate(_LOWERED)),
    # How OpenAI's file search cites a source.
    (r"【[\d:]+†[^【】]*】", ""),
    (r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7]) ?10\^\{?([-+]?\d{1,3})(?!\d)\}?", r"e\1"),
]
# Plain spaces group digits only in a text that holds no other number.
_SPACED = re.compile(r"\D*+\d{1,3}(?: \d{3})+(?:[.,]\d+)?\D*+")


def last_number(value: Any) -> Decimal | None:
    """Read 1,000 as 1000, 1,5 as 1.5, -$5 as -5 and 3/4 as 0.75."""
    if isinstance(value, str) and value.isdecimal():
        return Decimal(value)
    return next(numbers_from_the_end(value), None)


def numbers_from_the_end(value: Any) -> Iterator[Decimal]:
    for text in reversed(texts(value)):
        for line in map(respelled, reversed(text.splitlines())):
            for found in reversed(_tokens(line)):
                if found["digits"] and (number := _value(found)) is not None:
                    yield number


def _tokens(line: str) -> list[re.Match[str]]:
    """Skip to the first digit, since prose is slow to search."""
    first = _DIGIT.search(line)
    return list(_TOKEN.finditer(line, first.start() - _LONGEST_LEAD)) if first else []


def respelled(text: str) -> str:
    """Put LaTeX and typography into plain characters."""
    if _UNUSUAL.search(text):
        for pattern, plain in _RESPELLINGS:
            text = re.sub(pattern, plain, text)
    return re.sub(r"(?<=\d) (?=\d)", "", text) if _SPACED.fullmatch(text) else text


def readings(digits: str) -> dict[Mark, str]:
    """Spell *digits* plainly for each decimal mark that they can be read with, the point first."""
    plain: dict[Mark, str] = {
        "point": digits.replace(",", ""),
        "comma": digits.replace(".", "").replace(",", "."),
    }
    return {mark: plain[mark] for mark in plain if _WRITTEN_WITH[mark].fullmatch(digits)}


def _value(found: re.Match[str]) -> Decimal | None:
    digits = found["digits"]
    if found["power"] or ":" in digits or digits.count("/") > 1:
        return None
    negative = bool(found["minus"])
    parts = [_unsigned(part) for part in digits.split("/")]
    if None in parts and "," in digits:
        # A list with no spaces, such as 1,2,3.
        parts, negative = [_unsigned(part) for part in digits.rpartition(",")[2].split("/")], False
    number, divisor = parts[0], parts[1] if len(parts) > 1 else Decimal(1)
    if number is None or not divisor:
        return None
    if divisor != 1:
        number = ARITHMETIC.divide(
            ARITHMETIC.fma(int(found["whole"] or 0), divisor, number), divisor
        )
    if found["exponent"]:
        number = ARITHMETIC.scaleb(number, int(found["exponent"][1:]))
    return number.copy_negate() if negative else number


def _unsigned(digits: str) -> Decimal | None:
    if digits.isdecimal():
        return Decimal(digits)
    return next(map(Decimal, readings(digits).values()), None)

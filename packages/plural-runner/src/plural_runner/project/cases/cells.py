"""Spell a workbook's cell as the sheet shows it, with no digit rounded away."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from plural_runner.definitions.builtin.numerals import ARITHMETIC
from plural_runner.project.cases.table import Numeral

# Text, colours and padding in a number format.
_LITERALS = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')
_MASK_PART = re.compile(r'(0)|"([^"]*)"|\\(.)|([-/() ])')
_DECIMALS = re.compile(r"[^#0.]*[#,]*(0+)(?:\.(0+))?[^#0.,?/Ee]*")
_NOISE = 1e-9


def shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and (code := _as_a_code(value, cell.number_format)):
        return code
    layout = _LITERALS.sub("", cell.number_format)
    if isinstance(value, int | float):
        return _numeral(value, layout.partition(";")[0])
    if isinstance(value, datetime.timedelta):
        minutes, rest = divmod(round(abs(value.total_seconds()) * 1000), 60_000)
        seconds = f"{rest / 1000:06.3f}".rstrip("0").removesuffix(".")
        text = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}"
        return f"{text}:{seconds}" if rest or "s" in layout.lower() else text
    if isinstance(value, datetime.datetime | datetime.time):
        layout = layout.lower()
        text = value.isoformat(timespec="seconds" if value.second or "s" in layout else "minutes")
        return text.replace("T", " ") if "h" in layout else re.sub("T00:00$", "", text)
    return str(value)


def _as_a_code(value: int, mask: str) -> str | None:
    """Fill in a format of zeros and text, such as 00000-0000 or "INV-"0000."""
    if "00" not in _LITERALS.sub("", mask) or mask.isdecimal() or _MASK_PART.sub("", mask):
        return None
    parts = _MASK_PART.findall(mask)
    places = sum(bool(zero) for zero, *_ in parts)
    if not 0 <= value < 10**places:
        return None
    digits = iter(str(value).zfill(places))
    return "".join(next(digits) if zero else "".join(text) for zero, *text in parts)


def _numeral(value: float, layout: str) -> Numeral:
    """Keep the zeros of 007 and 1.50, and the sign of 50%. A spreadsheet has 15 true digits."""
    # A formula such as 100.1 - 100 has fewer.
    is_long = len(Decimal(f"{value:.15g}").as_tuple().digits) >= 14
    if is_long and abs(value - round(value, 6)) < _NOISE * min(1, abs(value)):
        value = round(value, 6)
    percent = "%" if "%" in layout else ""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}").scaleb(2 * len(percent))
    whole, _, fraction = f"{abs(number):f}".partition(".")
    rounded = None
    if zeros := _DECIMALS.fullmatch(layout):
        places = len(zeros[2] or "")
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(places, "0")
        if len(fraction) > places:
            unit = Decimal(1).scaleb(-places)
            rounded = f"{number.quantize(unit, ROUND_HALF_UP, ARITHMETIC):f}{percent}"
    numeral = Numeral(f"{'-' * (number < 0)}{whole}{'.' * bool(fraction)}{fraction}{percent}")
    if rounded:
        numeral.rounded = rounded
    return numeral

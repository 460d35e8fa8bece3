"""Settle whether a file's numeric keys use a decimal point or comma, and never guess.

1,5 and 1.234,56 can be read one way only, and become 1.5 and 1234.56. 1,234 and 1.234 can be read
two ways, and are read with a point only where nothing in the file speaks against that.
"""

import re
from collections.abc import Sequence

from plural_runner.definitions.builtin.numerals import Mark, readings, respelled
from plural_runner.project.cases.table import Table

# One number, perhaps with a sign, currency or unit. A worked solution is left as it is.
_KEY = re.compile(r"(\D{0,20})(\d+(?:[.,]\d+)+)((?:[eE][-+]?\d+)?\D{0,20})")
_BARE_KEY = re.compile(r"([-+]?)(\d+(?:[.,]\d+)+)((?:[eE][-+]?\d+)?)")
# Where the comma is the decimal mark, spreadsheets put semicolons between cells.
_IN_DOUBT = {";": ",.", "\t": ","}


def settle(table: Table, columns: Sequence[str], stated: Mark | None, *, units: bool) -> None:
    """Without *units*, a cell that holds more than a number is text, and is left as it is."""
    key = _KEY if units else _BARE_KEY
    keys = [
        (row, column, found, readings(found[2]))
        for row in table.rows
        for column in columns
        if type(cell := row.cells.get(column)) is str
        and len(cell) < 80
        and ("," in cell or "." in cell)
        and (found := key.fullmatch(respelled(cell)))
    ]
    certain = {mark for *_, read in keys if len(read) == 1 for mark in read}
    in_doubt = ",." if "comma" in certain else "" if certain else _IN_DOUBT.get(table.delimiter, "")
    for row, column, found, read in keys:
        before, digits, after = found.groups()
        if stated and read and stated not in read:
            problem = f"{digits} isn't written with a decimal {stated}. Correct it, or decimal."
            table.refuse(row.number, f'in "{column}", {problem}')
        elif len(read) > 1 and not stated and any(sign in digits for sign in in_doubt):
            table.refuse(
                row.number,
                f'in "{column}", {digits} could be {read["point"]} or {read["comma"]}. '
                "Say which under cases, with decimal: point or decimal: comma.",
            )
        elif (stated or next(iter(read), None)) == "comma" and read:
            row.cells[column] = before + read["comma"] + after

"""Cases in an xlsx file. Each cell becomes the text that it shows, with no digit rounded away."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from plural.protocol import limits
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.project.cases.sheets import TOP_ROWS, Header, add_rows, find_header
from plural_runner.project.cases.table import Numeral, Table

_UNPACKED_BYTES = 1024 * limits.MIB
# Text, colours and padding in a number format.
_LITERALS = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')


def read_workbook(table: Table) -> None:
    # A number typed into a text cell may have either decimal mark, as in a TSV file.
    table.delimiter = "\t"
    blank: set[tuple[int, int]] = set()

    def shown_rows(sheet: Any) -> Iterator[list[str]]:
        for row in _cells(sheet):
            blank.update((c.row, c.column) for c in row if c.value is None and _may_be_formula(c))
            yield [_shown(cell) for cell in row]

    with _opened(table, values=True) as book:
        sheet, header = _find_sheet(table, book)
        add_rows(table, header, enumerate(shown_rows(sheet), 1))
    read = {at + 1 for at in table.locate(header.number, header.titles).values()}
    numbers = {row.number for row in table.rows}
    if blank := {(row, column) for row, column in blank if column in read and row in numbers}:
        with _opened(table, values=False) as book:
            for cell in itertools.chain.from_iterable(_cells(book[sheet.title])):
                if cell.data_type == "f" and (cell.row, cell.column) in blank:
                    raise table.fault(
                        cell.row,
                        f"the formula in {cell.coordinate} was never calculated. "
                        "Open the file in a spreadsheet program, and save it.",
                    )


@contextlib.contextmanager
def _opened(table: Table, *, values: bool) -> Iterator[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(table.path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _UNPACKED_BYTES:
                raise InputError(f"{table.shown} unpacks to over 1 GiB. Save its cases as CSV.")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(table.path, read_only=True, data_only=values)
            with contextlib.closing(book):
                yield book
    except InputError:
        raise
    except Exception as error:
        # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{table.shown} can't be read as a workbook ({one_line(str(error))}). "
            "Save it again as .xlsx, with no password."
        ) from None


def _cells(sheet: Any) -> Any:
    # Some programs record a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _may_be_formula(cell: Any) -> bool:
    return hasattr(cell, "row") and cell.data_type == "n"


def _find_sheet(table: Table, book: Any) -> tuple[Any, Header]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if table.sheet is None:
        sheets = {title: each for title, each in sheets.items() if each.sheet_state == "visible"}
    elif table.sheet in sheets:
        sheets = {table.sheet: sheets[table.sheet]}
    else:
        raise FieldError(f"isn't in {table.shown}. {suggest(table.sheet, sheets)}", ("sheet",))
    headers = {
        title: find_header(
            table, ([*map(_shown, row)] for row in itertools.islice(_cells(sheet), TOP_ROWS))
        )
        for title, sheet in sheets.items()
    }
    fitting = [title for title in headers if headers[title].matches == len(table.wanted)]
    if len(fitting) > 1:
        problem = f"is needed, since several have these columns. Name one: {', '.join(fitting)}."
        raise FieldError(problem, ("sheet",))
    best = max(headers, key=lambda title: headers[title][:2])
    return sheets[best], headers[best]


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _numeral(value, _LITERALS.sub("", cell.number_format).partition(";")[0])
    if isinstance(value, datetime.datetime | datetime.time):
        layout = _LITERALS.sub("", cell.number_format).lower()
        text = value.isoformat(timespec="seconds" if value.second or "s" in layout else "minutes")
        return text.replace("T", " ") if "h" in layout else re.sub("T00:00$", "", text)
    return str(value)


def _numeral(value: float, layout: str) -> Numeral:
    """Keep the zeros of 007 and 1.50, and the sign of 50%. A spreadsheet has 15 true digits."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    percent = "%" if "%" in layout else ""
    whole, _, fraction = f"{abs(number.scaleb(2 if percent else 0)):f}".partition(".")
    if zeros := re.fullmatch(r"[#,]*(0+)(?:\.(0+))?%?", layout.strip()):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return Numeral(f"{'-' * (number < 0)}{whole}{'.' * bool(fraction)}{fraction}{percent}")

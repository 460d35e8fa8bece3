"""Cases in an xlsx file."""

import contextlib
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from plural.protocol import limits
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.project.cases.cells import shown
from plural_runner.project.cases.sheets import TOP_ROWS, Header, add_rows, find_header
from plural_runner.project.cases.table import Table

_UNPACKED_BYTES = 1024 * limits.MIB
_UNCALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ASKING = ("name", "instructions", "template")


def read_workbook(table: Table) -> None:
    # A number typed into a text cell may have either decimal mark, as in a TSV file.
    table.delimiter = "\t"
    with _opened(table, values=True) as book:
        sheet, header = _find_sheet(table, book)
        found = table.locate(header.number, header.titles)
        columns = {column: at + 1 for column, at in found.items()}
        placeholders, doubtful = _placeholders(table), set[tuple[int, int]]()

        def shown_rows() -> Iterator[tuple[int, list[str]]]:
            for number, row in enumerate(_cells(sheet), 1):
                for cell in (row[at] for at in found.values() if at < len(row)):
                    if cell.value in placeholders and _may_be_formula(cell, header):
                        doubtful.add((cell.row, cell.column))
                yield number, [shown(cell) for cell in row]

        add_rows(table, header, shown_rows())
        # Read row by row, a sheet tells of neither its merged cells nor its formulas.
        with sheet._get_source() as source:
            xml = source.read()
        _fill_merged(table, xml, columns)
    if doubtful and _FORMULA.search(xml):
        _refuse_formulas(table, sheet.title, doubtful)


def _placeholders(table: Table) -> tuple[int | None, ...]:
    """A script saves no result for a formula, or else 0, and asks for the file to be calculated."""
    with zipfile.ZipFile(table.path) as archive:
        books = [archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml")]
    # openpyxl reports this setting as on wherever it is left out.
    return (None, 0) if any(map(_UNCALCULATED.search, books)) else (None,)


def _may_be_formula(cell: Any, header: Header) -> bool:
    return getattr(cell, "row", 0) > header.number and cell.data_type == "n"


def _refuse_formulas(table: Table, title: str, places: set[tuple[int, int]]) -> None:
    with _opened(table, values=False) as book:
        for cell in itertools.chain.from_iterable(_cells(book[title])):
            if cell.data_type == "f" and (cell.row, cell.column) in places:
                raise table.fault(
                    cell.row,
                    f"the formula in {cell.coordinate} was never calculated. "
                    "Open the file in a spreadsheet program, recalculate it, and save it.",
                )


def _fill_merged(table: Table, xml: bytes, columns: dict[str, int]) -> None:
    """Give a cell that is merged downwards to each row that is a case in its own right."""
    from openpyxl.utils import range_boundaries

    ranges = [range_boundaries(cells.decode()) for cells in _MERGED.findall(xml)]
    asking = {column for column in columns if table.wanted[column] in _ASKING}
    cases = {row.number: row.cells for row in table.rows if not asking.isdisjoint(row.cells)}
    for left, top, _, bottom in ranges:
        for column, value in cases.get(top, {}).items():
            if columns[column] == left:
                for number in range(top + 1, min(bottom, table.rows[-1].number) + 1):
                    cases.get(number, {}).setdefault(column, value)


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
            table, ([*map(shown, row)] for row in itertools.islice(_cells(sheet), TOP_ROWS))
        )
        for title, sheet in sheets.items()
    }
    fitting = [title for title in headers if headers[title].matches == len(table.wanted)]
    if len(fitting) > 1:
        problem = f"is needed, since several have these columns. Name one: {', '.join(fitting)}."
        raise FieldError(problem, ("sheet",))
    best = max(headers, key=lambda title: headers[title][:2])
    return sheets[best], headers[best]

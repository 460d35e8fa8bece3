"""Cases under a header row: CSV and TSV, and the part of the work that xlsx shares."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from plural.protocol import limits
from plural_runner.project.cases.table import Table, folded

# How far down the header may be, below titles and notes.
TOP_ROWS = 50

_DELIMITERS = ",;\t|"
# In any language: #REF!, #WERT!, #¿NOMBRE?, #N/A, #NV, and LibreOffice's Err:502.
_FAILED_FORMULA = re.compile(
    r"#[¡¿]?[A-ZÀ-Ý\u0410-\u042f][A-ZÀ-Ý\u0410-\u042f/0.]+[!?]|#N(?:/[ABD]|V)|Err:5\d\d"
)
# How Excel saves a number of 12 digits or more, such as a barcode, to CSV.
_CUT_SHORT = re.compile(r"\d[.,]\d{3,5}E\+1[1-9]")
# How exports keep a spreadsheet from dropping the zeros of 007.
_GUARDED = re.compile(r'="([^"]*)"')
_WORTH_A_LOOK = re.compile(r'#|Err:|E\+|="')
_NEVER_EMPTY = ("name", "instructions", "template", "expected")
_TOTALS = {"total", "totals", "total:", "grand total", "sum"}


class Header(NamedTuple):
    """Compares by how well it fits."""

    matches: int
    filled: int
    number: int
    titles: Sequence[str]
    above: Sequence[str] = ()


def find_header(table: Table, top: Iterable[Sequence[str]]) -> Header:
    """Take the first of the rows that name the most of the wanted columns."""
    wanted = set(map(folded, table.wanted))
    best = Header(0, 0, 0, ())
    for number, (above, row) in enumerate(itertools.pairwise([(), *top]), 1):
        matches, filled = len(wanted.intersection(map(folded, row))), sum(map(bool, row))
        if matches > best.matches or (not best.matches and filled > best.filled):
            best = Header(matches, filled, number, row, above)
    return best


def add_rows(table: Table, header: Header, rows: Iterable[tuple[int, Sequence[str]]]) -> None:
    if not header.filled:
        return
    positions = table.locate(header.number, header.titles)
    table.require(positions, header.titles)
    _refuse_case_above(table, header, positions)
    titles = set(map(folded, positions))
    spelled = set(map(folded, header.titles)) - {""}
    for number, row in rows:
        if number <= header.number or not (whole := "".join(row).strip()):
            continue
        cells = [(column, row[at]) for column, at in positions.items() if at < len(row)]
        # The header comes again where files were joined, or pages printed.
        if cells and folded(cells[0][1][:200]) in spelled and titles <= set(map(folded, row)):
            if table.locate(number, row) != positions:
                problem = f"this header has its columns in another order than row {header.number}"
                raise table.fault(number, f"{problem}. Put all rows in one order.")
        elif not _WORTH_A_LOOK.search(whole):
            table.add(number, cells)
        elif damage := next(filter(None, itertools.starmap(_damage, cells)), None):
            table.refuse(number, damage)
        else:
            table.add(number, [(column, _unguarded(cell)) for column, cell in cells])
    _refuse_totals(table)


def _damage(column: str, cell: str) -> str | None:
    if _FAILED_FORMULA.fullmatch(cell):
        return f'"{column}" holds the error {cell}. Mend its formula.'
    if _CUT_SHORT.fullmatch(cell):
        return f'"{column}" holds {cell}, a number that a spreadsheet cut short. Write it in full.'
    return None


def _unguarded(cell: str) -> str:
    return guarded[1] if (guarded := _GUARDED.fullmatch(cell)) else cell


def _refuse_case_above(table: Table, header: Header, positions: dict[str, int]) -> None:
    """Sorting a whole sheet moves its header down among the cases."""
    needed = {at for column, at in positions.items() if table.wanted[column] in _NEVER_EMPTY}
    filled = {at for at, cell in enumerate(header.above) if cell.strip()}
    if len(needed) > 1 and needed <= filled:
        table.refuse(
            header.number - 1,
            "this looks like a case, but is above the header. Move the header to the top or, "
            "if this is a note, put an empty row under it.",
        )


def _refuse_totals(table: Table) -> None:
    for number, cells in table.rows[-1:]:
        for column, cell in cells.items():
            if table.wanted[column] in ("name", "instructions") and cell.lower() in _TOTALS:
                table.refuse(number, "this is a row of totals, not a case. Remove it.")


def read_delimited(table: Table) -> None:
    """The delimiter is whichever one reveals the header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.START_BYTES))
    with table.text() as file:
        top = [line[:100_000] for line in itertools.islice(file, TOP_ROWS)]
        headers = {
            each: find_header(table, csv.reader(top, delimiter=each, skipinitialspace=True))
            for each in _DELIMITERS
        }
        table.delimiter = max(headers, key=lambda each: headers[each][:2])
        file.seek(0)
        header = headers[table.delimiter]
        add_rows(table, header, _rows(table, file, header))


def _rows(table: Table, lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """A row that is longer than the header has slipped, unless all end in the same empty cells."""
    reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True, strict=True)
    number, width, longer, all_longer = 0, len(header.titles), [], True
    try:
        for number, row in enumerate(reader, 1):
            if number > header.number and any(row):
                if len(row) > width:
                    longer.append(number)
                all_longer = all_longer and len(row) > width and not any(row[width:])
                yield number, row
    except csv.Error as error:
        if "limit" in str(error):
            problem = "a cell is over 8 MiB. Close its quotes, or send long material as a file."
            raise table.fault(number + 1, problem) from None
        raise table.fault(
            number + 1,
            f"its quotes don't pair up ({error}). Put a cell that holds quotes in quotes, "
            'and double those inside: "a 36"" door".',
        ) from None
    for number in () if all_longer else longer:
        table.refuse(
            number,
            f"it has more cells than the header's {width}. "
            f"Put quotes around a cell that holds {table.delimiter!r}.",
        )

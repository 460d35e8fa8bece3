"""What every format of cases file is read into."""

import codecs
import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from attrs import Factory, define

from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.project.problems import Problems

_SPACING = re.compile(r"[\s_\-\u200b\ufeff]+")


def folded(column: str) -> str:
    """Spell "Door Count " and "door_count" alike."""
    return _SPACING.sub("", column).casefold()


class Numeral(str):
    """A cell that the file itself stores as a number, so that its decimal mark is certain."""

    # What the sheet shows, if its format hides digits.
    rounded: str | None = None


class Row(NamedTuple):
    number: int
    # By the names that benchmark.yaml uses. An empty cell is left out.
    cells: dict[str, Any]


@define
class Table:
    path: Path
    shown: str
    # Each column to read, and the field of `cases` that names it.
    wanted: dict[str, str]
    sheet: str | None = None
    encoding: str | None = None
    # What a row's number counts.
    unit: str = "row"
    delimiter: str = ""
    # Without this, a wanted column may be absent.
    strict: bool = True
    titles: list[str] = Factory(list)
    rows: list[Row] = Factory(list)
    problems: Problems = Factory(Problems)

    def fault(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.shown}, {self.unit} {number}: {problem}")

    def refuse(self, number: int, problem: str) -> None:
        """Note a fault in one row, and read on."""
        self.problems.add(self.fault(number, problem))

    def add(self, number: int, cells: Iterable[tuple[str, Any]]) -> None:
        kept = {}
        for column, value in cells:
            if type(value) is str:
                value = value.strip()
                if "\r" in value:
                    value = value.replace("\r\n", "\n").replace("\r", "\n")
            if value is not None and value != "":
                kept[column] = value
        self.rows.append(Row(number, kept))

    def locate(self, number: int, header: Collection[str]) -> dict[str, int]:
        """Find the wanted columns in *header*, whatever their case and spacing."""
        found = {}
        for column in self.wanted:
            alike = [at for at, title in enumerate(header) if folded(title) == folded(column)]
            same = [at for at, title in enumerate(header) if title == column]
            if len(same or alike) > 1:
                raise self.fault(number, f'two columns are named "{column}". Rename one.')
            if alike:
                found[column] = (same or alike)[0]
        return found

    def require(self, found: Collection[str], header: Iterable[str]) -> None:
        self.titles = [one_line(title, 60) for title in header if title.strip()]
        for column, role in self.wanted.items():
            if self.strict and column not in found:
                advice = suggest(column, self.titles)
                if role == "template":
                    advice += " For a plain brace, write {{ or }}."
                problem = f'names the column "{column}", which {self.shown} lacks. {advice}'
                raise FieldError(problem, (role,))

    @contextlib.contextmanager
    def text(self) -> Iterator[TextIO]:
        with self.path.open("rb") as start:
            encoding = self.encoding or json.detect_encoding(start.read(4))
        try:
            file = self.path.open(encoding=encoding, newline="")
        except LookupError:
            raise FieldError("isn't an encoding. Try cp1252.", ("encoding",)) from None
        with file:
            if not codecs.lookup(encoding).name.startswith("utf"):
                self._refuse_utf8(encoding)
            try:
                yield file
            except UnicodeError:
                readable = self.path.read_text(encoding, "replace").partition("\ufffd")[0]
                raise InputError(
                    f"{self.shown}, line {readable.count(chr(10)) + 1}: this isn't "
                    f"{encoding.upper().removesuffix('-SIG')} text. Save the file as UTF-8, or "
                    "name its encoding. For Western Windows, that is encoding: cp1252 under "
                    "cases, or --encoding cp1252 for benchmark init."
                ) from None

    def _refuse_utf8(self, named: str) -> None:
        """A file saved again as UTF-8 would still be read, with "café" as "cafÃ©"."""
        with contextlib.suppress(UnicodeError):
            if not self.path.read_bytes().decode().isascii():
                problem = f"is {named}, but {self.shown} is UTF-8 text. Remove the encoding."
                raise FieldError(problem, ("encoding",))

"""Make a Task of each row."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from plural.protocol.errors import FieldError, InputError
from plural.protocol.jsontext import as_text
from plural.protocol.text import one_line
from plural_runner.definitions.builtin.number import Number
from plural_runner.definitions.builtin.structured import Json
from plural_runner.definitions.environment import Environment
from plural_runner.definitions.resource import Resource
from plural_runner.definitions.task import Task, checked_verifiers, refuse_answer_keys
from plural_runner.definitions.verifier import Verifier
from plural_runner.project.cases import decimals, records, sheets, workbook
from plural_runner.project.cases.columns import Columns
from plural_runner.project.cases.table import Numeral, Table

_READERS: dict[str, Callable[[Table], None]] = {
    ".csv": sheets.read_delimited,
    ".tsv": sheets.read_delimited,
    ".txt": sheets.read_delimited,
    ".xlsx": workbook.read_workbook,
    ".xlsm": workbook.read_workbook,
    ".jsonl": records.read_json_lines,
    ".ndjson": records.read_json_lines,
    ".json": records.read_json,
    ".yaml": records.read_yaml,
    ".yml": records.read_yaml,
}


def read_table(table: Table) -> Table:
    reader = _READERS.get(table.path.suffix.lower())
    if reader is None:
        kinds = ", ".join(_READERS)
        raise FieldError(f"must end in one of {kinds}. Save it as one of those.", ("file",))
    reader(table)
    if not table.rows:
        table.problems.raise_any()
        raise InputError(f"{table.shown} holds no cases. Add a row for each.")
    return table


class Cases:
    """Without a `name` column, the seventh case of the Benchmark "doors" is "doors-7"."""

    def __init__(
        self,
        benchmark: str,
        columns: Columns,
        environment: Environment,
        verifiers: Sequence[Verifier],
    ) -> None:
        self._benchmark, self._columns = benchmark, columns
        self._environment, self._verifiers = environment, checked_verifiers(verifiers)
        self._info, self._tags, self._files = map(columns.of, ("info", "tags", "files"))
        self._resources: dict[str, Resource] = {}
        checks = [getattr(each, "check", None) for each in self._verifiers]
        self._kinds = set(map(type, checks))
        self._digit_for_digit = columns.of("expected") if any(map(_is_strict, checks)) else ()
        refuse_answer_keys(dict.fromkeys(self._info), ("info",))
        if not columns.expected:
            for verifier in verifiers:
                if verifier.fault_in_key(None):
                    problem = f'is missing. Name the column that "{verifier.name}" scores against.'
                    raise FieldError(problem, ("expected",))

    def tasks(self, table: Table) -> list[Task]:
        """Leave out a faulty row, and add its fault to the table's problems."""
        self._settle_decimals(table)
        tasks: list[Task] = []
        first_at: dict[str, int] = {}
        for position, (number, cells) in enumerate(table.rows, 1):
            try:
                name = self._name(position, cells)
                if first_at.setdefault(name, number) != number:
                    earlier = f"{table.unit} {first_at[name]}"
                    raise InputError(
                        f'the name "{one_line(name)}" is also in {earlier}. Rename one.'
                    )
                tasks.append(self._task(name, cells, table.path))
            except InputError as error:
                table.refuse(number, str(error))
            cells.clear()
        return tasks

    def _settle_decimals(self, table: Table) -> None:
        """Text stays text: 1,5 is a decimal only to a Verifier that compares numbers."""
        columns, kinds = self._columns, self._kinds
        if columns.decimal or Number in kinds or (Json in kinds and table.delimiter == ";"):
            for role in ("expected", "reference"):
                decimals.settle(table, columns.of(role), columns.decimal, units=Number in kinds)

    def _name(self, position: int, cells: dict[str, Any]) -> str:
        if self._columns.name is None:
            return f"{self._benchmark}-{position}"
        return str(as_text(_required(cells, self._columns.name, "name")))

    def _task(self, name: str, cells: dict[str, Any], source: Path) -> Task:
        columns = self._columns
        if columns.instructions is None:
            slots = columns.of("template")
            if slots and not any(slot in cells for slot in slots):
                _required(cells, slots[0], "instructions")
            instructions = columns.fill_template(cells)
        else:
            instructions = as_text(_required(cells, columns.instructions, "instructions"))
        return Task(
            name=name,
            instructions=str(instructions),
            reference=cells.get(columns.reference or ""),
            expected=self._expected(cells),
            verifiers=self._verifiers,
            environment=self._environment,
            info={column: cells[column] for column in self._info if column in cells},
            tags=_parts(cells, self._tags, "[;,]"),
            resources=[
                self._resource(each, source) for each in _parts(cells, self._files, "[;\n]")
            ],
        )

    def _expected(self, cells: dict[str, Any]) -> Any:
        named = self._columns.expected
        if not named:
            return None
        for column in self._digit_for_digit:
            if isinstance(key := cells.get(column), Numeral) and key.rounded:
                raise InputError(
                    f'"{column}" shows {key.rounded} but holds {key}, so either could be the key. '
                    "ROUND it, show all its digits, or give the Verifier a tolerance."
                )
        if isinstance(named, str):
            return _required(cells, named, "answer key")
        if not any(column in cells for column in named):
            _required(cells, named[0], "answer key")
        return {column: cells.get(column) for column in named}

    def _resource(self, written: str, source: Path) -> Resource:
        if written not in self._resources:
            resource = Resource.from_file(source.parent / written.replace("\\", "/"))
            if isinstance(resource.source, Path) and resource.source.samefile(source):
                raise InputError("this would send the cases file, with its answer keys. Remove it.")
            self._resources[written] = resource
        return self._resources[written]


def _is_strict(check: Any) -> bool:
    """Say whether *check* compares numbers, and with no tolerance."""
    return check == Number() or (isinstance(check, Json) and not check.tolerance)


def _required(cells: dict[str, Any], column: str, what: str) -> Any:
    if column not in cells:
        raise InputError(f'"{column}" is empty, so this case has no {what}. Fill it in.')
    return cells[column]


def _parts(cells: dict[str, Any], columns: Sequence[str], separator: str) -> Sequence[str]:
    if not columns:
        return ()
    parts: list[Any] = []
    for column in columns:
        cell = cells.get(column, [])
        parts += cell if isinstance(cell, list) else re.split(separator, as_text(cell))
    return [part for part in dict.fromkeys(as_text(part).strip() for part in parts) if part]

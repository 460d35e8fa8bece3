"""Cases whose every row names its own fields: JSON Lines, JSON and YAML."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from plural.protocol import jsontext, yamlfile
from plural.protocol.errors import InputError, NotJSONError, TooLargeError
from plural_runner.project.cases.table import Table


def read_json_lines(table: Table) -> None:
    def parsed(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(lines, 1):
            if not line.isspace():
                try:
                    yield number, jsontext.parse(line.encode(), what="this", limit=sys.maxsize)
                except TooLargeError as error:
                    raise table.fault(number, str(error)) from None
                except NotJSONError as error:
                    cause = str(error).partition(": line ")[0].removesuffix(").")
                    problem = f"{cause}). Write each case as one JSON object on one line."
                    raise table.fault(number, problem) from None

    table.unit = "line"
    with table.text() as file:
        _add(table, parsed(file))


def read_json(table: Table) -> None:
    table.unit = "case"
    with table.text() as file:
        try:
            document = jsontext.parse(file.read().encode(), what=table.shown, limit=sys.maxsize)
        except NotJSONError as error:
            raise InputError(
                f"{error} Correct it there, or name the file .jsonl if it has "
                "one case on each line."
            ) from None
    _add(table, enumerate(_the_list(table, document)[1], 1))


def read_yaml(table: Table) -> None:
    table.unit = "line"
    with table.text() as file:
        document = yamlfile.Document(file.read().encode(), table.shown)
    path, cases = _the_list(table, document.value)
    for case in cases:
        if isinstance(case, dict):
            case.update({column: yamlfile.as_typed(cell) for column, cell in case.items()})
    _add(table, ((document.line((*path, at)), case) for at, case in enumerate(cases)))


def _the_list(table: Table, document: Any) -> tuple[tuple[str, ...], list[Any]]:
    """The cases are the document, or its one list of mappings, as in {"data": […]}."""
    if isinstance(document, list):
        return (), document
    lists = [
        ((key,), value)
        for key, value in (document.items() if isinstance(document, dict) else ())
        if value and isinstance(value, list) and isinstance(value[0], dict)
    ]
    if len(lists) != 1:
        raise InputError(f"{table.shown} must hold one list, with a mapping for each case.")
    return lists[0]


def _add(table: Table, records: Iterable[tuple[int, Any]]) -> None:
    layouts: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for number, record in records:
        if not isinstance(record, dict):
            if record is not None:
                raise table.fault(number, "a case must be a mapping of column names to values.")
        elif any(value is not None and value != "" for value in record.values()):
            if (keys := tuple(record)) not in layouts:
                found = table.locate(number, keys)
                layouts[keys] = [(column, keys[at]) for column, at in found.items()]
            table.add(number, [(column, record[key]) for column, key in layouts[keys]])
    if layouts:
        seen = {column for layout in layouts.values() for column, _ in layout}
        table.require(seen, {key: None for keys in layouts for key in keys})

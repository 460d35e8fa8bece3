"""Fill in what `plural benchmark init` wasn't told, by looking at the cases."""

import re
from pathlib import Path
from typing import Any

from plural.protocol.errors import FieldError, InputError
from plural.protocol.jsontext import as_text
from plural_runner.definitions.builtin.choice import Choice
from plural_runner.definitions.builtin.structured import Json
from plural_runner.project.cases.table import Table, folded
from plural_runner.project.cases.tasks import read_table

_USUAL_COLUMNS = {
    "instructions": ("instructions", "instruction", "question", "prompt", "problem", "input"),
    "expected": ("expected", "expected answer", "answer", "answer key", "target", "label"),
}
# With no leading zero, since 007 is a name; a worked solution may end in "#### 18".
_NUMERIC = re.compile(r"(?:.*\n#+ )?[-$€£ ]{0,3}(?!0\d)\d[\d.,]*(?: ?[%€])?", re.DOTALL)
_MOST_OPTIONS = 200


def complete(path: Path, shown: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the `cases` fields of *given*, with their columns and Verifiers settled."""
    wanted = {role: given[role] or usual for role, usual in _USUAL_COLUMNS.items()}
    if given["template"]:
        del wanted["instructions"]
    roles = {column: role for role, columns in wanted.items() for column in columns}
    try:
        table = read_table(
            Table(path, shown, roles, given["sheet"], given["encoding"], strict=False)
        )
    except FieldError as error:
        option = "cases" if error.path == ("file",) else error.path[0]
        raise InputError(f"--{option} {error.problem}") from None
    fields = given | {role: given[role] or [_usual(table, role)] for role in wanted}
    cells = (cell for row in table.rows for cell in row.cells.items())
    keys = [value for column, value in cells if roles[column] == "expected"]
    verifiers = given["verifiers"] or ["json" if len(fields["expected"]) > 1 else _fitting(keys)]
    fields["verifiers"] = [_with_options(name, keys) for name in verifiers]
    for role in _USUAL_COLUMNS:
        if len(fields[role]) == 1:
            (fields[role],) = fields[role]
    return fields


def _usual(table: Table, role: str) -> str:
    usual = set(map(folded, _USUAL_COLUMNS[role]))
    found = [title for title in table.titles if folded(title) in usual]
    if len(found) != 1:
        raise InputError(
            f"Say which column of {table.shown} holds the "
            f"{'answer key' if role == 'expected' else role}, with --{role} COLUMN. "
            f"It has: {', '.join(table.titles[:30])}."
        )
    return found[0]


def _fitting(keys: list[Any]) -> str:
    if all(as_text(key).startswith("{") and not Json().fault_in_key(key) for key in keys):
        return "json" if keys else "exact"
    if all(_NUMERIC.fullmatch(as_text(key)) for key in keys):
        return "number"
    return "choice" if _are_usual_choices(keys) else "exact"


def _are_usual_choices(keys: list[Any]) -> bool:
    return not any(map(Choice().fault_in_key, keys))


def _with_options(name: str, keys: list[Any]) -> Any:
    if name != "choice" or _are_usual_choices(keys):
        return name
    options = sorted({as_text(key).casefold(): as_text(key) for key in keys}.values())
    return {name: {"options": options[:_MOST_OPTIONS]}}

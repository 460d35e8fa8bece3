"""The `cases` block of benchmark.yaml: which column goes where."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import Factory, frozen

from plural.protocol.errors import FieldError
from plural.protocol.jsontext import as_text
from plural_runner.definitions import fields
from plural_runner.project.cases.table import Table, folded
from plural_runner.project.problems import Problems

# Braces around quoted text or a key and its value, such as a JSON example, are plain text.
_SLOT = re.compile(r"""\{\{|\}\}|\{(?=[^{}\w]*\w)(?!\s*')([^{}":\n]+:?)\}""")
_DOUBLED = re.compile(r"\{\{([^{}]+)\}\}")
_KEPT_BACK = ("expected", "reference")
_SENT = ("name", "instructions", "template", "info", "files")


@frozen(kw_only=True)
class Columns:
    file: str
    instructions: str | None = None
    template: str | None = None
    expected: str | list[str] | None = None
    reference: str | None = None
    name: str | None = None
    info: str | list[str] = Factory(list)
    tags: str | list[str] = Factory(list)
    files: str | list[str] = Factory(list)
    verifiers: Any
    environment: str | None = None
    limits: dict[str, Any] = Factory(dict)
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None

    def __attrs_post_init__(self) -> None:
        if (self.instructions is None) == (self.template is None):
            raise FieldError("needs either instructions (a column) or a template, but not both.")
        secret = {folded(column): role for role in _KEPT_BACK for column in self.of(role)}
        for role in _SENT:
            for column in self.of(role):
                if folded(column) in secret:
                    raise FieldError(
                        f'would send "{column}" to the agent, but that is the '
                        f"{secret[folded(column)]} column. Remove it from {role}.",
                        (role,),
                    )

    def of(self, role: str) -> tuple[str, ...]:
        if role == "template":
            return tuple(slot for slot in _SLOT.findall(self.template or "") if slot)
        return fields.texts(getattr(self, role))

    def table(self, path: Path, shown: str, problems: Problems) -> Table:
        """Return an empty table that wants these columns."""
        roles = ("tags", *_KEPT_BACK, *_SENT)
        wanted = {column: role for role in roles for column in self.of(role)}
        return Table(path, shown, wanted, self.sheet, self.encoding, problems=problems)

    def check_template(self, titles: Iterable[str]) -> None:
        """Other tools write a slot as {{question}}, which here would send just that word."""
        # {{answer}} may well show the agent where its answer goes.
        known = set(map(folded, titles)) - set(map(folded, self.of("expected")))
        for name in _DOUBLED.findall(self.template or ""):
            if folded(name) in known:
                problem = f"has {{{{{name}}}}}, which is plain text. Write {{{name.strip()}}}"
                raise FieldError(f"{problem} to fill in that column.", ("template",))

    def fill_template(self, cells: Mapping[str, Any]) -> str:
        template = self.template or ""

        def filled(slot: re.Match[str]) -> str:
            if slot[1]:
                return as_text(cells.get(slot[1], ""))
            # Where no brace is doubled, }} is the end of a nested JSON example.
            return slot[0][0] if "{{" in template else slot[0]

        return _SLOT.sub(filled, template).strip()

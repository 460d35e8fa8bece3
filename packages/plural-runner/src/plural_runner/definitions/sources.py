"""Spell the team's code without its comments or layout, the same way on any Python."""

import ast
import contextlib
import linecache
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

_parsing = threading.Lock()


def of_file(path: Path) -> str:
    return _spelled(_parsed(path.read_bytes()))


class Sources:
    """Reads each file once. *digest* spells the constants of a function that has no file."""

    def __init__(self, digest: Callable[[Any], str]) -> None:
        self._digest = digest
        self._sources: dict[CodeType, str] = {}
        self._syntax: dict[str, dict[int, list[ast.AST]]] = {}

    def of(self, code: CodeType) -> str:
        """Return the function without comments or layout, or its bytecode if it has no file."""
        if code not in self._sources:
            nodes = self._functions_in(code.co_filename).get(code.co_firstlineno, [])
            named = [n for n in nodes if getattr(n, "name", "<lambda>") == code.co_name]
            if len(named) > 1:
                named = [node for node in named if _is_source_of(node, code)][-1:]
            self._sources[code] = _spelled(named[0]) if named else self._bytecode(code)
        return self._sources[code]

    def _bytecode(self, code: CodeType) -> str:
        constants = [
            self._bytecode(each) if isinstance(each, CodeType) else self._digest(each)
            for each in code.co_consts
        ]
        return repr((code.co_code, code.co_names, constants))

    def _functions_in(self, file: str) -> dict[int, list[ast.AST]]:
        if file not in self._syntax:
            by_line = self._syntax[file] = {}
            linecache.checkcache(file)
            with contextlib.suppress(SyntaxError):
                for node in ast.walk(_parsed("".join(linecache.getlines(file)))):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                        first: Any = (getattr(node, "decorator_list", None) or [node])[0]
                        by_line.setdefault(first.lineno, []).append(node)
        return self._syntax[file]


def _parsed(source: str | bytes) -> ast.Module:
    # Python 3.11.7 raises SystemError if Jobs on two threads parse at once.
    with _parsing:
        return ast.parse(source)


def _is_source_of(node: Any, code: CodeType) -> bool:
    """Tell apart the lambdas that start on one line, by where their instructions come from."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    if not spans:
        # Python 3.12 keeps no position for a body that is only a constant.
        return isinstance(node.body, ast.Constant) and node.body.value == code.co_consts[-1]
    return start < min(spans)[0] and all(last <= end for _, last in spans)


def _spelled(node: Any) -> str:
    """Like `ast.dump`, whose own output differs between Python versions."""
    if isinstance(node, ast.AST):
        parts = [
            f"{name}={_spelled(part)}"
            for name, part in ast.iter_fields(node)
            if part not in (None, [])
        ]
        return f"{type(node).__name__}({','.join(parts)})"
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    return ascii(node)

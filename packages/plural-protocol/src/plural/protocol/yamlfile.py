"""Read the YAML that people write, with errors that name the line.

Only JSON's own spellings become numbers, true, false and null; `007`, `no` and `2027-01-02` stay
text. Aliases are refused, since a few hundred bytes of them can expand without bound.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from plural.protocol import codec, jsontext, kinds, limits
from plural.protocol.errors import FieldError, FieldPath, InputError

T = TypeVar("T")

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(
    r"-?(?:0|[1-9][0-9]{0,300})(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)"
)
# As in "order #42", which nobody means as a comment.
_NUMBER_SIGN = re.compile(r" #\d")
_NO_COLON = "could not find expected ':'"
_HINTS = {
    _NO_COLON: 'Write "name: value", with a space after the colon.',
    "unknown escape": "Put text that has backslashes in single quotes.",
    "'\\t'": "Indent with spaces, not tabs.",
    "mapping values are not allowed": 'Check the indentation, and quote text that holds ": ".',
}


class _WrittenInt(int, kinds.Written):
    pass


class _WrittenFloat(float, kinds.Written):
    pass


class Document:
    """One YAML file: its plain `value`, and the line that each part is on."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self._lines: dict[FieldPath, int] = {}
        # Unquoted texts that run over several lines, as when a list's next item is misindented.
        self.run_on: list[FieldPath] = []
        try:
            self.value = self._only_document(YAML(typ="base", pure=True).parse(data))
        except ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise self._error(line, "this isn't UTF-8 text. Save the file as UTF-8.") from None
        except MarkedYAMLError as error:
            problem = str(error.problem)
            hint = next((h for sign, h in _HINTS.items() if sign in problem), "Correct it there.")
            # A key with no colon is noticed only on the next line.
            line = (error.context_mark if _NO_COLON in problem else error.problem_mark).line + 1
            if ":\u00a0".encode() in data:
                hint = "A colon is followed by a no-break space. Type a plain space there."
            raise self._error(line, f"this isn't valid YAML ({problem}). {hint}") from None
        except YAMLError as error:
            raise InputError(f"{name} isn't valid YAML ({error}).") from None

    def structure(self, kind: type[T]) -> T:
        """Return the document as a *kind*. An empty file is an empty mapping."""
        try:
            return codec.structure({} if self.value is None else self.value, kind)
        except FieldError as error:
            raise self.fault(error.path, error.problem) from None

    def fault(self, path: FieldPath, problem: str) -> FieldError:
        return FieldError(problem, path, self.place(path))

    def place(self, path: FieldPath) -> str:
        """Name the file, and the line of *path* or of its nearest parent."""
        line = self.line(path)
        return f"{self.name}, line {line}" if line else self.name

    def line(self, path: FieldPath) -> int:
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines[path] if path else 0

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def _only_document(self, stream: Iterator[Any]) -> Any:
        value = None
        for event in stream:
            if isinstance(event, events.DocumentStartEvent):
                another = self._node(next(stream), stream, ())
                if value is None:
                    value = another
                elif another is not None:
                    problem = "a second document starts here. Remove the --- or split the file."
                    raise self._error(event.start_mark.line + 1, problem)
        return value

    def _node(self, event: Any, stream: Iterator[Any], path: FieldPath) -> Any:
        line = event.start_mark.line + 1
        self._lines.setdefault(path, line)
        if isinstance(event, events.AliasEvent):
            problem = "aliases (*name) aren't supported. Write the value out, or quote the text."
            raise self._error(line, problem)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(line, "tags (!name) aren't supported. Remove it, or quote the text.")
        if isinstance(event, events.ScalarEvent):
            if not event.style and event.end_mark.line >= line:
                self.run_on.append(path)
            return event.value if event.style or event.tag else self._plain_scalar(event)
        if len(path) >= limits.NESTING:
            raise self._error(line, f"this is nested over {limits.NESTING} levels. Flatten it.")
        children = _until_end(stream)
        if isinstance(event, events.SequenceStartEvent):
            return [self._node(item, stream, (*path, n)) for n, item in enumerate(children)]
        mapping: dict[str, Any] = {}
        for key in children:
            line = key.start_mark.line + 1
            if not isinstance(key, events.ScalarEvent):
                raise self._error(line, "a key must be plain text. Quote text that starts with {.")
            if key.value in mapping:
                raise self._error(line, f'"{key.value}" appears twice. Keep one.')
            self._lines[*path, key.value] = line
            mapping[key.value] = self._node(next(stream), stream, (*path, key.value))
        return mapping

    def _plain_scalar(self, event: Any) -> Any:
        value, end = _unquoted(event.value), event.end_mark
        if isinstance(value, str) and _NUMBER_SIGN.match(end.buffer, end.pointer):
            problem = "the # starts a comment, which cuts the text short. Quote the text"
            raise self._error(end.line + 1, f"{problem}, or put a space after the #.")
        return value


def _until_end(stream: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(stream), events.CollectionEndEvent):
        yield event


def _unquoted(text: str) -> Any:
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if found := _NUMBER.fullmatch(text):
        number = _WrittenFloat(text) if found["fraction"] else _WrittenInt(text)
        number.text = text
        return number
    return text


def read(path: Path, name: str | None = None) -> Document:
    """Parse the file at *path*, calling it *name* in errors."""
    name = name or str(path)
    try:
        return Document(path.read_bytes(), name)
    except OSError as error:
        raise InputError(f"Can't read {name}: {error.strerror}. Check the path.") from None


def plain(value: Any) -> Any:
    """Return part of a document with ordinary numbers in place of `kinds.Written` ones."""
    return jsontext.loads(jsontext.dumps(value, default=float))


def as_typed(value: Any) -> Any:
    """Like `plain`, but a number that would be spelled anew, such as `1.10`, becomes that text."""
    if isinstance(value, _WrittenInt | _WrittenFloat):
        number = int(value) if isinstance(value, int) else float(value)
        return number if str(number) == value.text else value.text
    return plain(value) if isinstance(value, dict | list) else value


def scalar(text: str) -> str:
    """Spell *text* so that any YAML reader gives it back, quoting it only where needed."""
    bare = re.fullmatch(r"[A-Za-z][\w./-]*(:[\w./-]+)*|\d+(\.\d+){2,}", text, re.ASCII)
    if bare and text.lower() not in {*_WORDS, "yes", "no", "on", "off", "y", "n"}:
        return text
    import json

    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda c: f"\\u{ord(c[0]):04x}", quoted)

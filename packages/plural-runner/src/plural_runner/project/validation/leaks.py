"""Look for a Task's answer key in what its agent is sent."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from plural.protocol import limits
from plural_runner.definitions.builtin.choice import Choice
from plural_runner.definitions.builtin.number import Number
from plural_runner.definitions.builtin.numerals import last_number
from plural_runner.definitions.builtin.text import as_whole_words, loosely, texts
from plural_runner.job.plan import PlannedTask

_FILE_BYTES_READ = 16 * limits.MIB


def leaks(planned: PlannedTask) -> Iterator[str]:
    """Name each place that holds the key, or all the parts of a structured one."""
    task = planned.task
    checks = [getattr(verifier, "check", None) for verifier in task.verifiers]
    # A question has to show its options, and the key is one of them.
    if any(isinstance(check, Choice) for check in checks):
        return
    spellings = [[_folded(part) for part in texts(task.expected) if part.strip()]]
    if any(isinstance(check, Number) for check in checks):
        number = last_number(task.expected)
        spellings += [[f"{number:f}"], [f"{number:,f}"]]
    if not spellings[0]:
        return
    places = {
        "instructions": _folded(task.instructions),
        "info": _folded(" | ".join(texts(task.info))) if task.info else "",
    }
    for name, path in planned.files.items():
        places[f"file {name}"] = _text_of(path)
    for place, text in places.items():
        if any(all(_holds(text, part) for part in parts) for parts in spellings):
            yield place


def _holds(text: str, part: str) -> bool:
    return part in text and bool(re.search(as_whole_words(part), text))


def _folded(text: str) -> str:
    return loosely(text).casefold()


@functools.lru_cache(maxsize=16)
def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_FILE_BYTES_READ)
    text = data.decode(json.detect_encoding(data), "replace")
    if "\0" in text or text.startswith("%PDF"):
        return ""
    # In a table, a comma between digits parts two values.
    return _folded(f"{text} {text.replace(',', ' ')}" if path.suffix.lower() == ".csv" else text)

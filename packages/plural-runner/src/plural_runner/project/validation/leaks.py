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
# Names are full of numbers and single letters that say nothing of the key.
_WORD = re.compile(r"[^\W\d_]{2}")


def leaks(planned: PlannedTask) -> Iterator[str]:
    """Name each place that holds the key, or all the parts of a structured one."""
    task = planned.task
    checks = [type(getattr(verifier, "check", None)) for verifier in task.verifiers]
    key = tuple([_folded(part) for part in texts(task.expected) if part.strip()])
    if not key:
        return
    spellings, places = {key}, {}
    if Number in checks:
        number = last_number(task.expected)
        spellings |= {(f"{number:f}",), (f"{number:,f}",)}
    elif _WORD.search(key[0]):
        places["name"] = _folded(task.name)
        places["file names"] = _folded(" | ".join(each.name for each in task.resources))
    # A question has to show its options, and the key is one of them.
    if Choice not in checks:
        places["instructions"] = _folded(task.instructions)
        if task.info:
            places["info"] = _folded(" | ".join(texts(task.info)))
        for name, path in planned.files.items():
            places[f"file {name}"] = _text_of(path)
    for place, text in places.items():
        if any(_holds(text, parts) for parts in spellings):
            yield place


def _holds(text: str, parts: tuple[str, ...]) -> bool:
    return parts[0] in text and all(re.search(as_whole_words(part), text) for part in parts)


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

"""Describe an exception from a team's code by their own lines, without ours."""

import traceback
from pathlib import Path

import plural
import plural_runner
from plural.protocol.errors import PluralError
from plural.protocol.text import shorten

_OURS = (str(Path(plural.__file__).parent), str(Path(plural_runner.__file__).parent), "<")
_LIBRARIES = (str(Path(traceback.__file__).parent), "site-packages")


def describe(error: BaseException, root: Path) -> str:
    """Return one line, such as `tasks.py, line 12: KeyError: 'doors'`."""
    frames = [(frame.filename, frame.lineno) for frame in _their_frames(error)]
    said = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
        said = error.msg
    if not isinstance(error, PluralError):
        said = f"{type(error).__name__}: {said}".removesuffix(": ")
    own = [frame for frame in frames if not any(part in frame[0] for part in _LIBRARIES)]
    if not own:
        return shorten(said, 2000)
    path, line = Path(own[-1][0]), own[-1][1]
    shown = path.relative_to(root) if path.is_relative_to(root) else path
    return f"{shown}, line {line}: {shorten(said, 2000)}"


def their_traceback(error: BaseException) -> str:
    lines = traceback.format_list(_their_frames(error)[-20:])
    return "".join(lines + traceback.format_exception_only(error))


def _their_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_OURS)
    ]

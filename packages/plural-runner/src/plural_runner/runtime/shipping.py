"""Send the team's code to a worker.

A worker imports what it can, so that code behaves there as it does anywhere in Python. Code from a
script, a notebook or inside a function can't be imported, and travels whole.
"""

import base64
import dataclasses
import functools
import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from plural.protocol.errors import InputError
from plural_runner.definitions import root
from plural_runner.runtime.interface import Program

_Cached = type(functools.cache(int))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also knows what cloudpickle gets wrong in code that travels whole."""

    def __init__(self) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream)

    def text(self, program: Program) -> str:
        try:
            self.dump((program.apps, program.checks))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"An App or Verifier can't be sent to a worker process: {error}.\n"
                "Open connections, locks and files in the App's reset() or inside the check, "
                "not in __init__ or at the top of a script."
            ) from None
        return base64.b64encode(self._stream.getvalue()).decode()

    def reducer_override(self, value: Any) -> Any:
        # A copy of this marker would give every required field of a dataclass a default.
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if type(value) is _Cached:
            cached: Any = value
            return _cached, (cached.__wrapped__, cached.cache_parameters())
        if type(value) is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def pack(program: Program) -> dict[str, Any]:
    """Return the payload of a worker's `load` call. Relative paths start where it runs."""
    if table := program.plug_ins.get("__main__"):
        raise InputError(
            f"This script adds to {table}, which a worker wouldn't see. "
            "Move that to a module of its own, and import it."
        )
    return {
        "plug_ins": list(program.plug_ins),
        "path": [str(entry) for entry in sys.path],
        "files": root.imported_files,
        "pickle": Pickler().text(program),
    }

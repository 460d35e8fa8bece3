"""Send the team's code to a worker.

A worker imports what it can, so that code behaves there as it does anywhere in Python. Code from a
script, a notebook or inside a function can't be imported, and travels whole.
"""

import base64
import dataclasses
import io
import sys
from typing import Any

import cloudpickle

from plural.protocol.errors import InputError
from plural_runner.definitions import root
from plural_runner.runtime.interface import Program


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A copy of this marker would give every required field of a dataclass a default.
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        return super().reducer_override(value)


def pack(program: Program) -> dict[str, Any]:
    """Return the payload of a worker's `load` call."""
    stream = io.BytesIO()
    try:
        Pickler(stream).dump((program.apps, program.checks))
    except Exception as error:
        raise InputError(
            f"An App or Verifier can't be sent to a worker process: {error}.\n"
            "Open connections, locks and files in the App's reset() or inside the check, "
            "not in __init__ or at the top of a script."
        ) from None
    return {
        "root": str(root.project_root()),
        "path": [str(entry) for entry in sys.path],
        "files": root.imported_files,
        "pickle": base64.b64encode(stream.getvalue()).decode(),
    }

"""The `flush` setting: when a trace is written before its run ends."""

import re
from typing import NamedTuple

from plural.protocol.errors import FieldError


class Schedule(NamedTuple):
    """Zero means never."""

    seconds: float = 0
    steps: int = 0

    @classmethod
    def parse(cls, flush: str) -> "Schedule":
        if flush == "end":
            return cls()
        found = re.fullmatch(r"interval: ?(\d{1,6}(?:\.\d+)?)|steps: ?(\d{1,9})", str(flush))
        if not found or not float(found[1] or found[2]):
            problem = "must be end, interval:SECONDS or steps:COUNT, such as interval:5."
            raise FieldError(problem, ("flush",))
        return cls(float(found[1] or 0), int(found[2] or 0))

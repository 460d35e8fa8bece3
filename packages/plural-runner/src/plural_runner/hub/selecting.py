"""Read which traces a request asks for. The API and the pages both come through here."""

import re
import time
from datetime import UTC, datetime

from plural.protocol.errors import InputError
from plural.protocol.text import one_line, suggest
from plural_runner.hub.refusals import RefusalError
from plural_runner.hub.routing import Call
from plural_runner.hub.store.traces import STATUSES, Selection

# No m: taken for months, it would prune nearly everything.
_UNITS = {"min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def own_agent(call: Call, named: str) -> str | None:
    """Confine an `agent` key. The refusal is the same whether or not *named* exists."""
    if call.key.agent and named and named != call.key.agent:
        raise RefusalError(403, f'This key speaks only for the Agent "{call.key.agent}".')
    return call.key.agent or named or None


def selection(call: Call) -> Selection:
    status = call.query("status")
    if status and status not in STATUSES:
        raise InputError(f'"{one_line(status)}" isn\'t a status. {suggest(status, STATUSES)}')
    return Selection(
        project=call.project,
        agent=own_agent(call, call.query("agent")),
        status=status,
        version=call.query("version"),
        search=call.query("q"),
        tags=tuple(filter(None, map(str.strip, call.request.query_params.getlist("tag")))),
        since=moment(call.query("since")),
        until=moment(call.query("until")),
    )


def moment(text: str) -> float | None:
    """Read an age, a date or a time. One without a zone is in UTC."""
    if not text:
        return None
    if age := re.fullmatch(r"([0-9]{1,6}) ?(min|[hdw])", text):
        return time.time() - int(age[1]) * _UNITS[age[2]]
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f'"{one_line(text)}" isn\'t an age or a time. Write it like 180d, 12h, 15min, '
            "2027-01-31 or 2027-01-31T09:00:00Z."
        ) from None
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()

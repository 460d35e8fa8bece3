"""The pages of production traces, which are the only ones that a vendor's key opens."""

from sqlalchemy import Connection
from starlette.responses import Response

from plural.protocol import atif, jsontext
from plural_runner.hub import selecting
from plural_runner.hub.pages.conversation import STEPS, turns
from plural_runner.hub.pages.job_pages import ROWS
from plural_runner.hub.pages.visit import asked_page, download, page
from plural_runner.hub.routing import Call
from plural_runner.hub.store import traces
from plural_runner.results.integrity import reported_usage


def show_traces(connection: Connection, call: Call) -> Response:
    selection = selecting.selection(call)
    found, after = traces.listed(connection, selection, limit=ROWS, after=call.query("after"))
    names = [] if call.key.agent else traces.agent_names(connection, call.project)
    return page(call, "traces.html", traces=found, after=after, agents=names)


def show_trace(connection: Connection, call: Call) -> Response:
    brief, document = traces.find(connection, selecting.selection(call), call.path("trace"))
    if call.query("download"):
        return download(document, brief.trace_id)
    trace = atif.read(jsontext.loads(document))
    conversation = list(turns(trace))
    return page(
        call,
        "trace.html",
        brief=brief,
        trace=trace,
        usage=reported_usage(trace),
        turns=conversation,
        pager=asked_page(call, STEPS, len(conversation)),
    )

"""The JSON API. `plural.protocol.hub` describes the part that the kit calls."""

import asyncio
from typing import Any

import sqlalchemy as sa
from attrs import asdict
from starlette.responses import Response

from plural.protocol import hub
from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.hub import feed, selecting
from plural_runner.hub.refusals import not_found
from plural_runner.hub.registration import agent_from
from plural_runner.hub.routing import EVERY_ROLE, OWNERS, TEAM, WRITERS, Call, Route, reply
from plural_runner.hub.store import agents, jobs, summaries, traces, trials
from plural_runner.results.records import JobRecord, timestamp

HEALTH_PATH = "/health"
# Traces deleted in one transaction, between which writes go on.
_PRUNED_AT_ONCE = 500


async def health(call: Call) -> Response:
    await call.database.read(lambda connection: connection.scalar(sa.select(1)))
    return reply({"status": "ok"})


async def describe_key(call: Call) -> Response:
    return reply({"project": call.project, "role": call.key.role, "agent": call.key.agent})


async def register(call: Call) -> Response:
    selecting.own_agent(call, name := call.path("agent"))
    agent_from(name, given := await call.json(hub.Registration))
    return reply(await call.database.write(agents.register, call.project, name, given))


async def show_agent(call: Call) -> Response:
    selecting.own_agent(call, name := call.path("agent"))
    if found := await call.database.read(agents.latest, call.project, name):
        return reply(found)
    raise not_found(f'No Agent named "{one_line(name)}" is registered.')


async def list_agents(call: Call) -> Response:
    revisions = await call.database.read(agents.history, call.project)
    return reply({"agents": sorted({each.agent for each in revisions})})


async def write_traces(call: Call) -> Response:
    body = await call.body(hub.BATCH_BYTES)
    accepted, refused = await call.hub.intake.sift(body, call.key.agent)
    await call.database.write(traces.write, call.project, accepted)
    return reply(hub.TraceReceipt(accepted=len(accepted), refused=refused))


async def list_traces(call: Call) -> Response:
    briefs, after = await call.database.read(
        traces.listed,
        selecting.selection(call),
        limit=call.count("limit", 50, most=1000),
        after=call.query("after"),
    )
    found = [asdict(each) | {"started_at": timestamp(each.started_at)} for each in briefs]
    return reply({"traces": found, "after": after})


async def show_trace(call: Call) -> Response:
    selection, reference = selecting.selection(call), call.path("trace")
    _, document = await call.database.read(traces.find, selection, reference)
    return Response(document, media_type="application/json")


async def prune_traces(call: Call) -> Response:
    selection = selecting.selection(call)
    if selection.until is None:
        raise InputError("Say which traces are old, with until=30d or until=2027-01-31.")
    if call.query("dry_run"):
        return reply({"traces": await call.database.read(traces.count, selection)})
    total = 0
    while gone := await call.database.write(traces.prune, selection, limit=_PRUNED_AT_ONCE):
        total += gone
    return reply({"traces": total})


async def begin_job(call: Call) -> Response:
    return reply(await call.database.write(jobs.begin, call.project, await call.json(JobRecord)))


async def update_job(call: Call) -> Response:
    body = await call.body(feed.UPDATE_BYTES)
    held = await asyncio.to_thread(
        summaries.take_update, call.database, call.project, call.path("job"), body
    )
    return reply(held)


async def list_jobs(call: Call) -> Response:
    found, after = await call.database.read(
        jobs.listed,
        call.project,
        limit=call.count("limit", 50, most=1000),
        name=call.query("name"),
        after=call.query("after"),
    )
    return reply({"jobs": list(map(_overview, found)), "after": after})


async def show_job(call: Call) -> Response:
    return reply(_overview(await call.database.read(jobs.find, call.project, call.path("job"))))


async def list_outcomes(call: Call) -> Response:
    job = await call.database.read(jobs.find, call.project, call.path("job"))
    return reply(feed.outcomes(await call.database.read(trials.every, job)))


def _overview(job: jobs.StoredJob) -> dict[str, Any]:
    aggregates = job.summary["aggregates"] if job.summary else []
    return asdict(job.record) | {"status": job.status, "ended": job.ended, "aggregates": aggregates}


ROUTES = [
    Route("GET", HEALTH_PATH, health, "no key"),
    Route("GET", hub.KEY_PATH, describe_key, EVERY_ROLE),
    Route("GET", hub.AGENTS_PATH, list_agents, TEAM),
    Route("GET", hub.AGENTS_PATH + "/{agent}", show_agent, EVERY_ROLE),
    Route("PUT", hub.AGENTS_PATH + "/{agent}", register, WRITERS),
    Route("GET", hub.TRACES_PATH, list_traces, EVERY_ROLE),
    Route("POST", hub.TRACES_PATH, write_traces, WRITERS),
    Route("DELETE", hub.TRACES_PATH, prune_traces, OWNERS),
    Route("GET", hub.TRACES_PATH + "/{trace:path}", show_trace, EVERY_ROLE),
    Route("GET", feed.JOBS_PATH, list_jobs, TEAM),
    Route("POST", feed.JOBS_PATH, begin_job, OWNERS),
    Route("GET", feed.JOBS_PATH + "/{job}", show_job, TEAM),
    Route("GET", feed.JOBS_PATH + "/{job}/outcomes", list_outcomes, TEAM),
    Route("POST", feed.JOBS_PATH + "/{job}/updates", update_job, OWNERS),
]

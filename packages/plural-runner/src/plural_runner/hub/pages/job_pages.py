"""The pages of Jobs and their Trials."""

from typing import Any

from attrs import fields_dict
from sqlalchemy import Connection
from starlette.responses import Response

from plural.protocol import codec
from plural_runner.hub.pages.conversation import Disagreements, turns
from plural_runner.hub.pages.visit import Pager, download, page
from plural_runner.hub.routing import Call
from plural_runner.hub.store import jobs, trials

ROWS = 50
STEPS = 100


def show_jobs(connection: Connection, call: Call) -> Response:
    found, after = jobs.listed(
        connection, call.project, limit=ROWS, name=call.query("name"), after=call.query("after")
    )
    return page(call, "jobs.html", jobs=found, after=after)


def show_job(connection: Connection, call: Call) -> Response:
    job = jobs.find(connection, call.project, call.path("job"))
    wanted = trials.Filter(**{name: call.query(name) for name in fields_dict(trials.Filter)})
    pager = Pager.asked(call, ROWS, trials.count(connection, job, wanted))
    found = trials.listed(connection, job, wanted, limit=ROWS, offset=pager.start)
    is_filtered = wanted != trials.Filter()
    return page(
        call, "job.html", job=job, trials=found, pager=pager, wanted=wanted, is_filtered=is_filtered
    )


def show_overview(connection: Connection, call: Call) -> Response:
    stored = _find_trial(connection, call)
    if call.query("download"):
        return download(codec.encode(stored), stored.record.trial.trial_id)
    return page(call, "trial.html", tab="overview", section="jobs", **trial_values(stored))


def show_trajectory(connection: Connection, call: Call) -> Response:
    values = trial_values(_find_trial(connection, call))
    values["pager"] = Pager.asked(call, STEPS, values["pager"].total)
    return page(call, "trial.html", tab="trajectory", section="jobs", **values)


def trial_values(stored: trials.StoredTrial) -> dict[str, Any]:
    conversation = list(turns(stored.trace))
    return {
        "stored": stored,
        "turns": conversation,
        "disagreements": Disagreements(stored.record, conversation),
        "pager": Pager(1, STEPS, max(len(conversation), len(stored.record.actions) + 1)),
    }


def _find_trial(connection: Connection, call: Call) -> trials.StoredTrial:
    trial_id = call.path("trial")
    job = jobs.find(connection, call.project, trial_id.rpartition("-")[0])
    return trials.find(connection, job, trial_id)

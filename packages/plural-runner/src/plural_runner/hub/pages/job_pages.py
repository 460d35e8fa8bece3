"""The pages of Jobs and their Trials."""

from attrs import fields_dict
from sqlalchemy import Connection
from starlette.responses import Response

from plural.protocol import codec
from plural_runner.hub.pages.conversation import STEPS, trial_values
from plural_runner.hub.pages.visit import asked_page, download, page
from plural_runner.hub.routing import Call
from plural_runner.hub.store import jobs, trials
from plural_runner.results.detail import StoredTrial

ROWS = 50


def show_jobs(connection: Connection, call: Call) -> Response:
    found, after = jobs.listed(
        connection, call.project, limit=ROWS, name=call.query("name"), after=call.query("after")
    )
    return page(call, "jobs.html", jobs=found, after=after)


def show_job(connection: Connection, call: Call) -> Response:
    job = jobs.find(connection, call.project, call.path("job"))
    wanted = trials.Filter(**{name: call.query(name) for name in fields_dict(trials.Filter)})
    pager = asked_page(call, ROWS, trials.count(connection, job, wanted))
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
    values["pager"] = asked_page(call, STEPS, values["pager"].total)
    return page(call, "trial.html", tab="trajectory", section="jobs", **values)


def _find_trial(connection: Connection, call: Call) -> StoredTrial:
    trial_id = call.path("trial")
    job = jobs.find(connection, call.project, trial_id.rpartition("-")[0])
    return trials.find(connection, job, trial_id)

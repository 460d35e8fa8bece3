"""One Job as one HTML file, from the templates of its pages. It runs and loads nothing."""

import base64
import hashlib

from sqlalchemy import Connection

from plural.protocol.errors import InputError
from plural_runner.hub.pages.job_pages import trial_values
from plural_runner.hub.pages.rendering import STATIC, render
from plural_runner.hub.store import boards, jobs, trials
from plural_runner.results.records import Trial

_GRID_ROWS = 200


def render_report(connection: Connection, job: jobs.StoredJob, most_trials: int) -> str:
    if job.summary is None:
        raise InputError(f"Job {job.record.job_id} lacks some Tasks. Restore its tasks.jsonl.")
    chosen = sorted(trials.every(connection, job), key=_urgency)[:most_trials]
    board, grid = boards.find(connection, job.project, job.record.name)
    style = (STATIC / "hub.css").read_text("utf-8")
    return render(
        "report.html",
        job=job,
        board=board,
        rows=grid.rows(0, _GRID_ROWS),
        trials=chosen,
        details=(trial_values(trials.find(connection, job, each.trial_id)) for each in chosen),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        linked=False,
    )


def _urgency(trial: Trial) -> tuple[float, bool]:
    return -1 if trial.score is None else round(trial.score, 9), not trial.integrity

"""One Job as one HTML file, from the templates of its pages. It runs and loads nothing."""

import base64
import hashlib
import heapq

from attrs import asdict

from plural_runner.hub.grid import Grid
from plural_runner.hub.overview import Overview, summarize
from plural_runner.hub.pages.conversation import trial_values
from plural_runner.hub.pages.rendering import STATIC, render
from plural_runner.results import summary
from plural_runner.results.detail import detail
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import Trial

_GRID_ROWS = 200


def render_report(folder: JobFolder, most_trials: int) -> str:
    result = summary.read(folder)
    job, sheets = result.job, result.sheets()
    chosen = heapq.nsmallest(most_trials, result.trials, key=_urgency)
    records = {each.trial.trial_id: each for each in folder.records({t.trial_id for t in chosen})}
    details = (
        detail(folder, job, result.tasks[job.task_position(each.trial_id)], records[each.trial_id])
        for each in chosen
    )
    style = (STATIC / "hub.css").read_text("utf-8")
    return render(
        "report.html",
        job=Overview(
            record=job,
            status=result.status,
            ended=len(result.trials),
            summary=asdict(summarize(result.aggregates, result.trials)),
        ),
        rows=Grid.of(result.aggregates, sheets, sheets).rows(0, _GRID_ROWS),
        trials=chosen,
        details=map(trial_values, details),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        linked=False,
    )


def _urgency(trial: Trial) -> tuple[float, bool]:
    return -1 if trial.score is None else round(trial.score, 9), not trial.integrity

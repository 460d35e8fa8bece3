"""Recorded Jobs: a copy of each one's folder, kept in step by the updates of a `Feed`."""

import re
import time
import zlib
from datetime import datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from attrs import asdict, frozen
from sqlalchemy import Connection

from plural.protocol import codec, jsontext
from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.hub.database import insert, upsert
from plural_runner.hub.feed import Mark, Update
from plural_runner.hub.overview import Overview, Status
from plural_runner.hub.refusals import RefusalError, not_found
from plural_runner.hub.store.tables import jobs, task_tags, tasks, trial_documents, trials
from plural_runner.results import formulas
from plural_runner.results.records import FORMAT, JobRecord, Trial
from plural_runner.results.sheets import not_in_plan

T = TypeVar("T")

# A recorder speaks far more often than this while its Job runs.
SILENT_SECONDS = 90
_MOST_TRIALS = 2**31 - 1


@frozen(kw_only=True)
class StoredJob(Overview):
    row: int
    project: str
    held: Mark
    summarized: str | None
    summarize_at: float | None


def begin(connection: Connection, project: str, job: JobRecord) -> Mark:
    """Add the Job if it is new, and say how much of it is held."""
    if job.format > FORMAT:
        raise InputError(
            f"That Job is of format {job.format}, and this hub reads up to format {FORMAT}. "
            "Upgrade Plural on the hub."
        )
    sound = job.attempts > 0 and 0 < job.trial_count <= _MOST_TRIALS and job.name.isprintable()
    sound = sound and _is_time(job.created_at)
    if not (sound and re.fullmatch(r"[\w-]{1,100}", job.job_id, re.ASCII)):
        raise InputError("That isn't the job.json of a Job. Restore the file from a copy.")
    row = {"project": project, "job_id": job.job_id, "name": job.name, "exam_hash": job.exam_hash}
    state = {"running": False, "at_end": False, "heard_at": time.time(), "ended": 0}
    row_values = {**row, **state, **asdict(Mark()), "record": codec.encode(job)}
    connection.execute(insert(connection, jobs).on_conflict_do_nothing(), row_values)
    stored = find(connection, project, job.job_id)
    if stored.record != job:
        raise RefusalError(409, f"The hub holds another Job with the id {job.job_id}.")
    return stored.held


def _is_time(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


def apply(connection: Connection, project: str, job_id: str, update: Update) -> None:
    job = find(connection, project, job_id)
    continues = [jobs.c[name] == value for name, value in asdict(update.after).items()]
    state = {"running": update.running, "at_end": update.at_end, "heard_at": time.time()}
    this_job = jobs.update().where(jobs.c.id == job.row)
    moved = connection.execute(this_job.where(*continues), {**state, **asdict(update.reaches)})
    if not moved.rowcount:
        raise RefusalError(409, "That update doesn't continue from what the hub holds.")
    _add_tasks(connection, job, update)
    if update.trials:
        if update.reaches.lines == len(update.trials):
            for table in (trials, trial_documents):
                connection.execute(table.delete().where(table.c.job == job.row))
        _add_trials(connection, job, update)
        ended = sa.select(sa.func.count()).where(trials.c.job == job.row).scalar_subquery()
        connection.execute(this_job.values(ended=ended))


def _add_tasks(connection: Connection, job: StoredJob, update: Update) -> None:
    if not update.after.tasks + len(update.tasks) == update.reaches.tasks <= job.record.task_count:
        raise InputError("The Job's tasks.jsonl doesn't fit its plan. Restore it from a copy.")
    rows, tags = [], []
    for position, task in enumerate(update.tasks, update.after.tasks):
        place = {"job": job.row, "position": position}
        rows.append({**place, "name": task.name, "hash": task.hash, "record": _packed(task)})
        tags += [{**place, "tag": tag} for tag in set(map(one_line, task.tags or ()))]
    upsert(connection, tasks, rows, replace=False)
    upsert(connection, task_tags, tags, replace=False)


def _add_trials(connection: Connection, job: StoredJob, update: Update) -> None:
    latest = {record.trial.trial_id: record for record in update.trials}
    agents = {agent.name for agent in job.record.agents}
    planned = sa.select(tasks.c.name, tasks.c.position).where(
        tasks.c.job == job.row, tasks.c.name.in_({each.trial.task for each in update.trials})
    )
    positions = dict(connection.execute(planned).all())
    rows, documents = [], []
    for trial_id, record in latest.items():
        trial, number = record.trial, number_in(job.record, trial_id)
        if not (number and trial.agent in agents and trial.task in positions):
            raise not_in_plan(trial)
        place, trace = {"job": job.row, "number": number}, update.traces.get(trial_id)
        rows.append(
            {
                **place,
                "position": positions[trial.task],
                "agent": trial.agent,
                "status": trial.status,
                "grade": grade(trial),
                "findings": "".join(f" {finding.code} " for finding in trial.integrity),
            }
        )
        documents.append(
            {
                **place,
                "brief": codec.encode(trial),
                "record": _packed(record),
                "trace": None if trace is None else zlib.compress(trace.encode(), 1),
            }
        )
    upsert(connection, trials, rows)
    upsert(connection, trial_documents, documents)


def grade(trial: Trial) -> str:
    if trial.score is None:
        return "unscored"
    return "full" if formulas.is_pass(trial.score) else "partial" if trial.score else "zero"


def number_in(job: JobRecord, trial_id: str) -> int | None:
    found = re.fullmatch(rf"{job.job_id}-([1-9][0-9]{{0,9}})", trial_id)
    return int(found[1]) if found and int(found[1]) <= job.trial_count else None


def find(connection: Connection, project: str, job_id: str) -> StoredJob:
    query = jobs.select().where(jobs.c.project == project, jobs.c.job_id == job_id)
    if row := connection.execute(query).first():
        return _stored(row)
    raise not_found(f'There is no Job "{one_line(job_id)}" here.')


def listed(
    connection: Connection, project: str, *, limit: int, name: str = "", after: str = ""
) -> tuple[list[StoredJob], str | None]:
    """Return the newest first, and the *after* that continues the list."""
    query = jobs.select().where(jobs.c.project == project)
    if name:
        query = query.where(jobs.c.name == name)
    if after:
        query = query.where(jobs.c.job_id < after)
    rows = connection.execute(query.order_by(jobs.c.job_id.desc()).limit(limit + 1)).all()
    return list(map(_stored, rows[:limit])), rows[limit - 1].job_id if rows[limit:] else None


def _stored(row: Any) -> StoredJob:
    record = loaded(row.record, JobRecord)
    return StoredJob(
        row=row.id,
        project=row.project,
        record=record,
        held=Mark(tasks=row.tasks, lines=row.lines, digest=row.digest),
        status=_status(row, record),
        ended=row.ended,
        summarized=row.summarized,
        summarize_at=row.summarize_at,
        summary=row.summary and jsontext.loads(row.summary),
    )


def _status(row: Any, job: JobRecord) -> Status:
    if row.at_end and not row.running:
        return "completed" if row.ended >= job.trial_count else "interrupted"
    if time.time() - row.heard_at > SILENT_SECONDS:
        return "out_of_touch"
    return "running" if row.running else "recording"


def _packed(value: Any) -> bytes:
    return zlib.compress(codec.encode(value), 1)


def loaded(data: bytes, kind: type[T]) -> T:
    return codec.structure(jsontext.loads(data), kind, ignore_unknown=True)

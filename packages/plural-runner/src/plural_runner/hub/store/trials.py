"""Read a recorded Job's Trials."""

import zlib
from typing import Any

import sqlalchemy as sa
from attrs import frozen
from sqlalchemy import Connection

from plural.protocol.text import one_line
from plural_runner.hub.database import tune
from plural_runner.hub.refusals import not_found
from plural_runner.hub.store import jobs
from plural_runner.hub.store.jobs import StoredJob, loaded
from plural_runner.hub.store.tables import task_tags, tasks, trial_documents, trials
from plural_runner.results.detail import StoredTrial
from plural_runner.results.folder import readable_trace
from plural_runner.results.records import TaskRecord, Trial, TrialRecord

# What the score filter offers, and the grades that each choice takes in.
SCORES = {
    "full": ("full",),
    "below_full": ("partial", "zero"),
    "partial": ("partial",),
    "zero": ("zero",),
    "unscored": ("unscored",),
}


@frozen(kw_only=True)
class Filter:
    agent: str = ""
    status: str = ""
    score: str = ""
    tag: str = ""
    # A code, "any" or "none".
    finding: str = ""
    task: str = ""


def listed(
    connection: Connection, job: StoredJob, wanted: Filter, *, limit: int, offset: int = 0
) -> list[Trial]:
    numbers = _matching(connection, job, wanted, trials.c.number).order_by(trials.c.number)
    page = connection.scalars(numbers.limit(limit).offset(offset)).all()
    query = _briefs(job).where(trial_documents.c.number.in_(page))
    return [loaded(brief, Trial) for brief in connection.scalars(query)]


def count(connection: Connection, job: StoredJob, wanted: Filter) -> int:
    if wanted == Filter():
        return job.ended
    return int(connection.scalar(_matching(connection, job, wanted, sa.func.count())))


def every(connection: Connection, job: StoredJob) -> list[Trial]:
    return [loaded(brief, Trial) for brief in connection.scalars(_briefs(job))]


def find(connection: Connection, job: StoredJob, trial_id: str) -> StoredTrial:
    number = jobs.number_in(job.record, trial_id) or 0
    held = (trial_documents.c.job == job.row) & (trial_documents.c.number == number)
    row = connection.execute(trial_documents.select().where(held)).first()
    if row is None:
        raise not_found(f'There is no Trial "{one_line(trial_id)}" here, or it hasn\'t ended yet.')
    record = loaded(zlib.decompress(row.record), TrialRecord)
    task = connection.execute(
        sa.select(tasks.c.record).where(tasks.c.job == job.row, tasks.c.name == record.trial.task)
    ).scalar_one()
    return StoredTrial(
        job=job.record,
        agent=next(each for each in job.record.agents if each.name == record.trial.agent),
        task=loaded(zlib.decompress(task), TaskRecord),
        record=record,
        trace=row.trace and readable_trace(zlib.decompress(row.trace)),
    )


def _briefs(job: StoredJob) -> Any:
    query = sa.select(trial_documents.c.brief).where(trial_documents.c.job == job.row)
    return query.order_by(trial_documents.c.number)


def _matching(connection: Connection, job: StoredJob, wanted: Filter, column: Any) -> Any:
    query = sa.select(column).where(trials.c.job == job.row)
    for name in ("agent", "status"):
        if value := getattr(wanted, name):
            query = query.where(trials.c[name] == value)
    if wanted.score:
        query = query.where(trials.c.grade.in_(SCORES.get(wanted.score, ())))
    for table, name, value in ((task_tags, "tag", wanted.tag), (tasks, "name", wanted.task)):
        if value:
            # PostgreSQL takes a newly recorded Job for a tiny one, and tries every pair of rows.
            tune(connection, enable_nestloop="off")
            chosen = sa.select(table.c.position).where(
                table.c.job == job.row, table.c[name] == value
            )
            query = query.where(trials.c.position.in_(chosen))
    if wanted.finding in ("any", "none"):
        found = trials.c.findings != ""
        query = query.where(found if wanted.finding == "any" else ~found)
    elif wanted.finding:
        query = query.where(trials.c.findings.contains(f" {wanted.finding} ", autoescape=True))
    return query

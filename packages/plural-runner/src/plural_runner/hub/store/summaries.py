"""Work out a Job's statistics as its Trials arrive, so that no page has to."""

import asyncio
import contextlib
import time
from collections import defaultdict

import sqlalchemy as sa
from attrs import asdict
from sqlalchemy import Connection

from plural.protocol import jsontext
from plural_runner.hub.database import Database
from plural_runner.hub.feed import Mark, Update
from plural_runner.hub.overview import summarize
from plural_runner.hub.store import boards, jobs, tables, trials
from plural_runner.hub.store.jobs import StoredJob
from plural_runner.results.aggregate import aggregates
from plural_runner.results.records import TaskRecord
from plural_runner.results.sheets import sheets

# While a Job runs, the hub rests this many times as long as its last summary took.
_REST = 9
_IS_CURRENT = tables.jobs.c.summarized.is_not_distinct_from(tables.jobs.c.digest)


def take_update(database: Database, project: str, job_id: str, body: bytes) -> Mark:
    """Apply the JSON of an `Update`, and bring the statistics up to date if that is due."""
    update = jobs.loaded(body, Update)
    with database.writing() as connection:
        jobs.apply(connection, project, job_id, update)
    if update.at_end or update.running:
        _refresh(database, project, job_id)
    return update.reaches


async def catch_up(database: Database) -> None:
    """Make the summaries that a crash left undone, or that a migration cleared."""
    table = tables.jobs
    behind = sa.select(table.c.project, table.c.job_id).where(~_IS_CURRENT)
    with contextlib.suppress(sa.exc.OperationalError):
        for project, job_id in await database.read(lambda c: c.execute(behind).all()):
            await asyncio.to_thread(_refresh, database, project, job_id)


def _refresh(database: Database, project: str, job_id: str) -> None:
    """The summary is stored last, so whatever a crash leaves undone is done by the next update."""
    began = time.time()
    with database.reading() as connection:
        job = jobs.find(connection, project, job_id)
        if not _is_due(job, began):
            return
        tasks, ended = _outline(connection, job), trials.every(connection, job)
    boards.add(database, job, sheets(job.record, tasks, ended))
    summary = jsontext.dumps(asdict(summarize(aggregates(job.record, tasks, ended), ended)))
    now = time.time()
    with database.writing() as connection:
        # A slower summary of an earlier moment mustn't replace that of the latest.
        connection.execute(
            tables.jobs.update().where(tables.jobs.c.id == job.row, ~_IS_CURRENT),
            {
                "summary": summary,
                "summarized": job.held.digest,
                "summarize_at": now + _REST * (now - began),
            },
        )


def _is_due(job: StoredJob, now: float) -> bool:
    if job.held.tasks < job.record.task_count or job.summarized == job.held.digest:
        return False
    return job.status != "running" or now >= (job.summarize_at or 0)


def _outline(connection: Connection, job: StoredJob) -> list[TaskRecord]:
    """Return the Tasks with only what statistics need."""
    tagged, table = tables.task_tags, tables.tasks
    tags = defaultdict(list)
    for _, tag, position in connection.execute(tagged.select().where(tagged.c.job == job.row)):
        tags[position].append(tag)
    query = sa.select(table.c.position, table.c.name, table.c.hash).where(table.c.job == job.row)
    return [
        TaskRecord(name=name, hash=digest, tags=tags.get(at), instructions="", episode_hash="")
        for at, name, digest in connection.execute(query.order_by(table.c.position))
    ]

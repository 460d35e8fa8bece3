"""Leaderboards: one for each version of a Benchmark, pooled over the Jobs that ran it."""

from typing import Any

import sqlalchemy as sa
from attrs import asdict, evolve, frozen
from sqlalchemy import Connection

from plural.protocol import jsontext
from plural.protocol.text import one_line
from plural_runner.hub.database import Database, insert, upsert
from plural_runner.hub.grid import Grid
from plural_runner.hub.refusals import not_found
from plural_runner.hub.store.jobs import StoredJob, loaded
from plural_runner.hub.store.tables import boards, job_marks, jobs
from plural_runner.results.leaderboard import Standing, rank
from plural_runner.results.records import JobRecord
from plural_runner.results.sheets import Sheet, pool


@frozen(kw_only=True)
class Board:
    """Read back as plain values."""

    name: str
    kind: str
    exam_hash: str
    exam_size: int
    jobs: int
    last_run_at: str
    standings: list[Standing]


def add(database: Database, job: StoredJob, runs: list[Sheet]) -> None:
    """Store the Job's marks, and pool its board again."""
    marks = {"names": runs[0].names, "marks": [list(run.marks.values()) for run in runs]}
    row = {"job": job.row, "digest": job.held.digest, "marks": jsontext.dumps(marks)}
    with database.writing() as connection:
        latest = sa.select(jobs.c.digest).where(jobs.c.id == job.row).scalar_subquery()
        connection.execute(
            insert(connection, job_marks).on_conflict_do_update(
                index_elements=["job"], set_=row, where=job_marks.c.digest != latest
            ),
            row,
        )
    _pool_again(database, job)


def remove(database: Database, job: StoredJob) -> None:
    """Delete the Job, and pool its board without it."""
    its_own = boards.c.project == job.project, boards.c.exam_hash == job.record.exam_hash
    with database.writing() as connection:
        connection.execute(jobs.delete().where(jobs.c.id == job.row))
        connection.execute(boards.delete().where(*its_own))
    _pool_again(database, job)


def _pool_again(database: Database, job: StoredJob) -> None:
    exam = {"project": job.project, "exam_hash": job.record.exam_hash}
    of_exam = (
        sa.select(jobs.c.id, job_marks.c.digest)
        .join_from(jobs, job_marks)
        .where(*(jobs.c[name] == value for name, value in exam.items()))
        .order_by(jobs.c.job_id)
    )
    pooled_from: list[tuple[Any, ...]] = []
    # Until nothing has changed meanwhile, as another Job may be pooling the same board.
    for _ in range(3):
        with database.reading() as connection:
            if pooled_from == [tuple(each) for each in connection.execute(of_exam)]:
                return
            held = connection.execute(of_exam.add_columns(jobs.c.record, job_marks.c.marks)).all()
        pooled_from = [tuple(each[:2]) for each in held]
        rows = _pooled([run for each in held for run in _sheets(each.record, each.marks)])
        with database.writing() as connection:
            upsert(connection, boards, [{**exam, **row} for row in rows])


def _sheets(record: bytes, stored: bytes) -> list[Sheet]:
    job, fields = loaded(record, JobRecord), jsontext.loads(stored)
    names = fields["names"]
    return [
        Sheet(
            agent=agent,
            jobs=[job],
            attempts=job.attempts,
            names=names,
            marks=dict(zip(names, marks, strict=True)),
        )
        for agent, marks in zip(job.agents, fields["marks"], strict=True)
    ]


def _pooled(runs: list[Sheet]) -> list[dict[str, Any]]:
    """Return a row for each name that the exam has run under, since a rename changes no Task."""
    pooled, last = pool(runs), runs[-1].jobs[0]
    standings = rank(pooled)
    board = Board(
        name=last.name,
        kind=last.kind,
        exam_hash=last.exam_hash,
        exam_size=last.exam_size,
        jobs=len({run.jobs[0].job_id for run in runs}),
        last_run_at=last.created_at,
        standings=standings,
    )
    grid = Grid.of(standings, pooled, runs).dumps()
    return [
        {
            "name": name,
            "last_job": last_job,
            "board": jsontext.dumps(asdict(evolve(board, name=name))),
            "grid": grid,
        }
        for name, last_job in {run.jobs[0].name: run.jobs[0].job_id for run in runs}.items()
    ]


def listed(connection: Connection, project: str, name: str | None = None) -> list[Any]:
    """Return every version of one Benchmark or of all, the last to run first."""
    query = sa.select(boards.c.board).where(boards.c.project == project)
    if name is not None:
        query = query.where(boards.c.name == name)
    found = connection.scalars(query.order_by(boards.c.last_job.desc()))
    return list(map(jsontext.loads, found))


def find(connection: Connection, project: str, name: str, exam_hash: str = "") -> tuple[Any, Grid]:
    """Return that version of the Benchmark, or else the last to run."""
    query = sa.select(boards.c.exam_hash).where(boards.c.project == project, boards.c.name == name)
    version = exam_hash or connection.scalar(query.order_by(boards.c.last_job.desc()).limit(1))
    query = query.where(boards.c.exam_hash == version).add_columns(boards.c.board, boards.c.grid)
    if row := connection.execute(query).first():
        return jsontext.loads(row.board), Grid.loads(row.grid)
    raise not_found(
        f'No recorded Job ran {"that version of " * bool(exam_hash)}"{one_line(name)}".'
    )

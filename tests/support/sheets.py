"""Job records made by hand, for the rules that need no agent."""

import itertools

from plural_runner.results.records import AgentRecord, JobRecord, TaskRecord, Trial
from plural_runner.results.sheets import sheets

_numbers = itertools.count(1)


def records(*, exam_size=None, version="1", tags=None, **agents):
    """Each Agent has a list with a score, or a tuple of scores, for each Task. None is an error."""
    rows = {
        name: [row if isinstance(row, tuple) else (row,) for row in scores]
        for name, scores in agents.items()
    }
    first = next(iter(rows.values()))
    job = JobRecord(
        job_id=f"job{next(_numbers):06d}",
        created_at="2027-01-01T00:00:00.000Z",
        plural_version="0.1.0",
        kind="benchmark",
        name="exam",
        exam_hash="e" * 32,
        exam_size=exam_size or len(first),
        task_count=len(first),
        attempts=max(map(len, first)),
        agents=[
            AgentRecord(name=name, model="m", version=version, url="u", revision=version)
            for name in agents
        ],
        concurrency=1,
    )
    tasks = [
        TaskRecord(
            name=f"t{n}", hash=f"h{n}", instructions="", episode_hash="", tags=tags and tags[n]
        )
        for n in range(len(first))
    ]
    trials = [
        Trial(
            trial_id=(trial_id := job.trial_id(position, number, attempt)),
            task=f"t{position}",
            agent=name,
            attempt=attempt,
            status="error" if score is None else "completed",
            score=score,
            episode_id=None if score is None else f"episode-{trial_id}",
        )
        for number, name in enumerate(rows)
        for position, row in enumerate(rows[name])
        for attempt, score in enumerate(row, 1)
    ]
    return job, tasks, trials


def sheet(scores, name="acme", **options):
    return sheets(*records(**{name: scores}, **options))[0]

"""A Job's results: each Agent's aggregate, and the Trials behind it."""

from pathlib import Path
from typing import Any

from attrs import asdict, field, frozen

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural_runner.results.aggregate import Aggregate, aggregates
from plural_runner.results.folder import JobFolder, JobStatus
from plural_runner.results.records import JobRecord, TaskRecord, Trial
from plural_runner.results.sheets import Sheet, sheets


@frozen(kw_only=True)
class JobResult:
    job: JobRecord
    directory: Path
    status: JobStatus
    aggregates: list[Aggregate]
    # A notebook shows the repr, and there may be 100,000 of each.
    tasks: list[TaskRecord] = field(repr=False)
    trials: list[Trial] = field(repr=False)

    @property
    def job_id(self) -> str:
        return self.job.job_id

    @property
    def fully_scored(self) -> bool:
        return all(aggregate.coverage == 1 for aggregate in self.aggregates)

    def sheets(self) -> list[Sheet]:
        return sheets(self.job, self.tasks, self.trials)

    def overview(self) -> dict[str, Any]:
        """Return `to_json` without the Trials."""
        return {
            "job_id": self.job_id,
            "directory": str(self.directory),
            "status": self.status,
            "name": self.job.name,
            "created_at": self.job.created_at,
            "exam_hash": self.job.exam_hash,
            "exam_size": self.job.exam_size,
            "task_count": self.job.task_count,
            "attempts": self.job.attempts,
            "rescored_from": self.job.rescored_from,
            "aggregates": [asdict(aggregate) for aggregate in self.aggregates],
        }

    def to_json(self) -> dict[str, Any]:
        return {**self.overview(), "trials": [trial_json(trial) for trial in self.trials]}


def trial_json(trial: Trial) -> dict[str, Any]:
    return {
        "trial_id": trial.trial_id,
        "task": trial.task,
        "agent": trial.agent,
        "attempt": trial.attempt,
        "status": trial.status,
        "score": trial.score,
        "error": trial.error,
        "integrity": [{"code": f.code, "message": f.message} for f in trial.integrity],
        "not_checked": [{"code": f.code, "message": f.message} for f in trial.not_checked],
        "executions": trial.executions,
        "rerun": trial.rerun,
        "seconds": trial.seconds,
    }


def summarize(
    job: JobRecord, tasks: list[TaskRecord], trials: list[Trial], directory: Path, status: JobStatus
) -> JobResult:
    return JobResult(
        job=job,
        directory=directory,
        status=status,
        aggregates=aggregates(job, tasks, trials),
        tasks=tasks,
        trials=trials,
    )


def read(folder: JobFolder) -> JobResult:
    job, trials = folder.job(), folder.trials()
    return summarize(job, folder.tasks(), trials, folder.path, folder.status(job, len(trials)))


def read_overview(folder: JobFolder) -> dict[str, Any]:
    """Return `JobResult.overview`, without reading the Trials where the Job left its summary."""
    folder.job()
    try:
        stored: dict[str, Any] = jsontext.loads(folder.summary_file.read_bytes())
    except (FileNotFoundError, InputError):
        return read(folder).overview()
    return {**stored, "directory": str(folder.path)}

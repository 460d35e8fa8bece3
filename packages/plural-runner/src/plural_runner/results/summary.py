"""A Job's results: each Agent's aggregate, and the Trials behind it."""

from pathlib import Path
from statistics import fmean
from typing import Any

from attrs import asdict, evolve, frozen

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural_runner.results.folder import JobFolder, JobStatus
from plural_runner.results.records import AgentRecord, JobRecord, TaskRecord, Trial


@frozen(kw_only=True)
class Aggregate:
    """
    Attributes:
        count: The Trials planned, whether or not they ran.
        coverage: The share of those that have a score. Below 1, the Agent gets no rank.
        mean_score: Over the scored Trials, averaged within each Task first.
        mean_floor: The mean with every unscored Trial as 0.
    """

    agent_name: str
    model: str
    version: str
    url: str
    external: bool
    count: int
    coverage: float
    mean_score: float | None
    mean_floor: float
    rank: int | None = None


@frozen(kw_only=True)
class JobResult:
    job: JobRecord
    directory: Path
    status: JobStatus
    aggregates: list[Aggregate]
    trials: list[Trial]

    @property
    def job_id(self) -> str:
        return self.job.job_id

    @property
    def fully_scored(self) -> bool:
        return all(aggregate.coverage == 1 for aggregate in self.aggregates)

    def overview(self) -> dict[str, Any]:
        """Return `to_json` without the Trials."""
        return {
            "job_id": self.job_id,
            "directory": str(self.directory),
            "status": self.status,
            "name": self.job.name,
            "created_at": self.job.created_at,
            "exam_hash": self.job.exam_hash,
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
    aggregates = [_aggregate(job, agent, trials) for agent in job.agents]
    whole = [each.mean_floor for each in aggregates if each.coverage == 1]
    ranked = [
        evolve(each, rank=1 + sum(mean > each.mean_floor + 1e-12 for mean in whole))
        if each.coverage == 1
        else each
        for each in aggregates
    ]
    ranked.sort(key=lambda each: (each.rank is None, -each.mean_floor))
    return JobResult(job=job, directory=directory, status=status, aggregates=ranked, trials=trials)


def read(folder: JobFolder) -> JobResult:
    job, trials = folder.job(), folder.trials()
    return summarize(job, folder.tasks(), trials, folder.path, folder.status(job, len(trials)))


def _aggregate(job: JobRecord, agent: AgentRecord, trials: list[Trial]) -> Aggregate:
    by_task: dict[str, list[float]] = {}
    for trial in trials:
        if trial.agent == agent.name and trial.score is not None:
            by_task.setdefault(trial.task, []).append(trial.score)
    count = job.task_count * job.attempts
    return Aggregate(
        agent_name=agent.name,
        model=agent.model,
        version=agent.version,
        url=agent.url,
        external=agent.external,
        count=count,
        coverage=sum(map(len, by_task.values())) / count,
        mean_score=fmean(map(fmean, by_task.values())) if by_task else None,
        mean_floor=sum(map(sum, by_task.values())) / count,
    )


def read_overview(folder: JobFolder) -> dict[str, Any]:
    """Return `JobResult.overview`, without reading the Trials where the Job left its summary."""
    folder.job()
    try:
        stored: dict[str, Any] = jsontext.loads(folder.summary_file.read_bytes())
    except (FileNotFoundError, InputError):
        return read(folder).overview()
    return {**stored, "directory": str(folder.path)}

"""All that is known of one Trial."""

from typing import Any

from attrs import frozen

from plural.protocol import atif, codec
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import AgentRecord, JobRecord, TaskRecord, TrialRecord
from plural_runner.results.summary import trial_json


@frozen(kw_only=True)
class StoredTrial:
    """What a Job's folder and a hub both keep."""

    job: JobRecord
    agent: AgentRecord
    task: TaskRecord
    record: TrialRecord
    trace: atif.Trajectory | None


@frozen(kw_only=True)
class TrialDetail(StoredTrial):
    """Only the folder has the large States."""

    folder: JobFolder

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            **trial_json(record.trial),
            "job_id": self.job.job_id,
            "external": self.agent.external,
            "usage": codec.unstructure(record.trial.usage),
            "gateway": codec.unstructure(record.trial.gateway),
            "instructions": self.task.instructions,
            "expected": self.task.expected,
            "answer": record.answer,
            "verifiers": codec.unstructure(record.verdicts),
            "first_observation": record.first_observation,
            "actions": codec.unstructure(record.actions),
            "state": record.state and self.folder.state(record.state),
            "execution_log": codec.unstructure(record.executions),
            "output": record.output,
            "agent_trace": codec.unstructure(self.trace),
        }


def read_detail(folder: JobFolder, trial_id: str) -> TrialDetail:
    """Only the number at the end of *trial_id* counts, so its Job may be named in any way."""
    job = folder.job()
    record = folder.record(f"{job.job_id}-{trial_id.rpartition('-')[2]}")
    return detail(folder, job, folder.task(job.task_position(record.trial.trial_id)), record)


def detail(folder: JobFolder, job: JobRecord, task: TaskRecord, record: TrialRecord) -> TrialDetail:
    trial = record.trial
    return TrialDetail(
        folder=folder,
        job=job,
        agent=next(agent for agent in job.agents if agent.name == trial.agent),
        task=task,
        record=record,
        trace=folder.trace(trial.trial_id) if record.has_trace else None,
    )

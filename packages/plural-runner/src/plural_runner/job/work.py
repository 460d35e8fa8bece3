"""Decide what a Job still has to do, from its plan and what its folder already holds."""

import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from attrs import Factory, define, evolve

from plural.protocol.errors import InputError
from plural.protocol.text import counted
from plural_runner.definitions.task import Benchmark
from plural_runner.job.options import Options
from plural_runner.job.plan import Exam, PlannedTask
from plural_runner.results.folder import JobFolder, Jobs
from plural_runner.results.records import (
    AgentRecord,
    Execution,
    JobRecord,
    Trial,
    TrialRecord,
    new_job_id,
    timestamp,
)

_INTERRUPTED = "The Job stopped before this execution was recorded."


def new_record(
    exam: Exam,
    tasks: Sequence[PlannedTask],
    agents: list[AgentRecord],
    attempts: int,
    options: Options,
) -> JobRecord:
    now = time.time()
    return JobRecord(
        job_id=new_job_id(now),
        created_at=timestamp(now),
        plural_version=version("plural-runner"),
        kind="benchmark" if isinstance(exam.source, Benchmark) else "task",
        name=exam.source.name,
        exam_hash=exam.hash,
        exam_size=len(exam.tasks),
        task_count=len(tasks),
        attempts=attempts,
        agents=agents,
        concurrency=options.concurrency,
        rate=options.rate,
    )


@define
class Work:
    job: JobRecord
    tasks: Sequence[PlannedTask]
    # What the folder holds already.
    recorded: list[Trial] = Factory(list)
    # Trials to leave alone or only to score again, which no agent is sent.
    settled: set[str] = Factory(set)
    # The folder whose episodes are to be scored again, and which of them.
    rescore_from: JobFolder | None = None
    rescore: set[str] = Factory(set)
    # Episodes that had ended, but not been scored, when the Job stopped.
    unscored: list[TrialRecord] = Factory(list)
    reruns: set[str] = Factory(set)
    executions: dict[str, list[Execution]] = Factory(dict)

    def to_send(self, agent: int) -> Iterator[tuple[str, PlannedTask, int]]:
        """Yield each Trial's id, Task and attempt. All Tasks get one before any gets two."""
        for attempt in range(1, self.job.attempts + 1):
            for position, planned in enumerate(self.tasks):
                if (trial_id := self.job.trial_id(position, agent, attempt)) not in self.settled:
                    yield trial_id, planned, attempt


def same_tasks(exam: Exam, folder: JobFolder, *, scoring_may_differ: bool) -> list[PlannedTask]:
    """Return today's version of each Task that the Job in *folder* planned, if none has changed."""
    today = {planned.task.name: planned for planned in exam.tasks}
    field = "episode_hash" if scoring_may_differ else "hash"
    stored = folder.tasks()
    changed = [
        task.name
        for task in stored
        if task.name not in today or getattr(today[task.name].record, field) != getattr(task, field)
    ]
    if changed:
        parts = "text, files, State, limits or App code"
        fix = "Only keys and Verifiers may differ for a rescore. Undo the change, or run a new Job."
        if not scoring_may_differ:
            parts = "text, files, key, State, limits, or App or Verifier code"
            fix = (
                "Undo the change, or run a new Job. For a changed Verifier: "
                f"plural job rescore {folder.path.name}"
            )
        raise InputError(
            f"{counted(len(changed), 'Task')} changed or went missing since Job {folder.path.name} "
            f'began, starting with "{changed[0]}" (its {parts}).\n{fix}'
        )
    return [today[task.name] for task in stored]


def check_rescore_is_whole(folder: JobFolder, source_id: str, jobs: Jobs) -> None:
    """Resuming a rescore that was cut short would send episodes that its source already holds."""
    recorded = len(folder.trials())
    if recorded == folder.job().trial_count:
        return
    start = f"Job {folder.path.name} is a rescore of {source_id}"
    source = JobFolder(jobs.path / source_id)
    if not source.job_file.is_file():
        raise InputError(f"{start}, which it needs in order to resume. Put that in {jobs.path}.")
    if recorded < len(source.trials()):
        raise InputError(
            f"{start}, and lacks some of its Trials. Run: plural job rescore {source_id}"
        )


def remaining(
    folder: JobFolder,
    tasks: Sequence[PlannedTask],
    agents: list[AgentRecord],
    *,
    rerun_errors: bool,
) -> Work:
    """An episode that an agent has worked is never sent again, unless *rerun_errors* says so."""
    work = Work(folder.job(), tasks, rescore_from=folder)
    revisions = [(agent.name, agent.revision) for agent in agents]
    for agent in work.job.agents:
        if (agent.name, agent.revision) not in revisions:
            raise InputError(
                f'Job {work.job.job_id} scored Agent "{agent.name}" as release {agent.version} at '
                f"{agent.url}. Put its agent.yaml back as it was, or run a new Job."
            )
    notes: dict[str, str | None] = {}
    for record in folder.records():
        trial = record.trial
        work.recorded.append(trial)
        if trial.status == "error" and record.verdicts:
            work.rescore.add(trial.trial_id)
        if trial.status != "error" or record.verdicts or (trial.episode_id and not rerun_errors):
            work.settled.add(trial.trial_id)
            continue
        notes |= {each.episode_id: each.note or trial.error for each in record.executions}
        if trial.episode_id or trial.rerun:
            work.reruns.add(trial.trial_id)
    for record in folder.unscored():
        trial = record.trial
        if trial.episode_id not in notes and trial.trial_id not in work.settled:
            work.unscored.append(record)
            work.settled.add(trial.trial_id)
    for trial_id, execution in folder.executions():
        if trial_id not in work.settled:
            note = notes.get(execution.episode_id, _INTERRUPTED)
            work.executions.setdefault(trial_id, []).append(evolve(execution, note=note))
    return work

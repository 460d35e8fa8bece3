"""Score stored episodes again, calling no agent."""

import asyncio
import contextlib
import itertools
import shutil

from attrs import evolve

from plural_runner.job.ledger import Ledger
from plural_runner.job.scoring import Scorer
from plural_runner.job.work import Work
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import TrialRecord
from plural_runner.results.writer import JobWriter

_AT_ONCE = 32


async def score_again(work: Work, scorer: Scorer, writer: JobWriter, ledger: Ledger) -> None:
    """Apply today's Verifiers to the Trials in `work.rescore`, from this folder or another."""
    source = work.rescore_from
    if source is None or not (work.rescore or work.unscored):
        return
    moving = source.path != writer.folder.path
    if moving and (states := source.path / "states").is_dir():
        await asyncio.to_thread(
            shutil.copytree, states, writer.folder.path / "states", dirs_exist_ok=True
        )
    tasks = {planned.task.name: planned for planned in work.tasks}
    records = itertools.chain(source.records(work.rescore), work.unscored)

    async def take_turns() -> None:
        for record in records:
            trace = None
            if moving:
                record, trace = _moved(record, source, writer.folder, work.job.job_id)
            # Only a whole episode goes to the Verifiers; any other keeps its result.
            if record.verdicts or record.trial.status == "completed":
                record = await scorer.score(record, tasks[record.trial.task])
            ledger.add(record, trace)

    async with asyncio.TaskGroup() as group:
        for _ in range(_AT_ONCE):
            group.create_task(take_turns())


def _moved(
    record: TrialRecord, source: JobFolder, target: JobFolder, job_id: str
) -> tuple[TrialRecord, bytes | None]:
    """Return *record* as a Trial of the new Job, and its trace if that is still to be written."""
    old_id = record.trial.trial_id
    new_id = f"{job_id}-{old_id.rpartition('-')[2]}"
    record = evolve(record, trial=evolve(record.trial, trial_id=new_id))
    if not record.has_trace:
        return record, None
    file = source.trace_file(old_id)
    # A Trial that reached its Verifiers is never sent again, so both Jobs can share one file.
    if record.verdicts:
        with contextlib.suppress(OSError):
            (shared := target.trace_file(new_id)).parent.mkdir(parents=True)
            shared.hardlink_to(file)
            return record, None
    return record, file.read_bytes() if file.is_file() else None

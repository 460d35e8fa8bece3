"""Play scripted episodes through a Job's own workers, rules and scoring, with no network."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import Any

from plural.protocol.messages import Finish
from plural_runner.definitions.reference import Reference
from plural_runner.definitions.task import Task
from plural_runner.definitions.verifier import Verifier
from plural_runner.episode.desk import Desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError
from plural_runner.episode.tokens import Mask
from plural_runner.job.execution import Executor
from plural_runner.job.judges import Judges
from plural_runner.job.plan import Exam, PlannedTask
from plural_runner.job.scoring import Scorer, States
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import Status, Trial, TrialRecord
from plural_runner.results.writer import JobWriter
from plural_runner.runtime import providers
from plural_runner.runtime.interface import Checked, DisplacedError, Host, RuntimeFaultError


class _Lenient(Judges):
    """Gives full marks in place of each judge, since a model costs money."""

    def __init__(self) -> None:
        pass

    async def check(self, verifier: Verifier, task: Task, answer: Any) -> Checked:
        return Checked(1, None, {}, "")


class Rehearsal:
    def __init__(self, executor: Executor, states: States, scorer: Scorer) -> None:
        self._executor, self._states, self._scorer = executor, states, scorer
        self._mask = Mask(())

    async def play(
        self, planned: PlannedTask, script: Reference, *, alone: bool = False
    ) -> TrialRecord:
        host = None
        try:
            host = await self._executor.open_apps(planned, alone=alone)
            record = await self._observe(planned, script, host)
        except DisplacedError as lost:
            if not alone:
                return await self.play(planned, script, alone=True)
            record = _failed(planned, f"The App failed: {lost}.")
        except RuntimeFaultError as fault:
            record = _failed(planned, str(fault))
        finally:
            if host:
                host.release()
        if record.trial.status != "completed":
            return record
        return await self._scorer.score(record, planned)

    async def _observe(
        self, planned: PlannedTask, script: Reference, host: Host | None
    ) -> TrialRecord:
        episode = LiveEpisode(
            "rehearsal",
            limits=planned.stage.environment.limits,
            actions=planned.stage.actions,
            files=planned.files,
            host=host,
            mask=self._mask,
            on_contact=lambda: None,
        )
        with contextlib.suppress(RefusalError):
            for name, arguments in script.actions:
                await episode.act(name, arguments)
        with contextlib.suppress(RefusalError):
            await episode.finish(Finish(response=script.answer))
        await episode.ended
        if episode.failure:
            raise episode.failure
        rules = episode.rules
        return TrialRecord(
            trial=_trial(planned, *rules.outcome(could_call_back=True, had_to_call_back=False)),
            executions=[],
            actions=rules.actions,
            answer=rules.answer,
            state=await self._states.keep(host, planned) if host else None,
        )


def _trial(planned: PlannedTask, status: Status, error: str | None) -> Trial:
    name = planned.task.name
    return Trial(
        trial_id=name, task=name, agent="", attempt=1, status=status, score=None, error=error
    )


def _failed(planned: PlannedTask, error: str) -> TrialRecord:
    return TrialRecord(trial=_trial(planned, "error", error), executions=[])


@contextlib.asynccontextmanager
async def rehearsing(exam: Exam, secrets: Collection[str]) -> AsyncIterator[Rehearsal]:
    """Raise `InputError` if a Runtime can't start. *secrets* are kept from the workers."""
    async with contextlib.AsyncExitStack() as stack:
        # Large States go through a folder on their way to the Verifiers.
        scratch = JobFolder(
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plural-")))
        )
        for file in (scratch.job_file, scratch.trials_file, scratch.executions_file):
            file.touch()
        states = States(stack.enter_context(contextlib.closing(JobWriter(scratch))))
        workers = {}
        for runtime, program in exam.programs.items():
            workers[runtime] = providers.start(
                runtime, program, secrets=secrets, log=scratch.workers_log
            )
            stack.push_async_callback(workers[runtime].stop)
        for each in workers.values():
            await each.ready()
        yield Rehearsal(
            Executor(Desk(), workers), states, Scorer(exam, workers, states, _Lenient())
        )

"""Run a Job's work: bring up what it needs, send every Trial, and take everything down again."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

from plural_runner.definitions.environment import Runtime
from plural_runner.episode.address import Address
from plural_runner.episode.desk import Desk
from plural_runner.job.entrants import Entrant
from plural_runner.job.execution import Contestant, Executor
from plural_runner.job.gateway import GatewayKeys
from plural_runner.job.judges import Judges
from plural_runner.job.ledger import Ledger
from plural_runner.job.link import Link
from plural_runner.job.options import Observer, Options
from plural_runner.job.pace import AgentStoppedError, Pace
from plural_runner.job.plan import Exam
from plural_runner.job.rescore import score_again
from plural_runner.job.scoring import Scorer, States
from plural_runner.job.trial import Services, TrialRun
from plural_runner.job.work import Work
from plural_runner.results import summary
from plural_runner.results.folder import JobFolder, JobStatus, in_plan_order
from plural_runner.results.writer import JobWriter, RecordError
from plural_runner.runtime import providers
from plural_runner.runtime.interface import Workers
from plural_runner.serving import allow_many_connections

# Trials whose episode is over may wait for their Verifiers, up to this many for each slot.
_UNSCORED_PER_SLOT = 8

_Part = Coroutine[Any, Any, None]


class Engine:
    """Use as `async with`, call `prepare`, and only then make the Job's folder and `run`."""

    def __init__(
        self,
        exam: Exam,
        entrants: Sequence[Entrant],
        options: Options,
        observer: Observer,
        judges: Judges,
    ) -> None:
        self._judges = judges
        # Set for a recorded Job: where gateway keys come from, and who follows its folder.
        self.gateway: GatewayKeys | None = None
        self.on_folder: Callable[[JobFolder], None] | None = None
        self._exam, self._entrants = exam, entrants
        self._options, self._observer = options, observer
        self._stack = contextlib.AsyncExitStack()
        self._desk, self._address = Desk(), Address(options.address)
        self.workers: dict[Runtime, Workers] = {}
        self._links: dict[str, Link] = {}

    async def __aenter__(self) -> "Engine":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def prepare(self, log: Path | None) -> None:
        """Raise `InputError` for anything that would fail every Trial."""
        allow_many_connections()
        address = self._address
        secrets = {entrant.secret_name for entrant in self._entrants} | self._judges.secret_names
        self._stack.push_async_callback(self._judges.close)
        workers = self.workers
        for runtime, program in self._exam.programs.items():
            workers[runtime] = providers.start(
                runtime, program, secrets=secrets, log=log, override=self._options.runtime
            )
            self._stack.push_async_callback(workers[runtime].stop)
        address.open(self._desk)
        self._stack.push_async_callback(address.close)
        for entrant in self._entrants:
            link = self._links[entrant.agent.name] = entrant.link(
                self._options, address, self._desk
            )
            self._stack.push_async_callback(link.close)
        for each in workers.values():
            await each.ready()

    async def run(self, work: Work, writer: JobWriter) -> summary.JobResult:
        ledger = Ledger(writer, self._observer, work.recorded)
        states = States(writer)
        scorer = Scorer(self._exam, self.workers, states, self._judges)
        services = Services(
            Executor(self._desk, self.workers, self.gateway),
            scorer,
            states,
            ledger,
            self._options.retries,
        )
        if self.on_folder:
            self.on_folder(writer.folder)
        self._observer.began(
            writer.folder, work.job, len(work.settled - work.rescore) - len(work.unscored)
        )
        parts = [self._send_all(entrant, work, services, ledger) for entrant in self._entrants]
        try:
            await _together(
                [score_again(work, scorer, writer, ledger), *parts],
                beside=[ledger.keep_reporting(), self._address.watch()],
            )
        finally:
            with contextlib.suppress(RecordError):
                ledger.report_the_rest()
            trials = in_plan_order(list(ledger.trials.values()))
            status: JobStatus = (
                "completed" if len(trials) == work.job.trial_count else "interrupted"
            )
            tasks = [planned.record for planned in work.tasks]
            result = summary.summarize(work.job, tasks, trials, writer.folder.path, status)
            # Without the folder's own path, since the folder may move.
            writer.summary({**result.overview(), "directory": None})
        writer.all_ended()
        return result

    async def _send_all(
        self, entrant: Entrant, work: Work, services: Services, ledger: Ledger
    ) -> None:
        name, options = entrant.agent.name, self._options
        pace = Pace(
            options.concurrency,
            options.rate,
            lambda reason: ledger.warn(f'Agent "{name}" is stopped. {reason}'),
        )
        self._stack.callback(pace.close)
        agent = Contestant(entrant.record, self._links[name], pace, entrant.mask, ledger.warn)
        position = [each.name for each in work.job.agents].index(name)
        unfinished = asyncio.Semaphore(options.concurrency * _UNSCORED_PER_SLOT)

        async def see_through(run: TrialRun) -> None:
            try:
                ledger.add(*await run.run())
            except RecordError:
                raise
            except Exception as error:
                ledger.add(run.failed(f"Plural failed while running this Trial: {error!r}"))
            finally:
                unfinished.release()

        async with asyncio.TaskGroup() as trials:
            for trial_id, planned, attempt in work.to_send(position):
                run = TrialRun(
                    services,
                    agent,
                    planned,
                    trial_id=trial_id,
                    attempt=attempt,
                    earlier=work.executions.get(trial_id) or [],
                    rerun=trial_id in work.reruns,
                )
                await unfinished.acquire()
                try:
                    await pace.take_slot()
                except AgentStoppedError as stop:
                    ledger.add(run.failed(str(stop)))
                    unfinished.release()
                    # There may be a great many, and other Agents' episodes are running.
                    await asyncio.sleep(0)
                else:
                    trials.create_task(see_through(run))


async def _together(parts: list[_Part], *, beside: list[_Part]) -> None:
    """Run *parts* to their end, and others *beside* them. The first failure stops them all."""
    try:
        async with asyncio.TaskGroup() as group:
            companions = [group.create_task(each) for each in beside]
            await asyncio.wait([group.create_task(part) for part in parts])
            for companion in companions:
                companion.cancel()
    except BaseExceptionGroup as failures:
        first: BaseException = failures
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from None

"""`Job`: the way in from Python, and what the command line calls."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from attrs import evolve

from plural.protocol.errors import FieldError, InputError
from plural_runner.blocking import run_blocking
from plural_runner.definitions import fields, root
from plural_runner.definitions.agent import Agent
from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.episode.address import Address, AddressOptions
from plural_runner.job import work as job_work
from plural_runner.job.engine import Engine
from plural_runner.job.entrants import Entrant, enter
from plural_runner.job.judges import Judges
from plural_runner.job.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_RETRIES,
    Observer,
    Options,
    Transport,
)
from plural_runner.job.plan import Exam
from plural_runner.project.secrets import Secrets
from plural_runner.results import writer
from plural_runner.results.folder import JobFolder, Jobs
from plural_runner.results.records import JobRecord
from plural_runner.results.summary import JobResult
from plural_runner.runtime.worker import WORKER_VARIABLE

FilePath = str | os.PathLike[str]


class Job:
    """Score *agents* on a Task or Benchmark, recording under the project's `.plural/jobs`.

    Args:
        exam: The Task or Benchmark, or the name of one of the project's.
        agents: Agents, or the names of the project's.
        attempts: Trials for each Task and Agent.
        concurrency: Open episodes for each Agent.
        rate: Starts a second for each Agent.
        retries: Further starts for a Trial whose start failed in passing.
        limit: Run only the first so many Tasks.
        tags: Run only the Tasks that have one of these.
        runtime: Where Apps and Verifiers run instead, unless their Environment is a sandbox.

    The other options are those of `plural run`.
    """

    def __init__(
        self,
        exam: Task | Benchmark | str,
        *,
        agents: Iterable[Agent | str] = (),
        attempts: int = 1,
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
        retries: int = DEFAULT_RETRIES,
        limit: int | None = None,
        tags: Iterable[str] = (),
        transport: Transport = "auto",
        listen: str | None = None,
        public_url: str | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        tls_self_signed: bool = False,
        runtime: Runtime | None = None,
        record: bool = False,
        observer: Observer | None = None,
    ) -> None:
        exam = _named(exam) if isinstance(exam, str) else exam
        if not isinstance(exam, Task | Benchmark):
            raise InputError("A Job takes a Task or a Benchmark. Put several Tasks in a Benchmark.")
        for name, count in (("attempts", attempts), ("limit", 1 if limit is None else limit)):
            if not isinstance(count, int) or count < 1:
                raise FieldError("must be a whole number from 1.", (name,))
        self.exam, self._root = exam, root.project_root()
        self._agents = [_agent(each, self._root) for each in fields.listed(agents)]
        if twice := fields.repeated(agent.name for agent in self._agents):
            raise InputError(f'Agent "{twice}" is given twice. For more Trials, raise attempts.')
        self._attempts, self._limit, self._tags = attempts, limit, fields.tags(tags)
        self._record, self._observer = record, observer or Observer()
        address = AddressOptions(
            listen=listen,
            public_url=public_url,
            tls_cert=Path(tls_cert) if tls_cert else None,
            tls_key=Path(tls_key) if tls_key else None,
            tls_self_signed=tls_self_signed,
        )
        self._options = Options(
            concurrency=concurrency,
            rate=rate,
            retries=retries,
            transport=transport,
            address=address,
            runtime=runtime,
        )

    def run(self) -> JobResult:
        """Run every Trial. This also works where an event loop is running, as in a notebook."""
        return run_blocking(self.run_async)

    def resume(self, job: FilePath, *, rerun_errors: bool = False) -> JobResult:
        """Finish the Job with this id or folder, whose Tasks and Agents must be unchanged."""
        return run_blocking(lambda: self.resume_async(job, rerun_errors=rerun_errors))

    def rescore(self, job: FilePath) -> JobResult:
        """Apply today's Verifiers to the episodes of *job*, as a new Job. No agent is called."""
        return run_blocking(lambda: self.rescore_async(job))

    def plan(self) -> JobRecord:
        """Check all that `run` would before its first start, and send nothing."""
        Address(self._options.address)
        entrants, exam = self._entrants(), self._read_exam()
        Judges(exam, Secrets(self._root).get)
        return self._new_work(exam, entrants).job

    async def run_async(self) -> JobResult:
        entrants, exam = self._entrants(), self._read_exam()
        return await self._run_new(exam, entrants, self._new_work(exam, entrants))

    async def resume_async(self, job: FilePath, *, rerun_errors: bool = False) -> JobResult:
        entrants, exam, folder = self._entrants(), self._read_exam(), self._folder(job)
        stored = folder.job()
        if stored.rescored_from:
            job_work.check_rescore_is_whole(folder, stored.rescored_from, Jobs(self._root))
        tasks = job_work.same_tasks(exam, folder, scoring_may_differ=False)
        entrants = [each for each in entrants if each.agent.name in {a.name for a in stored.agents}]
        agents = [entrant.record for entrant in entrants]
        async with self._engine(exam, entrants) as engine:
            with contextlib.closing(writer.JobWriter(folder)) as writing:
                work = job_work.remaining(folder, tasks, agents, rerun_errors=rerun_errors)
                await engine.prepare(folder.workers_log)
                return await engine.run(work, writing)

    async def rescore_async(self, job: FilePath) -> JobResult:
        exam, source = self._read_exam(), self._folder(job)
        stored, trials = source.job(), source.trials()
        if source.status(stored, len(trials)) == "running":
            raise InputError(f"Job {stored.job_id} is still running. Let it end first.")
        tasks = job_work.same_tasks(exam, source, scoring_may_differ=True)
        record = job_work.new_record(exam, tasks, stored.agents, stored.attempts, self._options)
        work = job_work.Work(
            evolve(record, rescored_from=stored.job_id, first_job=stored.ran_as),
            tasks,
            rescore_from=source,
            rescore=(ended := {trial.trial_id for trial in trials}),
            unscored=[each for each in source.unscored() if each.trial.trial_id not in ended],
        )
        return await self._run_new(exam, [], work)

    async def _run_new(self, exam: Exam, entrants: list[Entrant], work: job_work.Work) -> JobResult:
        folder = JobFolder(Jobs(self._root).path / work.job.job_id)
        async with self._engine(exam, entrants) as engine:
            with writer.reserved(folder):
                await engine.prepare(folder.workers_log)
                writer.create(folder, work.job, (planned.record for planned in work.tasks))
            with contextlib.closing(writer.JobWriter(folder)) as writing:
                return await engine.run(work, writing)

    @contextlib.asynccontextmanager
    async def _engine(self, exam: Exam, entrants: list[Entrant]) -> AsyncIterator[Engine]:
        judges, observer = Judges(exam, Secrets(self._root).get), self._observer
        async with contextlib.AsyncExitStack() as stack:
            engine = Engine(exam, entrants, self._options, observer, judges)
            if self._record:
                from plural_runner.hub.gateway.grants import HubGateway
                from plural_runner.hub.recorder import Recorder

                recorder = Recorder(observer.warn)
                stack.callback(lambda: observer.recorded(recorder.recorded))
                await stack.enter_async_context(recorder)
                engine.on_folder = recorder.follow
                if entrants:
                    gateway = HubGateway(recorder.client, observer.warn)
                    engine.gateway = await stack.enter_async_context(gateway)
            yield await stack.enter_async_context(engine)

    def _new_work(self, exam: Exam, entrants: list[Entrant]) -> job_work.Work:
        tasks = exam.select(tags=self._tags, limit=self._limit)
        agents = [entrant.record for entrant in entrants]
        return job_work.Work(
            job_work.new_record(exam, tasks, agents, self._attempts, self._options), tasks
        )

    def _read_exam(self) -> Exam:
        if os.environ.get(WORKER_VARIABLE):
            raise InputError(
                "A module with Apps or Verifiers starts a Job when it is imported. "
                'Put that call under `if __name__ == "__main__":`.'
            )
        return Exam(self.exam)

    def _entrants(self) -> list[Entrant]:
        if not self._agents:
            raise InputError("A Job needs an Agent. Give it agents=[…].")
        return [enter(agent, Secrets(self._root).get) for agent in self._agents]

    def _folder(self, job: FilePath) -> JobFolder:
        return Jobs(self._root).find(os.fspath(job))


def _named(name: str) -> Task | Benchmark:
    from plural_runner.project.loader import Project

    project = Project()
    return project.benchmark(name) if name in project.benchmark_names() else project.task(name)


def _agent(given: Agent | str, project_root: Path) -> Agent:
    if isinstance(given, Agent):
        return given
    from plural_runner.project.agents import load_agent

    return load_agent(project_root, given)

"""Pick, from a project's Jobs, the sheets that a leaderboard or a comparison is about."""

from collections.abc import Callable, Sequence
from functools import cached_property

from plural.protocol.errors import InputError
from plural.protocol.text import one_line, suggest
from plural_runner.results.comparison import Comparison, compare
from plural_runner.results.folder import JobFolder, Jobs
from plural_runner.results.records import AgentRecord, JobRecord
from plural_runner.results.sheets import Sheet, pool, sheets


def read_sheets(folder: JobFolder) -> list[Sheet]:
    return sheets(folder.job(), folder.tasks(), folder.trials())


def agent_sheet(choices: Sequence[Sheet], name: str) -> Sheet:
    """Return the sheet of one Job's Agent *name*."""
    by_name = {sheet.agent.name: sheet for sheet in choices}
    if name not in by_name:
        job_id = choices[0].jobs[0].job_id
        raise InputError(f'Job {job_id} has no Agent "{one_line(name)}". {suggest(name, by_name)}')
    return by_name[name]


class History:
    def __init__(self, jobs: Jobs, warn: Callable[[str], None]) -> None:
        self._jobs, self._warn = jobs, warn
        self._pools: dict[str, list[Sheet]] = {}

    @cached_property
    def _plans(self) -> dict[JobFolder, JobRecord]:
        plans = {}
        for folder in self._jobs.newest_first():
            try:
                plans[folder] = folder.job()
            except InputError as error:
                self._warn(f"Left out: {error}")
        return dict(sorted(plans.items(), key=lambda item: item[1].job_id, reverse=True))

    def exams(self, name: str | None = None) -> dict[str, list[JobRecord]]:
        """Return the Jobs of each form that the Benchmark *name* has had, newest first."""
        exams: dict[str, list[JobRecord]] = {
            job.exam_hash: [] for job in self._plans.values() if name in (None, job.name)
        }
        if name is not None and not exams:
            names = {job.name: job for job in self._plans.values()}
            raise InputError(
                f'No Job in {self._jobs.path} ran "{one_line(name)}". {suggest(name, names)}'
            )
        for job in self._plans.values():
            if job.exam_hash in exams:
                exams[job.exam_hash].append(job)
        return exams

    def exam(self, name: str, start: str = "") -> str:
        """Return the newest hash of the Benchmark *name* that has this *start*."""
        exams = self.exams(name)
        for exam in exams:
            if exam.startswith(start):
                return exam
        known = suggest(start, [exam[:12] for exam in exams])
        raise InputError(f'"{name}" has had no exam "{one_line(start)}". {known}')

    def pooled(self, exam: str) -> list[Sheet]:
        if exam not in self._pools:
            folders = [folder for folder, job in self._plans.items() if job.exam_hash == exam]
            self._pools[exam] = pool(sheet for folder in folders for sheet in read_sheets(folder))
        return self._pools[exam]

    def compare(self, a: str, b: str, benchmark: str | None = None) -> list[Comparison]:
        """Each side is AGENT, AGENT@VERSION, JOB or JOB:AGENT."""
        named = [side for side in (a, b) if self._is_agent(side)]
        in_jobs = {side: self._in_job(side) for side in (a, b) if side not in named}
        if named:
            exam = self._shared_exam(named, benchmark, list(in_jobs.values()))
        ours, theirs = (in_jobs.get(side) or [self._revision(side, exam)] for side in (a, b))
        pairs = [(x, y) for x in ours for y in theirs if x.agent.name == y.agent.name]
        if len(ours) == len(theirs) == 1:
            pairs = [(ours[0], theirs[0])]
        if not pairs:
            raise InputError(
                f'"{a}" and "{b}" have no Agent\'s name in common. Name one of each, as JOB:AGENT.'
            )
        found = [comparison for pair in pairs if (comparison := compare(*pair))]
        if not found:
            raise InputError(
                f'"{a}" and "{b}" have no unchanged Task in common. If only keys or Verifiers '
                "differ, rescore the older with: plural job rescore JOB"
            )
        compared = {side.agent_name for each in found for side in (each.a, each.b)}
        if rest := sorted({sheet.agent.name for sheet in (*ours, *theirs)} - compared):
            self._warn(f"Left out, with nothing to pair on the other side: {', '.join(rest)}")
        return found

    def _is_agent(self, reference: str) -> bool:
        agents = {agent for job in self._plans.values() for agent in job.agents}
        if any(_means(reference, agent) for agent in agents):
            return True
        if any(reference.startswith(f"{agent.name}@") for agent in agents):
            labels = sorted(f"{agent.name}@{agent.version}" for agent in agents)
            raise InputError(f'No Job ran "{one_line(reference)}". {suggest(reference, labels)}')
        return False

    def _in_job(self, reference: str) -> list[Sheet]:
        job, colon, agent = reference.rpartition(":")
        try:
            folder = self._jobs.find(job if colon else reference)
        except InputError:
            if colon or "/" in reference or reference[:1].isdigit():
                raise
            names = sorted({each.name for job in self._plans.values() for each in job.agents})
            raise InputError(
                f'"{one_line(reference)}" is neither a Job nor an Agent that one has scored. '
                f"{suggest(reference, names)}"
            ) from None
        found = read_sheets(folder)
        return [agent_sheet(found, agent)] if colon else found

    def _shared_exam(self, agents: list[str], name: str | None, others: list[list[Sheet]]) -> str:
        for exam, jobs in self.exams(name).items():
            sat = {agent for job in jobs for agent in job.agents}
            if all(other[0].jobs[0].exam_hash == exam for other in others) and all(
                any(_means(reference, agent) for agent in sat) for reference in agents
            ):
                return exam
        raise InputError(
            "The two have never run the same exam. Run both on one Benchmark, or compare two "
            "Jobs, which pairs the Tasks that they share."
        )

    def _revision(self, reference: str, exam: str) -> Sheet:
        return next(sheet for sheet in self.pooled(exam) if _means(reference, sheet.agent))


def _means(reference: str, agent: AgentRecord) -> bool:
    name, at, release = reference.partition("@")
    return name == agent.name and (not at or release in (agent.version, agent.revision))

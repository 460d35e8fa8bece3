"""Load all of a project, then look at each Task that loaded."""

import asyncio
import functools
from collections.abc import Callable
from pathlib import Path

import uvloop

from plural.protocol.errors import InputError
from plural_runner.blocking import rare_collections
from plural_runner.definitions.root import inside
from plural_runner.definitions.task import Task
from plural_runner.job.entrants import SecretLookup, enter
from plural_runner.job.judges import Judges
from plural_runner.job.plan import Exam, PlannedTask
from plural_runner.project.agents import agent_names, load_agent
from plural_runner.project.loader import Project
from plural_runner.project.problems import Problems
from plural_runner.project.secrets import Secrets
from plural_runner.project.validation.leaks import leaks
from plural_runner.project.validation.probes import Found, is_plainly_sound, probe
from plural_runner.project.validation.rehearsal import rehearsing
from plural_runner.project.validation.report import Report

_TASKS_AT_ONCE = 16


def validate(root: Path, only: tuple[str, str] | None = None, *, evidence: bool) -> Report:
    """Check the project, or its Agents and *only* one ("task" or "benchmark", name)."""
    report, problems = Report(), Problems()
    with inside(root), rare_collections():
        tasks = _load(Project(root, tolerated=problems), only, problems, report)
        agents = problems.each(functools.partial(load_agent, root), agent_names(root))
        report.counts["agents"] = len(agents)
        secrets = _SecretUsers(root, problems, report)
        for agent in agents:
            secrets.attempt(functools.partial(enter, agent))
        if exam := _plan(tasks, problems):
            secrets.attempt(functools.partial(Judges, exam))
            with problems.caught():
                uvloop.run(_examine(exam, secrets.names, report, evidence))
    if not tasks and not problems.found:
        problems.add(InputError(f"{root} has no Tasks. Add one: plural task init NAME"))
    for message in problems.found:
        report.add("error", "invalid", message)
    return report


def _load(
    project: Project, only: tuple[str, str] | None, problems: Problems, report: Report
) -> list[Task]:
    if only:
        names = {"task": [], "benchmark": [], only[0]: [only[1]]}
    else:
        names = {"task": project.task_names(), "benchmark": project.benchmark_names()}
        problems.each(lambda name: project.environment(name).actions, project.environment_names())
        problems.each(project.verifiers.load, project.verifiers.names)
    tasks = problems.each(project.task, names["task"])
    benchmarks = problems.each(project.benchmark, names["benchmark"])
    tasks = list(dict.fromkeys([*tasks, *(task for each in benchmarks for task in each.tasks)]))
    references = sum(task.reference is not None for task in tasks)
    report.counts |= {"tasks": len(tasks), "references": references, "benchmarks": len(benchmarks)}
    return tasks


def _plan(tasks: list[Task], problems: Problems) -> Exam | None:
    """One Task at a time, since any may fail, and those of two Benchmarks may share a name."""
    exam = None
    for task in tasks:
        with problems.caught():
            if exam:
                exam.tasks.append(exam.plan(task))
            else:
                exam = Exam(task)
    return exam


class _SecretUsers:
    """A secret that isn't set is only a warning, since it may be set where the Job runs."""

    def __init__(self, root: Path, problems: Problems, report: Report) -> None:
        self._secrets, self._problems, self._report = Secrets(root), problems, report
        self.names: set[str] = set()

    def attempt(self, use: Callable[[SecretLookup], object]) -> None:
        asked: dict[str, str | None] = {}
        try:
            use(lambda name: asked.setdefault(name, self._secrets.get(name)))
        except InputError as error:
            if all(asked.values()):
                self._problems.add(error)
            else:
                self._report.add("warning", "secret_not_set", str(error))
        self.names.update(asked)


async def _examine(exam: Exam, secrets: set[str], report: Report, evidence: bool) -> None:
    for planned in exam.tasks:
        for place in leaks(planned):
            message = f"The answer key appears in the Task's {place}, which the agent is sent."
            report.add("warning", "key_leak", message, planned.task.name)
    waiting = iter([each for each in exam.tasks if not is_plainly_sound(each.task)])
    found: dict[PlannedTask, list[Found]] = {}
    async with rehearsing(exam, secrets) as rehearsal:

        async def work() -> None:
            for planned in waiting:
                if problems := await probe(rehearsal, planned, evidence=evidence):
                    found[planned] = problems

        await asyncio.gather(*(work() for _ in range(_TASKS_AT_ONCE)))
    for planned in exam.tasks:
        for problem in found.get(planned, ()):
            report.add(*problem, planned.task.name)

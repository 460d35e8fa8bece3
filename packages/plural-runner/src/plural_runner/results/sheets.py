"""One Agent's scores by Task: the compact form that ranking, comparing and gating work from."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from attrs import frozen

from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.results import formulas
from plural_runner.results.formulas import Interval
from plural_runner.results.records import AgentRecord, JobRecord, TaskRecord, Trial

# A Trial's score, episode id, seconds and self-reported cost.
Mark = tuple[float | None, str | None, float | None, float | None]
UNSCORED: Mark = (None, None, None, None)
# A Task's score for each attempt. None is an attempt with no score.
Scores = tuple[float | None, ...]


@frozen(kw_only=True)
class Estimate:
    """
    Attributes:
        count: The Trials planned, whether or not they ran.
        coverage: The share of those that have a score.
        mean_score: Over the scored Trials, averaged within each Task first.
        mean_floor: The mean with every unscored Trial as 0.
        interval: 95%, around `mean_score`.
    """

    tasks: int
    count: int
    coverage: float
    mean_score: float | None
    mean_floor: float
    interval: Interval | None


@frozen(kw_only=True)
class Latency:
    """The seconds that scored episodes took."""

    mean: float
    median: float
    p95: float


@frozen(kw_only=True, eq=False, slots=False)
class Sheet:
    """
    Attributes:
        jobs: Where the Trials come from, oldest first. All ran the same exam.
        attempts: A Task with fewer marks than this lacks a score for the rest.
        names: Each Task's name, by its hash.
        marks: The recorded Trials of each planned Task, by its hash.
    """

    agent: AgentRecord
    jobs: list[JobRecord]
    attempts: int
    names: Mapping[str, str]
    marks: Mapping[str, Sequence[Mark]]

    @property
    def label(self) -> str:
        return f"{self.agent.name}@{self.agent.version}"

    @cached_property
    def scores(self) -> dict[str, Scores]:
        # Most Tasks have the same few outcomes, so they share a tuple and are worked out once.
        shared: dict[Scores, Scores] = {}
        scores = {}
        for task, marks in self.marks.items():
            row = tuple([each[0] for each in marks]) + (None,) * (self.attempts - len(marks))
            scores[task] = shared.setdefault(row, row)
        return scores

    @cached_property
    def outcomes(self) -> Counter[Scores]:
        return Counter(self.scores.values())

    @cached_property
    def floors(self) -> dict[str, float]:
        floors = {scores: floor(scores) for scores in self.outcomes}
        return {task: floors[scores] for task, scores in self.scores.items()}

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.outcomes)

    @cached_property
    def latency(self) -> Latency | None:
        marks = (each for row in self.marks.values() for each in row)
        times = sorted([s for score, _, s, _ in marks if score is not None and s is not None])
        if not times:
            return None
        return Latency(
            mean=math.fsum(times) / len(times),
            median=formulas.quantile(times, 0.5),
            p95=formulas.quantile(times, 0.95),
        )

    @cached_property
    def cost_per_trial(self) -> float | None:
        """Over the Trials whose trace gave a cost."""
        costs = [cost for row in self.marks.values() for _, _, _, cost in row if cost is not None]
        return math.fsum(costs) / len(costs) if costs else None


def floor(scores: Scores) -> float:
    return math.fsum(filter(None, scores)) / len(scores)


def estimate(outcomes: Mapping[Scores, int]) -> Estimate:
    """Sum up Tasks, given how many had each outcome."""
    means: dict[float, int] = {}
    floors = []
    planned = scored = 0
    for scores, tasks in outcomes.items():
        total, known = math.fsum(filter(None, scores)), len(scores) - scores.count(None)
        planned += len(scores) * tasks
        scored += known * tasks
        floors.append(total / len(scores) * tasks)
        if known:
            means[total / known] = means.get(total / known, 0) + tasks
    mean_score = formulas.mean(means) if means else None
    return Estimate(
        tasks=sum(outcomes.values()),
        count=planned,
        coverage=scored / planned,
        mean_score=mean_score,
        mean_floor=(scored == planned and mean_score) or math.fsum(floors) / sum(outcomes.values()),
        interval=formulas.mean_interval(means) if means else None,
    )


def pass_rates(outcomes: Mapping[Scores, int]) -> tuple[dict[str, float], dict[str, float]]:
    """Return pass@k and pass^k by k. Only a full score passes, so an unscored Trial doesn't."""
    tallies: Counter[tuple[int, int]] = Counter()
    for scores, tasks in outcomes.items():
        tallies[len(scores), sum(map(formulas.is_pass, scores))] += tasks
    some, every = (
        {str(k): rate for k, rate in enumerate(rates, 1)} for rates in formulas.pass_rates(tallies)
    )
    return some, every


def place(result: Estimate, field: Iterable[Estimate]) -> int | None:
    """Rank *result* among the fully scored. Equal means share a rank."""
    if result.coverage < 1:
        return None
    to_beat = result.mean_floor + formulas.ROUNDING
    return 1 + sum(each.coverage == 1 and each.mean_floor > to_beat for each in field)


def mark(trial: Trial) -> Mark:
    cost = trial.usage.cost_usd if trial.usage else None
    return trial.score, trial.episode_id, trial.seconds, cost


def not_in_plan(trial: Trial) -> InputError:
    return InputError(
        f'Trial "{one_line(trial.trial_id)}" isn\'t in the plan of its Job. '
        "Restore the Job's folder from a copy."
    )


def sheets(job: JobRecord, tasks: Sequence[TaskRecord], trials: Iterable[Trial]) -> list[Sheet]:
    """Return a sheet for each of the Job's Agents."""
    names = {task.hash: task.name for task in tasks}
    hashes = {task.name: task.hash for task in tasks}
    marks: dict[str, dict[str, list[Mark]]] = {
        agent.name: {task: [] for task in names} for agent in job.agents
    }
    for trial in trials:
        try:
            marks[trial.agent][hashes[trial.task]].append(mark(trial))
        except KeyError:
            raise not_in_plan(trial) from None
    return [
        Sheet(agent=agent, jobs=[job], attempts=job.attempts, names=names, marks=marks[agent.name])
        for agent in job.agents
    ]


def pool(runs: Iterable[Sheet]) -> list[Sheet]:
    """Join the *runs* of one exam into a sheet for each Agent revision, the last to run first."""
    revisions: dict[tuple[str, str], list[Sheet]] = {}
    for run in sorted(runs, key=lambda run: run.jobs[-1].job_id):
        revisions.setdefault((run.agent.name, run.agent.revision), []).append(run)
    return sorted(map(_pooled, revisions.values()), key=last_run, reverse=True)


def last_run(sheet: Sheet) -> str:
    """Name the last Job that called the Agent: rescoring a release doesn't make it the newest."""
    return max(job.ran_as for job in sheet.jobs)


def _pooled(runs: list[Sheet]) -> Sheet:
    names = {task: name for run in runs for task, name in run.names.items()}
    rows: dict[str, list[Sequence[Mark]]] = {task: [] for task in names}
    for run in runs:
        # A run that scored nothing, as with a wrong key, mustn't ask later ones for more attempts.
        kept = None if len(runs) == 1 or run.estimate.coverage else 1
        for task, marks in run.marks.items():
            rows[task].append(marks[:kept])
    return Sheet(
        agent=runs[-1].agent,
        jobs=[job for run in runs for job in run.jobs],
        attempts=1,
        names=names,
        marks={task: row[0] if len(row) == 1 else _joined(row) for task, row in rows.items()},
    )


def _joined(runs: list[Sequence[Mark]]) -> list[Mark]:
    """Keep each scored episode of a Task once, with its latest score.

    A Trial with no score stays until another run's episode makes up for it, as a resume would.
    """
    scored = {
        each[1] or (number, attempt): each
        for number, marks in enumerate(runs)
        for attempt, each in enumerate(marks)
        if each[0] is not None
    }
    missing = max(map(len, runs)) - len(scored)
    return [*scored.values(), *[UNSCORED] * missing]

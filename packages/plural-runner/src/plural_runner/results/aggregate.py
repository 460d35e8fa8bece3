"""Each Agent's results in one Job."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from plural_runner.results.formulas import Interval
from plural_runner.results.records import GatewayUsage, JobRecord, TaskRecord, Trial
from plural_runner.results.sheets import (
    Estimate,
    Latency,
    Scores,
    Sheet,
    estimate,
    pass_rates,
    place,
    sheets,
)


@frozen(kw_only=True)
class SelfReported:
    """Totals from the agent's own traces, which Plural can't check. `trials` gave any figure."""

    trials: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cost_usd: float | None
    cost_usd_per_trial: float | None


@frozen(kw_only=True)
class Totals:
    """What a Job and a leaderboard both say of an Agent. `Estimate` describes the means."""

    agent_name: str
    model: str
    version: str
    url: str
    revision: str
    external: bool
    count: int
    coverage: float
    mean_score: float | None
    mean_floor: float
    interval: Interval | None
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    rank: int | None
    latency: Latency | None


@frozen(kw_only=True)
class Aggregate(Totals):
    self_reported: SelfReported | None
    gateway: GatewayUsage | None
    by_tag: dict[str, Estimate]
    metrics: dict[str, float]


def totals(
    sheet: Sheet, outcomes: Mapping[Scores, int], result: Estimate, field: Iterable[Estimate]
) -> dict[str, Any]:
    """Return the fields of `Totals`. *result* is the estimate of *outcomes*."""
    agent = sheet.agent
    pass_at_k, pass_hat_k = pass_rates(outcomes)
    return {
        "agent_name": agent.name,
        "model": agent.model,
        "version": agent.version,
        "url": agent.url,
        "revision": agent.revision,
        "external": agent.external,
        "count": result.count,
        "coverage": result.coverage,
        "mean_score": result.mean_score,
        "mean_floor": result.mean_floor,
        "interval": result.interval,
        "pass_at_k": pass_at_k,
        "pass_hat_k": pass_hat_k,
        "rank": place(result, field),
        "latency": sheet.latency,
    }


def aggregates(
    job: JobRecord, tasks: Sequence[TaskRecord], trials: Sequence[Trial]
) -> list[Aggregate]:
    """Return one for each Agent, best first."""
    own: dict[str, list[Trial]] = {agent.name: [] for agent in job.agents}
    for trial in trials:
        own[trial.agent].append(trial)
    field = sheets(job, tasks, trials)
    found = [_aggregate(sheet, field, tasks, own[sheet.agent.name]) for sheet in field]
    return sorted(found, key=lambda each: (each.rank is None, -each.mean_floor))


def _aggregate(
    sheet: Sheet, field: list[Sheet], tasks: Sequence[TaskRecord], trials: list[Trial]
) -> Aggregate:
    metered = [trial.gateway for trial in trials if trial.gateway]
    return Aggregate(
        **totals(sheet, sheet.outcomes, sheet.estimate, (each.estimate for each in field)),
        self_reported=_self_reported(sheet, trials),
        gateway=sum(metered, GatewayUsage()) if metered else None,
        by_tag=_by_tag(sheet, tasks),
        metrics=_metrics(trials),
    )


def _self_reported(sheet: Sheet, trials: list[Trial]) -> SelfReported | None:
    usages = [trial.usage for trial in trials if trial.usage]
    if not usages:
        return None
    prompt = [each.prompt_tokens for each in usages if each.prompt_tokens is not None]
    completion = [each.completion_tokens for each in usages if each.completion_tokens is not None]
    costs = [each.cost_usd for each in usages if each.cost_usd is not None]
    return SelfReported(
        trials=len(usages),
        prompt_tokens=sum(prompt) if prompt else None,
        completion_tokens=sum(completion) if completion else None,
        cost_usd=math.fsum(costs) if costs else None,
        cost_usd_per_trial=sheet.cost_per_trial,
    )


def _by_tag(sheet: Sheet, tasks: Sequence[TaskRecord]) -> dict[str, Estimate]:
    tagged: defaultdict[str, list[Scores]] = defaultdict(list)
    for task in tasks:
        if task.tags:
            for tag in set(task.tags):
                tagged[tag].append(sheet.scores[task.hash])
    return {tag: estimate(Counter(tagged[tag])) for tag in sorted(tagged)}


def _metrics(trials: list[Trial]) -> dict[str, float]:
    """Average each Verifier metric within a Task, then over the Tasks that have it."""
    values: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
    for trial in trials:
        if trial.metrics:
            for name, value in trial.metrics.items():
                values[name].setdefault(trial.task, []).append(value)
    return {name: _mean(list(map(_mean, values[name].values()))) for name in sorted(values)}


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)

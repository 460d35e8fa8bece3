"""Rank Agent revisions on one exam, across Jobs."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from plural_runner.results import formulas
from plural_runner.results.comparison import paired, significance
from plural_runner.results.formulas import Interval
from plural_runner.results.sheets import Latency, Scores, Sheet, estimate, pass_rates, place


@frozen(kw_only=True)
class Standing:
    """One revision's pooled runs, measured against the whole exam.

    Attributes:
        tasks: How many of the exam's Tasks its Jobs took on. Each of the rest counts as one
            unscored Trial, so no part of an exam earns a rank.
        self_reported_cost_usd: For one Trial.
        tied_with_next: Whether the exam can't tell it from the next ranked revision.
    """

    agent_name: str
    model: str
    version: str
    url: str
    revision: str
    external: bool
    jobs: list[str]
    tasks: int
    count: int
    coverage: float
    mean_score: float | None
    mean_floor: float
    interval: Interval | None
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    latency: Latency | None
    self_reported_cost_usd: float | None
    rank: int | None
    p_vs_next: float | None
    tied_with_next: bool


def rank(pooled: Sequence[Sheet]) -> list[Standing]:
    """Order what `sheets.pool` returned, best first."""
    results = {sheet: estimate(_whole_exam(sheet)) for sheet in pooled}
    order = sorted(pooled, key=lambda each: (results[each].coverage < 1, -results[each].mean_floor))
    standings = []
    for sheet, below in zip(order, [*order[1:], None], strict=False):
        agent, result, p = sheet.agent, results[sheet], None
        if below and results[below].coverage == 1:
            p, _ = significance(paired(sheet, below, list(sheet.marks)))
        pass_at_k, pass_hat_k = pass_rates(_whole_exam(sheet))
        standings.append(
            Standing(
                agent_name=agent.name,
                model=agent.model,
                version=agent.version,
                url=agent.url,
                revision=agent.revision,
                external=agent.external,
                jobs=[job.job_id for job in sheet.jobs],
                tasks=len(sheet.marks),
                count=result.count,
                coverage=result.coverage,
                mean_score=result.mean_score,
                mean_floor=result.mean_floor,
                interval=result.interval,
                pass_at_k=pass_at_k,
                pass_hat_k=pass_hat_k,
                latency=sheet.latency,
                self_reported_cost_usd=sheet.cost_per_trial,
                rank=place(result, results.values()),
                p_vs_next=p,
                tied_with_next=p is not None and p >= formulas.SIGNIFICANT,
            )
        )
    return standings


def _whole_exam(sheet: Sheet) -> Counter[Scores]:
    return sheet.outcomes + Counter({(None,): sheet.jobs[0].exam_size - len(sheet.marks)})

"""Choose what an Agent's scorecard says: totals only, and nothing of any one Task or rival."""

from collections import Counter

from plural.protocol import scorecard
from plural.protocol.errors import InputError
from plural_runner.results import formulas
from plural_runner.results.sheets import Sheet, pass_rates


def scorecard_of(sheet: Sheet, *, issued_at: str) -> scorecard.Scorecard:
    """*sheet* is from one Job. Every figure counts an unscored Trial as 0."""
    job, agent, result = sheet.jobs[0], sheet.agent, sheet.estimate
    if not result.coverage:
        raise InputError(
            f'Agent "{agent.name}" has no scored Trial in Job {job.job_id}. '
            f"Finish it with: plural job resume {job.job_id}"
        )
    pass_at_k, pass_hat_k = pass_rates(sheet.outcomes)
    return scorecard.Scorecard(
        issued_at=issued_at,
        job_id=job.job_id,
        ran_at=job.ran_at,
        rescored_from=job.rescored_from and job.ran_as,
        agent=scorecard.Agent(
            name=agent.name,
            model=agent.model,
            version=agent.version,
            revision=agent.revision,
            external=agent.external,
        ),
        benchmark=scorecard.Benchmark(name=job.name, hash=job.exam_hash, tasks=job.exam_size),
        results=scorecard.Results(
            tasks=job.task_count,
            attempts=job.attempts,
            share_run=job.task_count / job.exam_size,
            coverage=result.coverage,
            mean_floor=result.mean_floor,
            interval=formulas.mean_interval(Counter(sheet.floors.values())),
            pass_at_k=pass_at_k,
            pass_hat_k=pass_hat_k,
            median_seconds=sheet.latency.median if sheet.latency else None,
            self_reported_cost_usd_per_trial=sheet.cost_per_trial,
        ),
    )

"""Rank Agent revisions on one exam, across Jobs."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from plural_runner.results import formulas
from plural_runner.results.aggregate import Totals, totals
from plural_runner.results.comparison import significance
from plural_runner.results.sheets import Scores, Sheet, estimate, last_run


@frozen(kw_only=True)
class Standing(Totals):
    """One revision's pooled runs, measured against the whole exam.

    Attributes:
        tasks: How many of the exam's Tasks its Jobs took on. Each of the rest counts as one
            unscored Trial, so no part of an exam earns a rank.
        last_run: The last Job that called it, which a rescore doesn't.
        self_reported_cost_usd: For one Trial.
        tied_with_next: Whether the exam can't tell it from the next ranked revision.
    """

    jobs: list[str]
    last_run: str
    tasks: int
    self_reported_cost_usd: float | None
    p_vs_next: float | None
    tied_with_next: bool


def rank(pooled: Sequence[Sheet]) -> list[Standing]:
    """Order what `sheets.pool` returned, best first."""
    results = {sheet: estimate(_whole_exam(sheet)) for sheet in pooled}
    order = sorted(pooled, key=lambda each: (results[each].coverage < 1, -results[each].mean_floor))
    standings = []
    for sheet, below in zip(order, [*order[1:], None], strict=False):
        p = None
        if below and results[below].coverage == 1:
            theirs = map(below.scores.__getitem__, sheet.scores)
            p, _ = significance(Counter(zip(sheet.scores.values(), theirs, strict=True)))
        standings.append(
            Standing(
                **totals(sheet, _whole_exam(sheet), results[sheet], results.values()),
                jobs=[job.job_id for job in sheet.jobs],
                last_run=last_run(sheet),
                tasks=len(sheet.marks),
                self_reported_cost_usd=sheet.cost_per_trial,
                p_vs_next=p,
                tied_with_next=p is not None and p >= formulas.SIGNIFICANT,
            )
        )
    return standings


def _whole_exam(sheet: Sheet) -> Counter[Scores]:
    return sheet.outcomes + Counter({(None,): sheet.jobs[0].exam_size - len(sheet.marks)})

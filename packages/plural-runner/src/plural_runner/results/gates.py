"""Decide whether a Job fails the build. Each Agent is judged alone, with unscored Trials as 0."""

from collections.abc import Sequence
from typing import Literal

from attrs import evolve, frozen

from plural.protocol.errors import InputError
from plural.protocol.text import counted, suggest
from plural_runner.results import formulas, wording
from plural_runner.results.comparison import Comparison, compare
from plural_runner.results.records import TaskRecord
from plural_runner.results.sheets import UNSCORED, Sheet

# Five Tasks that all get worse give p = 0.0625.
_FEWEST_TO_TELL = 6


@frozen(kw_only=True)
class GateResult:
    """In `comparison`, A is this Job and B the baseline."""

    agent_name: str
    gate: Literal["fail_under", "baseline"]
    passed: bool
    message: str
    comparison: Comparison | None = None


class Baseline:
    """An earlier Job, less its unscored Trials: as zeros they would hide a decline."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self.job_id = sheets[0].jobs[0].job_id
        self._sheets = {sheet.agent.name: _scored_part(sheet) for sheet in sheets}

    def check(self, agents: Sequence[str], tasks: Sequence[TaskRecord]) -> None:
        """Raise `InputError` unless each of *agents* has some of *tasks* to pair."""
        for agent in agents:
            if not any(task.hash in self._sheet(agent).marks for task in tasks):
                raise self._nothing_to_pair(agent)

    def judge(self, sheet: Sheet) -> GateResult:
        earlier = self._sheet(sheet.agent.name)
        found = compare(_as_many_attempts(sheet, earlier), earlier)
        if found is None:
            raise self._nothing_to_pair(sheet.agent.name)
        passed = not (found.significant and found.difference < 0)
        message = (
            f"{'no significant regression' if passed else 'a significant regression'} from Job "
            f"{self.job_id}: {wording.score(found.b.mean_floor)} to "
            f"{wording.score(found.a.mean_floor)} on {counted(found.tasks, 'Task')}, "
            f"{found.b_better:,} worse and {found.a_better:,} better ({wording.p_value(found.p)})."
        )
        if found.a.unpaired:
            message += (
                f" Not compared: {counted(found.a.unpaired, 'Task')} that the baseline lacks, "
                "didn't score or ran in another form."
            )
        if found.tasks < _FEWEST_TO_TELL:
            message += " So few Tasks can't show a regression; use --fail-under."
        return GateResult(
            agent_name=sheet.agent.name,
            gate="baseline",
            passed=passed,
            message=message + _unscored(found.a.coverage),
            comparison=found,
        )

    def _sheet(self, agent: str) -> Sheet:
        if agent not in self._sheets:
            raise InputError(
                f'The baseline, Job {self.job_id}, has no Agent "{agent}" to pair with. '
                f"{suggest(agent, self._sheets)}\nFor a new Agent, run once without --baseline."
            )
        return self._sheets[agent]

    def _nothing_to_pair(self, agent: str) -> InputError:
        start = f'The baseline, Job {self.job_id}, has nothing to pair for Agent "{agent}"'
        if not self._sheets[agent].marks:
            return InputError(f"{start}: none of its Trials has a score. Choose another Job.")
        return InputError(
            f"{start}: it scored none of these Tasks as they are now.\nIf only keys or Verifiers "
            "changed, rescore it with: plural job rescore JOB. Otherwise run once without "
            "--baseline, and use that Job from then on."
        )


def judge(
    sheets: Sequence[Sheet], *, fail_under: float | None = None, baseline: Baseline | None = None
) -> list[GateResult]:
    results = []
    for sheet in sheets:
        if fail_under is not None:
            results.append(_at_least(sheet, fail_under))
        if baseline:
            results.append(baseline.judge(sheet))
    return results


def _at_least(sheet: Sheet, least: float) -> GateResult:
    mean = sheet.estimate.mean_floor
    passed = mean >= least - formulas.ROUNDING
    # 0.7996 is under 0.8, and mustn't read as 0.800.
    shown = f"{mean:.9g}" if abs(mean - least) < 0.001 else wording.score(mean)
    message = f"{shown} is {'at least' if passed else 'under'} {least:.9g}."
    return GateResult(
        agent_name=sheet.agent.name,
        gate="fail_under",
        passed=passed,
        message=message + _unscored(sheet.estimate.coverage),
    )


def _unscored(coverage: float) -> str:
    if coverage == 1:
        return ""
    return f" Only {wording.percent(coverage)} of its Trials have a score; the rest count as 0."


def _scored_part(sheet: Sheet) -> Sheet:
    scored = {task: [m for m in marks if m[0] is not None] for task, marks in sheet.marks.items()}
    return evolve(sheet, attempts=1, marks={task: marks for task, marks in scored.items() if marks})


def _as_many_attempts(sheet: Sheet, earlier: Sheet) -> Sheet:
    """Leave out an attempt for each that the baseline lost, as unequal numbers weaken the test."""
    if sheet.attempts != earlier.jobs[0].attempts:
        return sheet
    every = [UNSCORED] * sheet.attempts
    marks = {
        task: [*marks, *every][: len(earlier.marks.get(task, every))]
        for task, marks in sheet.marks.items()
    }
    return evolve(sheet, attempts=1, marks=marks)

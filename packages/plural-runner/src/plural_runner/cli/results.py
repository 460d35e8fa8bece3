"""A Job's results, as the terminal shows them."""

from collections import Counter

from plural.protocol.text import counted, one_line
from plural_runner.cli.terminal import NOTHING, percent, say, score, table
from plural_runner.results.summary import JobResult

_EXAMPLES = 5


def print_result(result: JobResult) -> None:
    job = result.job
    part = f" of {job.exam_size:,}" if job.task_count < job.exam_size else ""
    attempts = f", {job.attempts} attempts" if job.attempts > 1 else ""
    size = f"{job.task_count:,}{part} Task{'s' if job.exam_size > 1 else ''}{attempts}"
    say(f"{job.name} ({size}): Job {job.job_id}, {result.status}\n", bold=True)
    _print_leaderboard(result)
    _print_problems(result)
    _print_findings(result)


def _print_leaderboard(result: JobResult) -> None:
    table(
        [">Rank", "Agent", "Model", "Version", "Kind", ">Score", ">Floor", ">Coverage", ">Trials"],
        (
            [
                each.rank or NOTHING,
                each.agent_name,
                each.model,
                each.version,
                "External" if each.external else "Built-in",
                score(each.mean_score),
                score(each.mean_floor),
                percent(each.coverage),
                f"{each.count:,}",
            ]
            for each in result.aggregates
        ),
    )
    if not result.fully_scored:
        say("\nAn Agent with unscored Trials has no rank. Floor counts those Trials as 0.")


def _print_problems(result: JobResult) -> None:
    """List each distinct cause once, with its count and a Trial to look at."""
    troubled = [trial for trial in result.trials if trial.error]
    causes = Counter((trial.agent, trial.status, trial.error) for trial in troubled)
    first = {(t.agent, t.status, t.error): t.trial_id for t in reversed(troubled)}
    if causes:
        say("\nProblems", bold=True)
    for cause, count in causes.most_common(_EXAMPLES):
        agent, status, error = cause
        say(f"  {agent}: {counted(count, 'Trial')} with {status}, such as {first[cause]}")
        say(f"    {one_line(error or '', 600)}")
    if len(causes) > _EXAMPLES:
        say(f"  and {counted(len(causes) - _EXAMPLES, 'other cause')}")
    if repeated := sum(trial.executions > 1 for trial in result.trials):
        say(f"\n{counted(repeated, 'Trial')} took more than one execution.")


def _print_findings(result: JobResult) -> None:
    found = [(trial, finding) for trial in result.trials for finding in trial.integrity]
    counts = Counter((trial.agent, finding.code) for trial, finding in found)
    first = {(t.agent, finding.code): (t.trial_id, finding) for t, finding in reversed(found)}
    if counts:
        say("\nIntegrity findings (they never change a score)", bold=True)
    for (agent, code), count in sorted(counts.items()):
        trial_id, finding = first[agent, code]
        say(f"  {agent}: {code} ({count:,}), such as {trial_id}")
        say(f"    {finding.message}")


def print_trials(result: JobResult) -> None:
    external = {agent.name for agent in result.job.agents if agent.external}
    table(
        ["Trial", "Task", "Agent", ">Attempt", "Status", ">Score", "Findings"],
        (
            [
                trial.trial_id,
                trial.task,
                trial.agent + (" (External)" if trial.agent in external else ""),
                trial.attempt,
                trial.status,
                score(trial.score),
                ", ".join(finding.code for finding in trial.integrity),
            ]
            for trial in result.trials
        ),
    )

"""A Job's results, as the terminal shows them."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from plural.protocol.text import counted, one_line
from plural_runner.cli.terminal import say, table
from plural_runner.results.summary import JobResult
from plural_runner.results.tables import size, tables
from plural_runner.results.wording import score

if TYPE_CHECKING:
    from plural_runner.results.gates import GateResult

_EXAMPLES = 5


def print_result(result: JobResult) -> None:
    job = result.job
    say(f"{job.name} ({size(job)}): Job {job.job_id}, {result.status}", bold=True)
    for each in tables(result):
        say(each.title and f"\n{each.title}", bold=True)
        table(each.header, each.rows)
        if each.note:
            say(f"\n{each.note}")
    _print_problems(result)
    _print_findings(result)


def print_gates(gates: Sequence["GateResult"], *, err: bool) -> None:
    if gates:
        say("\nGates", bold=True, err=err)
    for gate in gates:
        verdict, colour = ("Passed", "green") if gate.passed else ("Failed", "red")
        say(f"  {verdict}  {gate.agent_name}: {gate.message}", colour=colour, err=err)
        if gate.comparison and not gate.passed:
            worse = [flip.task for flip in gate.comparison.flipped if flip.a < flip.b]
            names = ", ".join(one_line(name, 60) for name in worse[:_EXAMPLES])
            say(f"          Worse on {names}{', …' if worse[_EXAMPLES:] else '.'}", err=err)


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
    if any(trial.status == "error" and not trial.episode_id for trial in troubled):
        say(f"  Once that is put right, run: plural job resume {result.job.job_id}")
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
    say()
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

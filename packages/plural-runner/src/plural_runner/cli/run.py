from typing import TYPE_CHECKING, Any

import click

from plural.cli import echo_json, example
from plural.protocol.text import counted
from plural_runner.cli import complete
from plural_runner.cli.concluding import Ending, ending_options
from plural_runner.cli.running import given, sending_options, watched
from plural_runner.cli.terminal import say

if TYPE_CHECKING:
    from plural_runner.api import Job


@click.command(
    epilog=example(
        "plural run --task count-doors-a201 --agent takeoff",
        "plural run --benchmark doors --agent acme --agent globex --attempts 3",
        "plural run --benchmark doors --agent acme --fail-under 0.8 --baseline ./last-build",
    )
)
@click.option("--task", metavar="NAME", shell_complete=complete.tasks, help="The one Task to run.")
@click.option(
    "--benchmark", metavar="NAME", shell_complete=complete.benchmarks, help="The Benchmark to run."
)
@click.option(
    "--agent",
    "agents",
    metavar="NAME",
    multiple=True,
    required=True,
    shell_complete=complete.agents,
    help="An Agent to score. Repeatable.",
)
@click.option(
    "--attempts", type=click.IntRange(1), metavar="N", help="Trials for each Task and Agent."
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Run only the first N Tasks.")
@click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Run only Tasks with this tag. Repeatable."
)
@sending_options
@click.option("--dry-run", is_flag=True, help="Check everything and show the plan; send nothing.")
@ending_options
def run(
    task: str | None, benchmark: str | None, dry_run: bool, ending: Ending, **options: Any
) -> None:
    """Score Agents on a Task or a Benchmark.

    Exits with 0 when every Trial has a score, 3 when some Trial has none, 2 for bad usage or a
    fault in the project, and 130 when interrupted. With a gate, 0 is a pass and 1 a failure.
    """
    if bool(task) == bool(benchmark):
        raise click.UsageError("Give either --task or --benchmark.")
    with watched() as progress:
        from plural_runner.api import Job
        from plural_runner.job.plan import Exam
        from plural_runner.project.loader import Project

        exam = Project().exam("task" if task else "benchmark", task or benchmark or "")
        job = Job(exam, observer=progress, **given(options))
        part = {"tags": options["tags"], "limit": options["limit"]}
        ending.expect(options["agents"], lambda: [x.record for x in Exam(exam).select(**part)])
        if dry_run:
            return _print_plan(job, ending.as_json)
        result = job.run()
    ending.conclude(result)


def _print_plan(job: "Job", as_json: bool) -> None:
    from plural.protocol.codec import unstructure

    plan = job.plan()
    if as_json:
        fields = {k: v for k, v in unstructure(plan).items() if k not in ("job_id", "created_at")}
        return echo_json({"status": "dry_run", **fields, "trial_count": plan.trial_count})
    sizes = [(plan.task_count, "Task"), (len(plan.agents), "Agent"), (plan.attempts, "attempt")]
    parts = ", ".join(counted(*size) for size in sizes)
    say(f"{plan.name} would run {counted(plan.trial_count, 'Trial')}: {parts}.")
    for agent in plan.agents:
        say(f"  {agent.name} {agent.version}{' (External)' * agent.external} at {agent.url}")
    say("Nothing was sent.")

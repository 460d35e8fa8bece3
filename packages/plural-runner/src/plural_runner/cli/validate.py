from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from plural.cli import EXIT_BAD_INPUT, EXIT_CHECK_FAILED, echo_json, example, json_option
from plural.protocol.text import counted, one_line
from plural_runner.cli import complete
from plural_runner.cli.terminal import say

if TYPE_CHECKING:
    from plural_runner.project.validation.report import Problem

_COLOURS = {"error": "red", "failure": "red", "warning": "yellow"}
_TASKS_NAMED = 20


@click.command(epilog=example("plural validate", "plural validate --benchmark doors --strict"))
@click.option(
    "--task",
    metavar="NAME",
    shell_complete=complete.tasks,
    help="Check only this Task, and the Agents.",
)
@click.option(
    "--benchmark",
    metavar="NAME",
    shell_complete=complete.benchmarks,
    help="Check only this Benchmark, and the Agents.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")
@click.option(
    "--allow",
    type=click.Choice(["passes_idle", "passes_echo"]),
    multiple=True,
    help="Make this failure a warning. Repeatable.",
)
@click.option("--evidence", is_flag=True, help="Say why a reference fails. It may quote the key.")
@json_option
def validate(
    task: str | None,
    benchmark: str | None,
    strict: bool,
    allow: Sequence[str],
    evidence: bool,
    as_json: bool,
) -> None:
    """Check the project before any agent is paid to take it, and list every problem.

    Loads every file, looks for answer keys in what agents are sent, and plays each Task as an
    agent that does nothing, as one that repeats the instructions, and by its reference solution.
    No agent or model is called.

    Exits with 2 if something doesn't load, and with 1 if a Task fails a check.
    """
    from attrs import asdict

    from plural_runner.definitions.root import project_root
    from plural_runner.project.validation import check

    if task and benchmark:
        raise click.UsageError("Give --task or --benchmark, not both.")
    only = ("task", task) if task else ("benchmark", benchmark) if benchmark else None
    report = check.validate(project_root(), only, evidence=evidence)
    report.allow(allow)
    levels = [problem.level for problem in report.problems]
    failed = "failure" in levels or (strict and levels)
    code = EXIT_BAD_INPUT if "error" in levels else EXIT_CHECK_FAILED if failed else 0
    if as_json:
        echo_json(
            {"passed": not code, **report.counts, "problems": [*map(asdict, report.problems)]}
        )
    else:
        for problem in report.problems:
            _print(problem)
        counts = report.counts
        loaded = [
            counted(counts[f"{kind.lower()}s"], kind) for kind in ("Task", "Benchmark", "Agent")
        ]
        found = [counted(levels.count(level), level) for level in dict.fromkeys(levels)]
        say(f"Checked {', '.join(loaded)}: {', '.join(found) or 'no problems'}.", bold=True)
    raise click.exceptions.Exit(code)


def _print(problem: "Problem") -> None:
    message = problem.message.replace("\n", "\n  ")
    say(f"{problem.level}: {message}", colour=_COLOURS[problem.level])
    if problem.tasks:
        names = ", ".join(map(one_line, problem.tasks[:_TASKS_NAMED]))
        rest = ", … (--json lists them all)" if len(problem.tasks) > _TASKS_NAMED else ""
        say(f"  {counted(len(problem.tasks), 'Task')} [{problem.code}]: {names}{rest}")

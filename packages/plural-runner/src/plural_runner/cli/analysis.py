"""Commands that compare and export results."""

from typing import TYPE_CHECKING

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete, export, scorecard
from plural_runner.cli.places import project_jobs
from plural_runner.cli.terminal import warn

if TYPE_CHECKING:
    from plural_runner.results.history import History


def _history() -> "History":
    from plural_runner.results.history import History

    return History(project_jobs(), warn)


@click.command(epilog=example("plural leaderboard doors"))
@click.argument("benchmark", shell_complete=complete.exams)
@click.option("--exam", default="", metavar="HASH", help="An earlier form of the Benchmark.")
@json_option
def leaderboard(benchmark: str, exam: str, as_json: bool) -> None:
    """Rank Agent revisions on a Benchmark or Task, pooling all of this project's Jobs.

    Only Jobs of the same exam count: by default, the exam that the latest Job ran.
    """
    from attrs import asdict

    from plural_runner.cli.rankings import print_leaderboard
    from plural_runner.results.leaderboard import rank

    history = _history()
    exam = history.exam(benchmark, exam)
    others = history.exams(benchmark)
    jobs = others.pop(exam)
    standings = rank(history.pooled(exam))
    if not as_json:
        return print_leaderboard(benchmark, jobs, standings, others)
    echo_json(
        {
            "name": benchmark,
            "exam_hash": exam,
            "exam_size": jobs[0].exam_size,
            "standings": [asdict(each) for each in standings],
            "other_exams": {key: [job.job_id for job in ran] for key, ran in others.items()},
        }
    )


@click.command(
    epilog=example(
        "plural compare acme globex",
        "plural compare acme@2.0 acme@1.4 --benchmark doors",
        "plural compare latest ./last-build",
    )
)
@click.argument("a", shell_complete=complete.agents_and_jobs)
@click.argument("b", shell_complete=complete.agents_and_jobs)
@click.option(
    "--benchmark",
    metavar="NAME",
    shell_complete=complete.benchmarks,
    help="By default, the latest that both Agents ran.",
)
@click.option("--all", "every", is_flag=True, help="List every Task that flipped.")
@json_option
def compare(a: str, b: str, benchmark: str | None, every: bool, as_json: bool) -> None:
    """Compare two Agents or Jobs, Task by Task.

    A and B are each AGENT (its latest revision), AGENT@VERSION, JOB or JOB:AGENT. An Agent's runs
    are pooled. Two Jobs are paired by Agent name. Unscored Trials count as 0.
    """
    from attrs import asdict

    from plural_runner.cli.rankings import print_comparisons

    comparisons = _history().compare(a, b, benchmark)
    if as_json:
        return echo_json({"comparisons": [asdict(each) for each in comparisons]})
    print_comparisons(comparisons, every=every)


commands = click.Group(
    commands=[
        leaderboard,
        compare,
        click.Group("job", commands=[export.export, scorecard.write_scorecard]),
        click.Group("scorecard", commands=[scorecard.keygen, scorecard.key]),
    ]
)

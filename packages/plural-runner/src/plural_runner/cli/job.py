from typing import Any

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete
from plural_runner.cli.concluding import Ending, ending_options
from plural_runner.cli.places import find_job, project_jobs
from plural_runner.cli.running import given, scoring_options, sending_options, watched
from plural_runner.cli.terminal import say, table, warn
from plural_runner.results.wording import percent, score


@click.group()
def job() -> None:
    """Read, finish and rescore Jobs.

    JOB is an id, the start or end of one, "latest", or the path of a Job folder.
    """


@job.command("list", epilog=example("plural job list"))
@json_option
def list_jobs(as_json: bool) -> None:
    """List this project's Jobs, newest first."""
    from plural.protocol.errors import InputError
    from plural_runner.results.summary import read_overview

    jobs = []
    for folder in project_jobs().newest_first():
        try:
            jobs.append(read_overview(folder))
        except (InputError, OSError) as error:
            warn(str(error))
    if as_json:
        return echo_json(jobs)
    if not jobs:
        return say("No Jobs yet. Start one with: plural run --task NAME --agent NAME")
    table(
        ["Job", "Name", ">Tasks", "Status", "Scores"],
        (
            [each["job_id"], each["name"], _size(each), each["status"], _scores(each)]
            for each in jobs
        ),
    )


def _size(overview: dict[str, Any]) -> str:
    ran, whole = overview["task_count"], overview["exam_size"]
    return f"{ran:,} of {whole:,}" if ran < whole else f"{whole:,}"


def _scores(overview: dict[str, Any]) -> str:
    return ", ".join(
        f"{each['agent_name']} {score(each['mean_floor'])}"
        + (f" ({percent(each['coverage'])} scored)" if each["coverage"] < 1 else "")
        for each in overview["aggregates"]
    )


@job.command(
    "show",
    epilog=example("plural job show latest --trials", "plural job show latest --fail-under 0.8"),
)
@complete.job_argument
@click.option("--trials", is_flag=True, help="List every Trial too.")
@ending_options
def show_job(reference: str, trials: bool, ending: Ending) -> None:
    """Show a Job's results, also while it runs. Exits with 1 only if a gate fails."""
    from plural_runner.results import summary

    result = summary.read(find_job(reference))
    ending.expect([agent.name for agent in result.job.agents], lambda: result.tasks, result.job_id)
    ending.show(result, trials=trials or len(result.trials) <= 20)


@job.command(epilog=example("plural job resume latest"))
@complete.job_argument
@click.option(
    "--rerun-errors",
    is_flag=True,
    help="Also send again the Trials that ended in error after the agent had worked on them.",
)
@sending_options
@ending_options
def resume(reference: str, rerun_errors: bool, ending: Ending, **options: Any) -> None:
    """Finish a Job that was stopped, or whose Agent couldn't be reached."""
    with watched() as progress:
        from plural_runner.api import Job
        from plural_runner.project.loader import Project

        stored = (folder := find_job(reference)).job()
        agents = [agent.name for agent in stored.agents]
        ending.expect(agents, folder.tasks, stored.job_id)
        result = Job(
            Project().exam(stored.kind, stored.name),
            agents=agents,
            observer=progress,
            **{"concurrency": stored.concurrency, "rate": stored.rate, **given(options)},
        ).resume(folder.path, rerun_errors=rerun_errors)
    ending.conclude(result)


@job.command(epilog=example("plural job rescore latest"))
@complete.job_argument
@scoring_options
@ending_options
def rescore(reference: str, ending: Ending, **options: Any) -> None:
    """Apply today's Verifiers and keys to a Job's episodes, as a new Job. Calls no agent."""
    with watched() as progress:
        from plural_runner.api import Job
        from plural_runner.job.plan import Exam
        from plural_runner.job.work import same_tasks
        from plural_runner.project.loader import Project

        stored = (folder := find_job(reference)).job()
        exam = Project().exam(stored.kind, stored.name)
        ending.expect(
            [agent.name for agent in stored.agents],
            lambda: [x.record for x in same_tasks(Exam(exam), folder, scoring_may_differ=True)],
        )
        result = Job(exam, observer=progress, **given(options)).rescore(folder.path)
    ending.conclude(result)

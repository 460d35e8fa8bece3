from typing import TYPE_CHECKING, Any

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli.concluding import conclude, show
from plural_runner.cli.running import given, sending_options, watched
from plural_runner.cli.terminal import say, score, table

if TYPE_CHECKING:
    from plural_runner.results.folder import JobFolder, Jobs


def project_jobs() -> "Jobs":
    from plural_runner.definitions.root import project_root
    from plural_runner.results.folder import Jobs

    return Jobs(project_root())


def find_job(reference: str) -> "JobFolder":
    return project_jobs().find(reference)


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
    from plural_runner.cli.terminal import warn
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
        ["Job", "Name", "Status", "Scores"],
        ([each["job_id"], each["name"], each["status"], _scores(each)] for each in jobs),
    )


def _scores(overview: dict[str, Any]) -> str:
    return ", ".join(
        f"{each['agent_name']} {score(each['mean_floor'])}" for each in overview["aggregates"]
    )


@job.command("show", epilog=example("plural job show latest --trials"))
@click.argument("reference", metavar="JOB")
@click.option("--trials", is_flag=True, help="List every Trial too.")
@json_option
def show_job(reference: str, trials: bool, as_json: bool) -> None:
    """Show a Job's results, also while it runs."""
    from plural_runner.cli.results import print_trials
    from plural_runner.results import summary

    result = summary.read(find_job(reference))
    show(result, as_json)
    if not as_json and (trials or len(result.trials) <= 20):
        say()
        print_trials(result)


@job.command(epilog=example("plural job resume latest"))
@click.argument("reference", metavar="JOB")
@click.option(
    "--rerun-errors",
    is_flag=True,
    help="Also send again the Trials that ended in error after the agent had worked on them.",
)
@sending_options
@json_option
def resume(reference: str, rerun_errors: bool, as_json: bool, **options: Any) -> None:
    """Finish a Job that was stopped, or whose Agent couldn't be reached."""
    with watched() as progress:
        from plural_runner.api import Job
        from plural_runner.project.loader import Project

        stored = (folder := find_job(reference)).job()
        result = Job(
            Project().exam(stored.kind, stored.name),
            agents=[agent.name for agent in stored.agents],
            observer=progress,
            **{"concurrency": stored.concurrency, "rate": stored.rate, **given(options)},
        ).resume(folder.path, rerun_errors=rerun_errors)
    conclude(result, as_json)


@job.command(epilog=example("plural job rescore latest"))
@click.argument("reference", metavar="JOB")
@json_option
def rescore(reference: str, as_json: bool) -> None:
    """Apply today's Verifiers and keys to a Job's episodes, as a new Job. Calls no agent."""
    with watched() as progress:
        from plural_runner.api import Job
        from plural_runner.project.loader import Project

        stored = (folder := find_job(reference)).job()
        result = Job(Project().exam(stored.kind, stored.name), observer=progress).rescore(
            folder.path
        )
    conclude(result, as_json)

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete
from plural_runner.cli.places import project_jobs


@click.group()
def trial() -> None:
    """Read Trials."""


@trial.command(
    epilog=example("plural trial show 20270131-090000-123abcd-1", "plural trial show latest-1")
)
@click.argument("trial_id", metavar="TRIAL")
@click.option(
    "--job",
    "reference",
    metavar="JOB",
    shell_complete=complete.jobs,
    help="The Job's folder, if it is kept elsewhere.",
)
@click.option("--full", is_flag=True, help="Don't shorten long values.")
@json_option
def show(trial_id: str, reference: str | None, full: bool, as_json: bool) -> None:
    """Show what Plural observed in a Trial and, apart from it, the agent's own trace."""
    from plural_runner.cli.trial_text import TrialPrinter
    from plural_runner.results.detail import read_detail

    folder = project_jobs().find(reference) if reference else project_jobs().holding(trial_id)
    detail = read_detail(folder, trial_id)
    if as_json:
        echo_json(detail.to_json())
    else:
        TrialPrinter(detail, full=full).print()

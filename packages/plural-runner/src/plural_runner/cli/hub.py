"""Commands that serve or call a hub."""

from pathlib import Path

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete, hub_server, trace
from plural_runner.cli.places import check_output, find_job
from plural_runner.cli.terminal import say, warn

commands = click.Group(commands=[hub_server.hub, trace.trace])


@commands.command(epilog=example("plural view", "plural view --port 8000"))
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port to serve on.  [default: any that is free]",
)
@click.option("--open", "browse", is_flag=True, help="Open the link in a browser.")
def view(port: int, browse: bool) -> None:
    """Show this project's Jobs in a browser, also while they run. Only this machine can look."""
    from plural_runner.definitions.root import project_root
    from plural_runner.hub import local

    def announce(link: str) -> None:
        say(f"Showing the Jobs of {root} until Ctrl-C. This link signs you in:", err=True)
        say(link)
        if browse:
            click.launch(link)

    local.view(root := project_root(), port, announce, warn)


@commands.group()
def job() -> None:
    pass


@job.command(epilog=example("plural job record latest"))
@complete.job_argument
@json_option
def record(reference: str, as_json: bool) -> None:
    """Send a Job to the hub at PLURAL_API_URL. What the hub holds already isn't sent again."""
    import asyncio

    from plural.protocol.text import counted
    from plural_runner.hub import recorder

    upload = asyncio.run(recorder.record(find_job(reference)))
    if as_json:
        return echo_json({"job_id": upload.job.job_id, "sent": upload.sent, "url": upload.url})
    sent = f"Recorded {counted(upload.sent, 'Trial')}" if upload.sent else "The hub is up to date"
    say(f"{sent}: {upload.url}")


@job.command(epilog=example("plural job report latest --output report.html"))
@complete.job_argument
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.  [default: report.html in the Job's folder]",
)
@click.option(
    "--trials",
    type=click.IntRange(0),
    default=200,
    show_default=True,
    help="Include up to this many Trials in full, those that went wrong first.",
)
def report(reference: str, output: Path | None, trials: int) -> None:
    """Write a Job's pages as one HTML file. It holds answer keys, so keep it from vendors."""
    from plural_runner.hub.pages.report import render_report
    from plural_runner.results.writer import replace

    folder = find_job(reference)
    if output:
        check_output(output, "--output")
    replace(file := output or folder.path / "report.html", render_report(folder, trials).encode())
    say(str(file))


@commands.group()
def agent() -> None:
    pass


@agent.command(epilog=example("plural agent pull support-bot"))
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@json_option
def pull(name: str, dry_run: bool, as_json: bool) -> None:
    """Write agents/NAME/ from what the Agent's vendor registered on the hub."""
    import asyncio

    from attrs import asdict

    from plural_runner.definitions.root import project_root
    from plural_runner.hub import pull as pulling
    from plural_runner.project.secrets import Secrets

    root = project_root()
    pulled = pulling.pull(root, name, asyncio.run(pulling.fetch(name)), dry_run=dry_run)
    secret = pulled.signing_key
    is_set = Secrets(root).get(secret) is not None
    if is_set and any(change.field == "signing_key" for change in pulled.changes):
        warn(f"{secret} is set already. Check that it holds this vendor's key, and no other's.")
    if as_json:
        return echo_json(asdict(pulled))
    if pulled.changes:
        say(f"{'Would write' if dry_run else 'Wrote'} {pulled.file}, revision {pulled.revision}:")
        for each in pulled.changes:
            before = "" if pulled.created else f"{each.before or '(none)'} -> "
            say(f"  {each.field + ':':<13}{before}{each.after or '(none)'}")
    else:
        say(f"{pulled.file} is up to date, at revision {pulled.revision}.")
    if not is_set:
        say(f"Next, store the key that its service has: plural secret set {secret}")
